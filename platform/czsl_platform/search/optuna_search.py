"""Optuna's side of the search."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import product

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GridSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, Range, SearchSpace
from czsl_models.errors import InputError
from czsl_platform.cluster.environment import quiet
from czsl_platform.runs.config import PYTHON_SAMPLER
from czsl_platform.runs.folder import JOURNAL_FILE, RunFolder
from czsl_platform.runs.records import Params, TrialSpec
from czsl_platform.runs.search_space import first_params
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial
from czsl_platform.search.sources import TrialSource

STUDY_ID = 0  # of the one study in a storage
RANDOM_TRIALS = 5  # before TPE starts to model the results


class OptunaSearch(TrialSource):
    """Each command makes the study anew from the trials' records, and leaves its journal for other tools to read."""

    def __init__(self, spec: RunSpec, folder: RunFolder, sampler: BaseSampler | str | None = None) -> None:
        """`sampler` takes the place of the one that the spec names."""
        sampler = sampler or spec.sampler
        self.count = spec.trials
        self.numbers = range(spec.trials)
        self._spec = spec
        space = spec.space
        self._distributions = {name: _distribution(domain) for name, domain in space.items()}
        self._first = _first_trials(spec.settings, space, sampler)
        self._folder = folder
        self._asked: dict[int, optuna.Trial] = {}
        if isinstance(sampler, str):
            seed = spec.settings.seed
            sampler = TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS) if sampler == "tpe" else RandomSampler(seed)
        self._study = _Study(JournalStorage(JournalFileBackend(str(folder.scratch / JOURNAL_FILE))), sampler)

    def restore(self, trials: Sequence[Trial]) -> None:
        """Add the trials that earlier commands began.

        The sampler repeats its earlier draws in a throwaway study, so that its random state is as it was after them.
        """
        replay = _Study(InMemoryStorage(), self._study.sampler)
        for params in self._first:
            replay.enqueue_trial(params)
        for trial in trials:
            if trial.id != len(self._asked):
                raise InputError(f"{self._folder.path} has lost its trial {len(self._asked)}. Restore it.")
            repeated = replay.propose(self._distributions)
            notes = replay.get_trials(deepcopy=False)[-1].system_attrs  # a sampler's own, such as a place in its grid
            waiting = notes | {"fixed_params": trial.params}
            self._study.add_trial(optuna.trial.create_trial(state=TrialState.WAITING, system_attrs=waiting))
            self._asked[trial.id] = self._study.propose(self._distributions)
            if trial.is_over:
                _end(repeated, trial)
                _end(self._asked[trial.id], trial)
        for key, value in replay.storage.get_study_system_attrs(STUDY_ID).items():  # such as a count of draws
            self._study.storage.set_study_system_attr(STUDY_ID, key, value)
        for params in self._first[len(trials) :]:
            self._study.enqueue_trial(params)
        self._keep_journal()

    def ask(self) -> TrialSpec | None:
        if self._study.exhausted:
            return None
        asked = self._study.propose(self._distributions)
        self._asked[asked.number] = asked
        return self._spec.proposed(asked.number, asked.params)

    def tell(self, trial: Trial) -> None:
        _end(self._asked[trial.id], trial)
        self._keep_journal()

    def _keep_journal(self) -> None:
        self._folder.put(JOURNAL_FILE, (self._folder.scratch / JOURNAL_FILE).read_bytes())


@quiet("optuna")
def check_search(spec: RunSpec, sampler: BaseSampler | None, earlier: RunFolder | None) -> None:
    """Refuse a search that cannot go on. A user's `sampler` is tried as a copy."""
    if earlier and spec.is_search:
        begun = len(earlier.trial_numbers())
        if begun > spec.trials:
            raise InputError(f"the run has begun {begun} trials already, so --trials cannot be {spec.trials}")
    if sampler:
        study = _Study(InMemoryStorage(), deepcopy(sampler))
        for _ in range(2):  # some samplers start their work only once there is a result
            study.tell(study.propose({name: _distribution(domain) for name, domain in spec.space.items()}), 0.0)
    elif spec.sampler.startswith(PYTHON_SAMPLER):
        raise InputError(
            f"this search has Optuna's {spec.sampler.removeprefix(PYTHON_SAMPLER)}, which only Python can pass. "
            "Give a new one as `sampler=` to `czsl.resume` or `czsl.sweep`."
        )


class _Study(optuna.Study):
    """A study that is driven by `ask` and `tell`, and notes when its sampler has nothing left to try."""

    exhausted = False

    def __init__(self, storage: optuna.storages.BaseStorage, sampler: BaseSampler) -> None:
        optuna.create_study(study_name="czsl", storage=storage, direction="maximize")
        super().__init__("czsl", storage, sampler)
        self.storage = storage

    def propose(self, distributions: dict[str, BaseDistribution]) -> optuna.Trial:
        try:
            return self.ask(distributions)
        except (ValueError, ImportError) as error:
            raise InputError(f"the sampler, or an earlier trial, does not fit the search: {error}") from None

    def stop(self) -> None:
        """A sampler calls this when it has tried everything. Optuna's own raises an error outside `optimize`."""
        self.exhausted = True


def _first_trials(settings: Settings, space: SearchSpace, sampler: str | BaseSampler) -> list[Params]:
    """The trials that are not sampled: the given values, and for `--sampler grid` every other combination."""
    given = first_params(settings, space)
    if sampler == "grid":
        combinations = product(*(domain.corners for domain in space.values()))
        points = [dict(zip(space, values, strict=True)) for values in combinations]
        return sorted(points, key=lambda point: not point.items() >= given.items())  # the given values go first
    return [] if isinstance(sampler, GridSampler) else [given]


def _end(asked: optuna.Trial, trial: Trial) -> None:
    """Tell Optuna a trial's scores, and how it ended."""
    for epoch in trial.history:
        asked.report(epoch.score, epoch.number)
    if trial.status == "completed":
        asked.study.tell(asked, trial.score)
    else:
        asked.study.tell(asked, state=TrialState.PRUNED if trial.status == "stopped" else TrialState.FAIL)


def _distribution(domain: Choice | Range) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if isinstance(domain.low, int):
        return IntDistribution(domain.low, int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)
