"""What is known of one trial."""

from dataclasses import dataclass, field
from typing import Any, Literal

from czsl_models.core.space import Value
from czsl_models.errors import RunError

Status = Literal["running", "completed", "stopped", "diverged", "failed", "interrupted"]


@dataclass
class Trial:
    id: int
    params: dict[str, Value]
    planned_epochs: int
    status: Status = "running"
    history: list[dict[str, Any]] = field(default_factory=list)  # each `Epoch` of the loop, as plain data
    progress: float = 0.0  # the share of its steps that are done
    error: str | None = None
    mlflow_run_id: str | None = None

    @property
    def best_epoch(self) -> dict[str, Any] | None:
        return max(self.history, key=lambda epoch: epoch["val"]["auc_exact"], default=None)

    @property
    def val_auc(self) -> float | None:
        """The best closed-world `auc_exact` on validation."""
        return self.best_epoch["val"]["auc_exact"] if self.best_epoch else None

    @property
    def usable(self) -> bool:
        return self.status in ("completed", "stopped")

    @property
    def is_over(self) -> bool:
        """Whether a resume leaves it alone. One that diverged would only do so again."""
        return self.usable or self.status == "diverged"

    def record(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "params": self.params,
            "status": self.status,
            "epochs": len(self.history),
            "best_epoch": self.best_epoch["number"] if self.best_epoch else None,
            "val_auc": self.val_auc,
            "error": self.error,
        }


def usable_trials(trials: list[Trial]) -> list[Trial]:
    if usable := [trial for trial in trials if trial.usable]:
        return usable
    raise RunError(f"every trial failed. The first, trial {trials[0].id}, {trials[0].status}: {trials[0].error}")
