"""A group of Ray Train workers that trains one trial after another, so that they start and load the backbone once."""

import os
import uuid
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig

from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.messages import LEAVE, Assignment, Failure, Job
from czsl_platform.cluster.rendezvous import FileRendezvous
from czsl_platform.folders.run_folder import RunFolder

LEAVING_SECONDS = 60


class Crew:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._name = uuid.uuid4().hex
        self._working = in_background(self._fit)

    def obey(self, order: Assignment | str) -> dict[str, Any] | Failure:
        """Give the workers an order, and wait for the epoch that follows."""
        self._tell(order)
        report = self._job.board.take.remote(self._name).future()
        wait([report, self._working], return_when=FIRST_COMPLETED)
        if not report.done():
            return Failure.of(self._working.exception() or RuntimeError("the workers left"))
        outcome: dict[str, Any] | Failure = report.result()
        return outcome

    def dismiss(self) -> None:
        self._tell(LEAVE)
        wait([self._working], LEAVING_SECONDS)

    def _tell(self, order: Assignment | str) -> None:
        for rank in range(self._job.placement.workers):
            self._job.board.post.remote((self._name, rank), order)

    def _fit(self) -> None:
        from ray.train.torch import TorchConfig, TorchTrainer  # here, since Train's controller imports this file

        os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.5"
        job, placement, scratch = self._job, self._job.placement, RunFolder(self._job.folder).scratch
        backend, file = placement.backend, str(scratch / f"{self._name}.meeting")
        meeting: Any = FileRendezvous(backend, file) if job.local else TorchConfig(backend)
        # Workers that Train restarted would wait for an order that the lost ones took. The trial starts a new crew.
        no_restarts: Any = FailureConfig(max_failures=0, max_preemption_failures=0)  # type: ignore[call-arg]
        TorchTrainer(
            _work,
            train_loop_config={"job": job, "crew": self._name},
            torch_config=meeting,
            scaling_config=ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpus > 0,
                resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
            ),
            run_config=RunConfig(name=self._name, storage_path=str(scratch), failure_config=no_restarts),
        ).fit()


def _work(arguments: dict[str, Any]) -> None:
    from czsl_platform.cluster.worker import Worker

    Worker(**arguments).work()
