"""Optuna's side of the search."""

from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from czsl_models.settings import Settings
from czsl_models.space import Choice, Range, SearchSpace
from czsl_platform.search.proposer import Limits, Params
from czsl_platform.search.space import first_params
from czsl_platform.search.trial import Trial

RANDOM_TRIALS = 5  # before the sampler starts to model the results


class OptunaSearch:
    def __init__(self, settings: Settings, space: SearchSpace, journal: Path, limits: Limits) -> None:
        self.limits = limits
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = {name: _distribution(domain) for name, domain in space.items()}
        self._asked: dict[int, optuna.Trial] = {}
        self._study = optuna.create_study(
            study_name="czsl",
            storage=JournalStorage(JournalFileBackend(str(journal))),
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=settings.seed, n_startup_trials=RANDOM_TRIALS),
        )
        self._study.enqueue_trial(first_params(settings, space))

    def ask(self) -> tuple[int, Params]:
        asked = self._study.ask(self._distributions)
        self._asked[asked.number] = asked
        return asked.number, asked.params

    def tell(self, trial: Trial) -> None:
        asked = self._asked.pop(trial.id)
        for epoch in trial.history:
            asked.report(epoch["val"]["auc_exact"], epoch["number"])
        if trial.status == "completed":
            self._study.tell(asked, trial.val_auc)
        else:
            self._study.tell(asked, state=TrialState.PRUNED if trial.status == "stopped" else TrialState.FAIL)


def _distribution(domain: Choice | Range) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if isinstance(domain.low, int):
        return IntDistribution(domain.low, int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)
