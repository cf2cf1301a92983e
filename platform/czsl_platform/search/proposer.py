"""Where the trials' settings come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from czsl_platform.runs.config import Scheduler
from czsl_platform.runs.records import Params
from czsl_platform.runs.trial import Trial


@dataclass(frozen=True)
class Limits:
    trials: int
    at_once: int | None = None  # None is as many as fit
    scheduler: Scheduler = "none"
    grace_epochs: int | None = None  # from which the scheduler may stop a trial
    seconds: float | None = None


class Proposer(Protocol):
    def restore(self, trials: Sequence[Trial]) -> None:
        """Take in, before anything is asked, the trials that earlier commands began."""

    def ask(self) -> tuple[int, Params] | None:
        """The next new trial's number and settings, or None if there is nothing left to try."""

    def tell(self, trial: Trial) -> None:
        """Take in how a trial ended."""


class FixedTrials:
    """Proposes the trials that it is given."""

    def __init__(self, trials: Mapping[int, Params]) -> None:
        self._waiting = dict(trials)

    def restore(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            del self._waiting[trial.id]

    def ask(self) -> tuple[int, Params]:
        number = min(self._waiting)
        return number, self._waiting.pop(number)

    def tell(self, trial: Trial) -> None:
        pass
