"""Where a run's trials come from: a list, or Optuna's search."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol

from czsl_platform.runs.records import TrialSpec
from czsl_platform.runs.trial import Trial


class TrialSource(Protocol):
    count: int  # of its trials, with those that earlier commands began
    numbers: Container[int]  # the ids of its trials; any other trial in the run's folder is ignored

    def restore(self, trials: Sequence[Trial]) -> None:
        """Take in, before anything is asked, the trials that earlier commands began."""

    def ask(self) -> TrialSpec | None:
        """The next new trial, or None if there is nothing left to try."""

    def tell(self, trial: Trial) -> None:
        """Take in how a trial ended."""


class TrialList(TrialSource):
    def __init__(self, trials: Iterable[TrialSpec]) -> None:
        self._waiting = {trial.id: trial for trial in trials}
        self.count = len(self._waiting)
        self.numbers = set(self._waiting)

    def restore(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            del self._waiting[trial.id]

    def ask(self) -> TrialSpec:
        return self._waiting.pop(min(self._waiting))

    def tell(self, trial: Trial) -> None:
        pass
