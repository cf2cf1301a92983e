"""What passes through the queues between the driver, a trial's Tune actor and its workers."""

import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ray import ObjectRef
from ray.cloudpickle import cloudpickle

from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.errors import InputError
from czsl_models.io.files import Files
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.job import Assignment
from czsl_platform.execution.on_ray.mailbox import Mailbox, MessageQueue
from czsl_platform.runs.trial import Failure


@dataclass(frozen=True)
class RunLink:
    """What connects a group of workers with the run. Only the workers unpickle the job, which imports torch."""

    job: "ObjectRef[bytes]"
    mailbox: Mailbox
    events: MessageQueue  # which the driver reads
    placement: Placement
    folder: Path  # the run's, which only processes on the driver's node can read
    is_local: bool  # whether the cluster is a private one on this machine


class StartTrial(NamedTuple):
    """The order to begin a trial, which also ends the one that the workers were training."""

    assignment: "ObjectRef[Assignment]"


Order = StartTrial | Literal["continue", "exit"]


class EpochOutcome(NamedTuple):
    """The driver stores the files, which travel through Ray's object store, and then passes the result to `reply`."""

    trial: int
    result: Epoch | Failure
    files: "ObjectRef[Files]"
    reply: MessageQueue


class StepProgress(NamedTuple):
    trial: int
    share: float  # of its steps that are done


class PrintedText(NamedTuple):
    trial: int
    text: str


class LogLine(NamedTuple):
    level: int
    text: str

    def log(self) -> None:
        logging.getLogger(__name__).log(self.level, self.text)


Event = EpochOutcome | StepProgress | PrintedText | LogLine


class TrialError(Exception):
    """Ends all workers of a group, after one of them has failed. Its argument is the `Failure`."""


def as_metrics(epoch: Epoch) -> dict[str, Any]:
    """An epoch as Ray Train and Tune are told of it."""
    return {"epoch": epoch.number, "score": epoch.score, "val": epoch.val.model_dump(), "train": epoch.losses}


def forward_log(name: str, queue: MessageQueue, prefix: Callable[[], str] = str) -> None:
    """In one of Ray's processes: put a logger's progress and warnings in a queue that the driver reads."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            queue.put(LogLine(record.levelno, prefix() + record.getMessage()))

    logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger(name).addHandler(Forwarder())


def pickle_for_workers(value: object, variants: Iterable[Settings]) -> bytes:
    """Pickle `value` with the code of any user's model in `variants`, since a worker may be unable to import it."""
    models = [settings.model for settings in variants]
    networks = {model.name: model.registered_class for model in models if model.registered_class}
    config_classes = [getattr(network, "config_class", None) for network in networks.values()]
    modules = {cls.__module__ for cls in (*networks.values(), *config_classes) if cls}
    user_modules = {name for name in modules if not name.startswith("czsl_models.")}
    with ExitStack() as stack:
        for name in (user_modules & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return bytes(cloudpickle.dumps(value))
        except Exception as error:  # whatever the class refers to may raise anything
            raise InputError(
                f"the model {' or '.join(networks)} cannot be sent to Ray's workers ({error}). Keep open files, locks "
                "and the like out of the class and the globals that it uses, or run with --in-process."
            ) from None
