"""Where the trials' settings come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from czsl_models.core.space import Value
from czsl_platform.search.trial import Trial

Params = dict[str, Value]


@dataclass(frozen=True)
class Limits:
    trials: int
    at_once: int | None = None  # None is as many as fit
    grace_epochs: int | None = None  # from which ASHA may stop a trial; None is never
    seconds: float | None = None


class Proposer(Protocol):
    limits: Limits

    def recall(self, trials: Sequence[Trial]) -> None:
        """Hear, before anything is asked, of the trials that earlier commands began."""

    def ask(self) -> tuple[int, Params]:
        """The next new trial's number and settings."""

    def tell(self, trial: Trial) -> None:
        """Hear how a trial ended."""


class FixedTrials:
    """Proposes the trials that it is given, each to be trained to its end."""

    def __init__(self, trials: Mapping[int, Params], at_once: int | None) -> None:
        self.limits = Limits(len(trials), at_once)
        self._waiting = dict(trials)

    def recall(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            del self._waiting[trial.id]

    def ask(self) -> tuple[int, Params]:
        number = min(self._waiting)
        return number, self._waiting.pop(number)

    def tell(self, trial: Trial) -> None:
        pass
