"""A trial as Ray Tune sees it. Each of its steps has a group of Ray Train workers train one epoch.

It runs on the driver's node and imports no torch, so that it starts quickly.
"""

import logging
import os
import uuid
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from czsl_models.core.out_of_memory import fallback_notice, fallbacks, is_out_of_memory
from czsl_models.core.results import Epoch
from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.environment import rare_garbage_collection
from czsl_platform.cluster.scaling import remove_abandoned_groups
from czsl_platform.execution.job import Assignment
from czsl_platform.execution.on_ray.messages import Link, LogLine, Order, Start, TrialError, as_metrics, start_queue
from czsl_platform.execution.on_ray.rendezvous import WAIT, FileRendezvous
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.trial import Failure

RETRIES = 3  # of one epoch, after the workers are lost
EXIT_SECONDS = 60
TRAIN_SWITCHES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # no epoch is shorter, and at 0.05 the checks take a tenth of a core
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",  # it would send `print` to Ray's log, and not to the trial's output
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",  # it would fill that output with every library's INFO lines
}


class WorkersLostError(Exception):
    """A worker's process or node is gone, through no fault of the trial. Its argument is the `Failure`."""


class TrialActor(tune.Trainable):
    """Its config is every setting under its dotted name, and the number of the `trial`."""

    def setup(self, config: dict[str, Any], link: Link) -> None:  # type: ignore[override]
        remove_abandoned_groups()  # this actor may replace one that was killed
        self._link = link
        self._workers: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._begun = False  # whether the present workers have been given this trial
        self._fallbacks = fallbacks(new_config, self._link.placement.workers)
        self._fallback: dict[str, Any] = {}
        return True

    def step(self) -> dict[str, Any]:
        """A failure is returned and not raised, so that Tune keeps this process for the next trial."""
        for retries_left in reversed(range(RETRIES + 1)):
            try:
                result = self._run_epoch_within_memory()
                break
            except WorkersLostError as lost:
                result = lost.args[0]
                self._begun = False
                if retries_left:
                    self._warn(f" lost its workers, and gets new ones ({result.error})")
        if isinstance(result, Failure):
            return {"done": True, "failure": result}
        return {**as_metrics(result), "record": result}

    def cleanup(self) -> None:
        if self._workers:
            self._workers.shut_down()
        self._workers = None

    def _warn(self, news: str) -> None:
        self._link.events.put(LogLine(logging.WARNING, f"trial {self.config['trial']}{news}"))

    def _run_epoch_within_memory(self) -> Epoch | Failure:
        """If memory runs out, new workers go on from the last epoch with settings that need less."""
        result = self._run_epoch()
        while isinstance(result, Failure) and result.may_fit_with_less:
            fallback = next(self._fallbacks, None)
            if not fallback:
                break
            self._fallback = fallback
            self._warn(f": {fallback_notice(fallback)}")
            result = self._run_epoch()
        return result

    def _run_epoch(self) -> Epoch | Failure:
        if not (self._workers and self._workers.is_running):
            self.cleanup()
            self._workers = WorkerGroup(self._link)
            self._begun = False
        if self._begun:
            return self._workers.run_epoch("continue")
        settings = self.config | self._fallback
        number = settings.pop("trial")
        assignment = Assignment.read(RunFolder(self._link.folder), number, settings)
        self._begun = True
        return self._workers.run_epoch(Start(ray.put(assignment)))


class WorkerGroup:
    """One run of Ray Train that trains trial after trial, so that its workers start and load the backbone once."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._orders = start_queue()
        self._results = start_queue()
        self._fitting = in_background(self._fit)

    @property
    def is_running(self) -> bool:
        return not self._fitting.done()

    def run_epoch(self, order: Order) -> Epoch | Failure:
        """Give the workers an order, and wait until the epoch that follows has been stored."""
        self._send(order)
        reply = in_background(self._results.get)
        wait([reply, self._fitting], return_when=FIRST_COMPLETED)
        if not reply.done():
            return _failure(self._fitting.exception() or RuntimeError("the workers exited"))
        result: Epoch | Failure = reply.result()
        return result

    def shut_down(self) -> None:
        self._send("exit")
        wait([self._fitting], EXIT_SECONDS)
        for queue in (self._orders, self._results):
            queue.shutdown(force=True)

    def _send(self, order: Order) -> None:
        """Each worker takes one copy. None can take a second, since an epoch ends only when all have begun it."""
        self._orders.put_nowait_batch([order] * self._link.placement.workers)

    def _fit(self) -> None:
        os.environ.update(TRAIN_SWITCHES)
        link = self._link
        placement = link.placement
        scratch = RunFolder(link.folder).scratch
        name = f"czsl-workers-{uuid.uuid4().hex[:8]}"
        backend: Any = FileRendezvous(placement.backend, str(scratch / f"{name}.store"))
        if placement.workers > 1 and not link.local:
            from czsl_platform.execution.on_ray.tcp_rendezvous import TcpRendezvous

            backend = TcpRendezvous(placement.backend, timeout_s=int(WAIT.total_seconds()))
        # Workers that Train restarted would wait for an order that the lost ones took. The trial starts a new group.
        no_restarts: Any = FailureConfig(max_failures=0, max_preemption_failures=0)  # type: ignore[call-arg]
        _LightTorchTrainer(
            _work,
            train_loop_config={"link": link, "orders": self._orders, "results": self._results},
            backend_config=backend,
            scaling_config=ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpus > 0,
                resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
            ),
            run_config=RunConfig(name=name, storage_path=str(scratch), failure_config=no_restarts),
        ).fit()


class _LightTorchTrainer(DataParallelTrainer):
    """`TorchTrainer`, without its import of torch and without two helper processes that take seconds to start.

    One serves Ray Data. The other does the work of `remove_abandoned_groups`, but never ends if there is no dashboard.
    """

    def _create_default_callbacks(self) -> list[Any]:
        unused = ("DatasetsCallback", "PlacementGroupCleanerCallback")
        return [callback for callback in super()._create_default_callbacks() if type(callback).__name__ not in unused]


def _failure(error: BaseException) -> Failure:
    """When one worker fails, the others lose their connection. So look first for an error of the trial's own."""
    causes: list[BaseException] = list(getattr(error, "worker_failures", {}).values()) or [error]
    for cause in causes:
        if isinstance(cause, TrialError):
            failure: Failure = cause.args[0]
            return failure
        if is_out_of_memory(cause):
            return Failure.of(cause)
    raise WorkersLostError(replace(Failure.of(causes[0]), traceback=Failure.of(error).traceback, is_bug=False))


def _work(arguments: dict[str, Any]) -> None:
    """What Ray Train runs in each worker. Only here is torch imported."""
    with rare_garbage_collection():
        from czsl_platform.execution.on_ray.worker import work

    work(**arguments)
