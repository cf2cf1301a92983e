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
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from czsl_models.core.out_of_memory import fallback_notice, fallbacks, is_out_of_memory
from czsl_models.core.results import Epoch
from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.environment import rare_garbage_collection
from czsl_platform.cluster.ray_internals import remove_abandoned_groups
from czsl_platform.execution.job import Assignment
from czsl_platform.execution.on_ray.messages import LogLine, Order, RunLink, StartTrial, TrialError, as_metrics
from czsl_platform.execution.on_ray.rendezvous import Rendezvous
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
    """A worker's process or node is gone, through no fault of the trial."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.error)
        self.failure = failure


class TrialActor(tune.Trainable):
    """Its config is every setting under its dotted name, and the number of the `trial`."""

    def setup(self, config: dict[str, Any], link: RunLink) -> None:  # type: ignore[override]
        remove_abandoned_groups()  # this actor may replace one that was killed
        self._link = link
        self._workers: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._workers_have_trial = False
        self._fallbacks = fallbacks(new_config, self._link.placement.workers)
        self._fallback: dict[str, Any] = {}  # the settings in use, if the trial's own needed too much memory
        return True

    def step(self) -> dict[str, Any]:
        """Train one epoch. A failure is returned and not raised, so that Tune keeps this process for the next trial."""
        retrying = Retrying(
            retry=retry_if_exception_type(WorkersLostError),
            stop=stop_after_attempt(1 + RETRIES),
            before_sleep=self._warn_of_lost_workers,
            reraise=True,
        )
        try:
            result = retrying(self._run_epoch_within_memory)
        except WorkersLostError as lost:
            result = lost.failure
        if isinstance(result, Failure):
            return {"done": True, "failure": result}
        return {**as_metrics(result), "record": result}

    def cleanup(self) -> None:
        if self._workers:
            self._workers.shut_down()
        self._workers = None

    def _warn(self, news: str) -> None:
        self._link.events.put(LogLine(logging.WARNING, f"trial {self.config['trial']}{news}"))

    def _warn_of_lost_workers(self, state: RetryCallState) -> None:
        lost = state.outcome and state.outcome.exception()
        self._warn(f" lost its workers, and gets new ones ({lost})")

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
            self._workers_have_trial = False
        if self._workers_have_trial:
            return self._workers.run_epoch("continue")
        settings = self.config | self._fallback
        trial_id = settings.pop("trial")
        assignment = Assignment.read(RunFolder(self._link.folder), trial_id, settings)
        self._workers_have_trial = True
        return self._workers.run_epoch(StartTrial(ray.put(assignment)))


class WorkerGroup:
    """One run of Ray Train that trains trial after trial, so that its workers start and load the backbone once."""

    def __init__(self, link: RunLink) -> None:
        self._link = link
        self._orders = link.mailbox.new_queue()
        self._results = link.mailbox.new_queue()
        self._training = in_background(self._run_train)

    @property
    def is_running(self) -> bool:
        return not self._training.done()

    def run_epoch(self, order: Order) -> Epoch | Failure:
        """Give the workers an order, and wait until the epoch that follows has been stored."""
        self._send(order)
        reply = in_background(self._results.get)
        wait([reply, self._training], return_when=FIRST_COMPLETED)
        if not reply.done():
            return _failure_of(self._training.exception() or RuntimeError("the workers exited"))
        result: Epoch | Failure = reply.result()
        return result

    def shut_down(self) -> None:
        self._send("exit")
        wait([self._training], EXIT_SECONDS)
        self._orders.close()
        self._results.close()

    def _send(self, order: Order) -> None:
        """Each worker takes one copy. None can take a second, since an epoch ends only when all have begun it."""
        self._orders.put(*[order] * self._link.placement.workers)

    def _run_train(self) -> None:
        os.environ.update(TRAIN_SWITCHES)
        link = self._link
        placement = link.placement
        scratch = RunFolder(link.folder).scratch
        name = f"czsl-workers-{uuid.uuid4().hex[:8]}"
        meeting_file = str(scratch / f"{name}.store") if link.is_local else None
        # Workers that Train restarted would wait for an order that the lost ones took. The trial starts a new group.
        no_restarts: Any = FailureConfig(max_failures=0, max_preemption_failures=0)  # type: ignore[call-arg]
        _LightTrainer(
            _work,
            train_loop_config={"link": link, "orders": self._orders, "results": self._results},
            backend_config=Rendezvous(placement.backend, meeting_file),
            scaling_config=ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpus > 0,
                resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
            ),
            run_config=RunConfig(name=name, storage_path=str(scratch), failure_config=no_restarts),
        ).fit()


class _LightTrainer(DataParallelTrainer):
    """Train's trainer, without two helper processes that take seconds to start. No public setting leaves them out.

    One serves Ray Data. The other frees a killed controller's CPUs, but needs a dashboard. Without one it frees
    nothing, delays each group's end by up to 12 seconds, and outlives the run. `remove_abandoned_groups` does its work.
    """

    def _create_default_callbacks(self) -> list[Any]:
        unused = ("DatasetsCallback", "PlacementGroupCleanerCallback")
        return [callback for callback in super()._create_default_callbacks() if type(callback).__name__ not in unused]


def _failure_of(error: BaseException) -> Failure:
    """Why a run of Train ended. Raises `WorkersLostError` if the trial was not at fault.

    When one worker fails, the others lose their connection. So look first for an error of the trial's own.
    """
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
