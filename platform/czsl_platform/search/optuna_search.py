"""Optuna's side of the search."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, Range, SearchSpace
from czsl_models.errors import InputError
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.proposer import Limits, Params
from czsl_platform.search.space import first_params
from czsl_platform.search.trial import Trial

JOURNAL = "optuna.journal"
RANDOM_TRIALS = 5  # before the sampler starts to model the results


class OptunaSearch:
    """The trials' own records are what lasts. Each command makes the study anew from them, and leaves its journal."""

    def __init__(self, settings: Settings, space: SearchSpace, folder: RunFolder, limits: Limits) -> None:
        self.limits = limits
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = {name: _distribution(domain) for name, domain in space.items()}
        self._first = first_params(settings, space)
        self._folder = folder
        self._asked: dict[int, optuna.Trial] = {}
        self._study = optuna.create_study(
            study_name="czsl",
            storage=JournalStorage(JournalFileBackend(str(folder.scratch / JOURNAL))),
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=settings.seed, n_startup_trials=RANDOM_TRIALS),
        )

    def recall(self, trials: Sequence[Trial]) -> None:
        """A rehearsal draws what the sampler drew before, so that it goes on from there and repeats no proposal."""
        rehearsal = optuna.create_study(direction="maximize", sampler=self._study.sampler)
        rehearsal.enqueue_trial(self._first)
        for trial in trials:
            if trial.id != len(self._asked):
                raise InputError(f"{self._folder.path} has lost its trial {len(self._asked)}. Restore it.")
            rehearsed = rehearsal.ask(self._distributions)
            self._study.enqueue_trial(trial.params)
            self._asked[trial.id] = self._study.ask(self._distributions)
            if trial.is_over:
                _end(rehearsed, trial)
                _end(self._asked[trial.id], trial)
        if not trials:
            self._study.enqueue_trial(self._first)
        self._keep_journal()

    def ask(self) -> tuple[int, Params]:
        asked = self._study.ask(self._distributions)
        self._asked[asked.number] = asked
        return asked.number, asked.params

    def tell(self, trial: Trial) -> None:
        _end(self._asked[trial.id], trial)
        self._keep_journal()

    def _keep_journal(self) -> None:
        self._folder.put(JOURNAL, (self._folder.scratch / JOURNAL).read_bytes())


def _end(asked: optuna.Trial, trial: Trial) -> None:
    for epoch in trial.history:
        asked.report(epoch["val"]["auc_exact"], epoch["number"])
    if trial.status == "completed":
        asked.study.tell(asked, trial.val_auc)
    else:
        asked.study.tell(asked, state=TrialState.PRUNED if trial.status == "stopped" else TrialState.FAIL)


def _distribution(domain: Choice | Range) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if isinstance(domain.low, int):
        return IntDistribution(domain.low, int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)
