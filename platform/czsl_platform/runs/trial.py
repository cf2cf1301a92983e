"""What is known of one trial while it runs and afterwards."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from czsl_models.core.out_of_memory import ADVICE, is_out_of_memory
from czsl_models.core.results import Epoch
from czsl_models.errors import DivergedError, InputError, RunError
from czsl_platform.runs.records import Params, Status, StoredTrial, TrialSpec, TrialSummary


@dataclass
class Trial:
    spec: TrialSpec
    planned_epochs: int
    status: Status = "running"
    progress: float = 0.0  # the share of its steps that are done
    error: str | None = None
    mlflow_run_id: str | None = None
    history: list[Epoch] = field(default_factory=list, init=False)
    best_epoch: Epoch | None = field(default=None, init=False)  # the first with the highest score

    @classmethod
    def restore(cls, stored: StoredTrial, later: Iterable[Epoch]) -> Self:
        trial = cls(stored.spec, stored.planned_epochs, stored.status, 0.0, stored.error, stored.mlflow_run_id)
        for epoch in (*stored.history, *later):
            trial.add(epoch)
        return trial

    def add(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.progress = len(self.history) / self.planned_epochs
        if not self.best_epoch or epoch.score > self.best_epoch.score:
            self.best_epoch = epoch

    def discard(self, error: str) -> None:
        """Mark it as failed and forget its epochs, so that a resume trains it from the start."""
        self.status = "failed"
        self.error = error
        self.history = []
        self.best_epoch = None
        self.progress = 0.0

    @property
    def id(self) -> int:
        return self.spec.id

    @property
    def params(self) -> Params:
        return self.spec.params

    @property
    def score(self) -> float | None:
        return self.best_epoch.score if self.best_epoch else None

    @property
    def usable(self) -> bool:
        """Whether it has finished with a model that may be ranked."""
        return self.status in ("completed", "stopped")

    @property
    def is_over(self) -> bool:
        """Whether a resume leaves it alone. One that diverged would only do so again."""
        return self.usable or self.status == "diverged"

    def summary(self) -> TrialSummary:
        best = self.best_epoch
        return TrialSummary(
            **dict(self.spec),
            status=self.status,
            epochs=len(self.history),
            best_epoch=best.number if best else None,
            val_auc=best.val.auc_exact if best else None,
            score=self.score,
            error=self.error,
        )

    def stored(self, with_history: bool) -> StoredTrial:
        return StoredTrial(
            **dict(self.summary()),
            planned_epochs=self.planned_epochs,
            history=self.history if with_history else [],
            progress=self.progress,
            mlflow_run_id=self.mlflow_run_id,
        )


@dataclass(frozen=True)
class Failure:
    """Why a trial could not go on."""

    status: Status
    error: str
    traceback: str
    is_bug: bool = False  # an exception that czsl cannot explain, so its traceback is what the user needs
    may_fit_with_less: bool = False  # it ran out of memory, and settings that need less are yet to be tried

    @classmethod
    def of(cls, error: BaseException) -> Self:
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, InputError | RunError):
            return cls("diverged" if isinstance(error, DivergedError) else "failed", str(error), trace)
        if is_out_of_memory(error):
            return cls("failed", f"it ran out of memory. {ADVICE}", trace, may_fit_with_less=True)
        first_line = str(error).strip().partition("\n")[0]
        return cls("failed", f"{type(error).__name__}: {first_line}", trace, is_bug=True)


def best_first(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: -(trial.score or 0))


def usable_trials(trials: list[Trial]) -> list[Trial]:
    """Those that may be ranked. If there are none, it raises a `RunError`."""
    usable = [trial for trial in trials if trial.usable]
    if usable:
        return usable
    raise RunError(f"every trial failed. The first, trial {trials[0].id}, {trials[0].status}: {trials[0].error}")


def format_params(params: Params) -> str:
    shown = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in params.items()}
    return " ".join(f"{name.removeprefix('model.')}={value}" for name, value in shown.items())
