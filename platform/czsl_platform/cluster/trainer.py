"""One trial: the function that Ray Tune runs, which starts Ray Train's workers and waits for them.

Tune's and Train's own processes import this file, so torch is imported only where it is needed.
"""

import os
import traceback
from dataclasses import dataclass
from typing import Any

from ray.actor import ActorProxy
from ray.train import RunConfig, ScalingConfig
from ray.tune.integration.ray_train import TuneReportCallback

from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.errors import DivergedError, InputError, RunError
from czsl_models.settings import Settings
from czsl_platform.cluster.board import Board
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.rendezvous import FileRendezvous
from czsl_platform.run_folder import RunFolder


@dataclass(frozen=True)
class Job:
    """What all trials share. The test split is not here, so no trial can see it."""

    settings: Settings
    vocabulary: Vocabulary
    train: Split
    val: Split
    folder: RunFolder
    placement: Placement
    board: ActorProxy[Board]
    local: bool


def run_trial(trial: dict[str, Any], job: Job) -> dict[str, Any] | None:
    """A failure is returned and not raised, so that Tune keeps this process for the next trial."""
    try:
        _fit(job, trial["id"], job.settings.replace(trial["params"]))
    except Exception as error:
        return {"failure": _failure(error)}
    return None


def _fit(job: Job, trial: int, settings: Settings) -> None:
    from ray.train.torch import TorchConfig, TorchTrainer

    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"  # how often Train passes reports on
    placement = job.placement
    backend = "nccl" if placement.gpus == 1 else "gloo"  # NCCL refuses two workers on one GPU
    meeting: Any = (
        FileRendezvous(backend, str(job.folder.scratch / f"rendezvous-{trial}")) if job.local else TorchConfig(backend)
    )
    callbacks: list[Any] = [TuneReportCallback()]  # Ray's annotations are those of its older Train
    TorchTrainer(
        _work,
        train_loop_config={"job": job, "trial": trial, "settings": settings},
        torch_config=meeting,
        scaling_config=ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=RunConfig(name=f"train-{trial}", storage_path=str(job.folder.scratch), callbacks=callbacks),
    ).fit()


def _work(arguments: dict[str, Any]) -> None:
    from czsl_platform.cluster.worker import work

    work(**arguments)


def _failure(error: Exception) -> dict[str, str]:
    """The ledger's account of a trial's end. When one worker fails the rest follow, so our own errors come first."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    ours = [cause for cause in causes if isinstance(cause, InputError | RunError)]
    cause = (ours or causes)[0]
    first_line = str(cause).strip().partition("\n")[0]
    return {
        "status": "diverged" if isinstance(cause, DivergedError) else "failed",
        "error": str(cause) if ours else f"{type(cause).__name__}: {first_line}",
        "traceback": "".join(traceback.format_exception(error)),
    }
