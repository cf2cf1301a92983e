"""What each Ray Train worker does: train the trials that it is given, and tell the driver what happens."""

import io
import logging
import pickle
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

import ray
import ray.train
import torch
from ray.exceptions import RayActorError, WorkerCrashedError
from ray.train.torch import get_device

from czsl_models.core import distributed
from czsl_models.core.devices import CPU, check_gpu, limit_memory
from czsl_models.core.results import Epoch
from czsl_models.errors import DivergedError, InputError
from czsl_models.io.files import Files
from czsl_platform.execution.on_ray.mailbox import MessageQueue
from czsl_platform.execution.on_ray.messages import (
    EpochOutcome,
    Event,
    Order,
    PrintedText,
    RunLink,
    StartTrial,
    StepProgress,
    TrialError,
    as_metrics,
    forward_log,
)
from czsl_platform.execution.trainer import TrialTrainer
from czsl_platform.runs.trial import Failure

PROGRESS_SECONDS = 0.5


def work(link: RunLink, orders: MessageQueue, results: MessageQueue) -> None:
    """Train what `orders` asks for. Each epoch's result reaches `results` once the driver has stored its files."""
    logging.getLogger("ray.train").setLevel(logging.WARNING)  # it would log each report to the trial's output
    if distributed.rank() == 0:
        forward_log("czsl_platform", link.events)
        forward_log("czsl_models", link.events, lambda: f"trial {worker.assignment.trial}: ")
    worker = _RayTrainWorker(link, orders, results)
    worker.run()


class _RayTrainWorker(TrialTrainer):
    def __init__(self, link: RunLink, orders: MessageQueue, results: MessageQueue) -> None:
        job = pickle.loads(ray.get(link.job))
        super().__init__(job, link.placement.cpus, _claim_device(link.placement.gpus))
        self._events = link.events
        self._orders = orders
        self._results = results
        self._output = io.TextIOWrapper(
            _OutputSender(self._send_output), "utf-8", "backslashreplace", line_buffering=True
        )
        self._next_order: Order | None = None  # one that came in place of "continue", and so ended a trial
        self._progress_due = 0.0

    def run(self) -> None:
        """Train one trial after another, until the order to exit."""
        while True:
            order = self._next_order or self._orders.get()
            if not isinstance(order, StartTrial):
                return
            self._next_order = None
            try:
                with redirect_stdout(self._output), redirect_stderr(self._output):
                    self.train(ray.get(order.assignment))
            except Exception as error:
                self._output.flush()
                self._fail(error)

    def step(self, done: int, total: int) -> None:
        if time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_SECONDS
            self._send_once(StepProgress(self.assignment.trial, done / total))

    def report(self, epoch: Epoch, files: Files) -> bool:
        self._output.flush()
        ray.train.report({"trial": self.assignment.trial, **as_metrics(epoch)})
        self._send_once(EpochOutcome(self.assignment.trial, epoch, ray.put(files), self._results))
        order = self._orders.get()
        if order == "continue":
            return True
        self._next_order = order
        return False

    def _fail(self, error: Exception) -> None:
        """Report a failure. The workers exit if others would wait for this one, or if a GPU may be in a bad state."""
        if _is_lost_connection(error):
            raise error
        failure = Failure.of(error)
        if distributed.size() == 1:  # its step has tried the fallbacks itself
            failure = replace(failure, may_fit_with_less=False)
        needs_new_workers = distributed.size() > 1 or self._device.type == "cuda"
        if needs_new_workers and not isinstance(error, DivergedError):
            raise TrialError(failure) from None
        self._send_once(EpochOutcome(self.assignment.trial, failure, ray.put({}), self._results))

    def _send_once(self, event: Event) -> None:
        """All workers have the same event, so only the first sends it."""
        if distributed.rank() == 0:
            self._events.put(event)

    def _send_output(self, text: str) -> None:
        self._events.put(PrintedText(self.assignment.trial, text))


def _claim_device(gpus: float) -> torch.device:
    """Check the worker's GPU and limit its share of the memory, since Ray does neither."""
    if not gpus:
        return CPU
    device = get_device() if torch.cuda.is_available() else torch.device("cuda", 0)
    try:
        check_gpu(device.index)
    except InputError as error:
        raise TrialError(Failure.of(error)) from None
    torch.cuda.set_device(device)
    limit_memory(device, gpus)
    return device


def _is_lost_connection(error: Exception) -> bool:
    """Whether another process has gone. gloo says so with a plain RuntimeError that names its own source file."""
    from_gloo = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    return from_gloo or isinstance(error, torch.distributed.DistError | RayActorError | WorkerCrashedError)


class _OutputSender(io.RawIOBase):
    """A stream that passes what is written to a function."""

    name = "<output>"

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        """Standard error, for libraries that want a descriptor. What they write there goes to Ray's log."""
        return 2

    def write(self, content: Any) -> int:
        self._send(bytes(content).decode(errors="replace"))
        return len(content)
