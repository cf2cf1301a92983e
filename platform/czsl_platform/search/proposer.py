"""Where the trials' settings come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from czsl_models.space import Value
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

    def ask(self) -> tuple[int, Params]:
        """The next trial's number and settings."""

    def tell(self, trial: Trial) -> None:
        """Hear how a trial ended."""


class FixedTrials:
    """Proposes the trials that it is given, each to be trained to its end."""

    def __init__(self, trials: Mapping[int, Params], at_once: int | None) -> None:
        self.limits = Limits(len(trials), at_once)
        self._trials = iter(trials.items())

    def ask(self) -> tuple[int, Params]:
        return next(self._trials)

    def tell(self, trial: Trial) -> None:
        pass
