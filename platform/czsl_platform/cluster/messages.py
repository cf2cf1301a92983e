"""What passes between a trial and its workers."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from ray import ObjectRef
from ray.actor import ActorProxy

from czsl_models.core.memory import ADVICE, is_out_of_memory
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.errors import DivergedError, InputError, RunError
from czsl_models.io.files import Files
from czsl_platform.cluster.board import Board
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.supply import Supply
from czsl_platform.search.trial import Status

GO_ON, LEAVE = "go on", "leave"  # the orders beside an `Assignment`


@dataclass(frozen=True)
class Job:
    """What all trials share. The test split is not here, so no trial can see it."""

    settings: Settings
    vocabulary: Vocabulary
    train: Supply
    val: Supply
    folder: Path  # the run's, which only processes on the driver's node can read
    placement: Placement
    board: ActorProxy[Board]
    local: bool


@dataclass(frozen=True)
class Assignment:
    trial: int
    settings: Settings
    recorded: int  # epochs that the driver has already
    checkpoints: "ObjectRef[Files]"


class Progress(NamedTuple):
    trial: int
    share: float


class Restart(NamedTuple):
    trial: int
    epochs: int  # that its checkpoint holds


@dataclass(frozen=True)
class Failure:
    status: Status
    error: str
    traceback: str
    is_final: bool  # whether it would only happen again

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """When one worker fails the rest follow, so the causes that we know come first."""
        causes: list[BaseException] = list(getattr(error, "worker_failures", {}).values()) or [error]
        trace = "".join(traceback.format_exception(error))
        if ours := next((cause for cause in causes if isinstance(cause, InputError | RunError)), None):
            return cls("diverged" if isinstance(ours, DivergedError) else "failed", str(ours), trace, is_final=True)
        if any(map(is_out_of_memory, causes)):
            return cls("failed", f"it ran out of memory. {ADVICE}", trace, is_final=True)
        first_line = str(causes[0]).strip().partition("\n")[0]
        return cls("failed", f"{type(causes[0]).__name__}: {first_line}", trace, is_final=False)
