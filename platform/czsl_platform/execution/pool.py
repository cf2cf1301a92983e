"""The workers beneath an experiment or a fit, which encode pictures and run tasks, and their form in this process."""

import logging
import traceback
from abc import ABC, abstractmethod
from bdb import BdbQuit
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import torch

from czsl_models.backbones.hub import retrying
from czsl_models.core.devices import placed_device
from czsl_models.core.encoding import Encoder, Encoding, Output, PictureShard, needs_a_network
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.out_of_memory import is_out_of_memory
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Origin, Pictures, Vocabulary
from czsl_models.errors import DamagedModelError, InputError, RunError
from czsl_models.io.budget import UNLIMITED, Budget, OutOfTimeError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import Files, pack, unpacked
from czsl_models.saved.model import SavedModel, save_model
from czsl_platform.cluster.placement import Placement, check_local_gpus, place, this_machine
from czsl_platform.runs.config import ClusterConfig

TaskResult = TypeVar("TaskResult")
Task = Callable[[Any], TaskResult]  # it is called with a pool's worker

logger = logging.getLogger(__name__)


class Work(Protocol):
    """What every worker of a pool is given once."""

    @property
    def variants(self) -> list[Settings]:
        """They name the backbones, and bring the classes of a user's models to each worker."""

    def with_origin(self, origin: Origin | None) -> Self:
        """For workers on other machines, which reach the pictures and the driver's store through `origin`."""


class Need(NamedTuple):
    """An output that a model will read of some pictures."""

    settings: Settings
    vocabulary: Vocabulary
    encoding: Encoding
    pictures: Pictures
    output: Output

    @classmethod
    def of(cls, model: Model[Any], pictures: Pictures, outputs: Iterable[Output]) -> list[Self]:
        encoding = encoder_of(model).encoding
        return [cls(model.settings, model.vocabulary, encoding, pictures, output) for output in outputs]


Needs = dict[str, list[Need]]  # by the label of a row or a model


class PoolWorker:
    """What a pool's tasks are called with. It has one device, in this process or in an actor."""

    def __init__(self, work: Any, placement: Placement) -> None:
        torch.set_num_threads(placement.cpus)
        self._work = work
        self._device = placed_device(placement.gpus)
        self._last_model: object = None  # while it lives, the next model shares its backbone

    def run(self, task: Task[TaskResult], budget: Budget) -> TaskResult:
        with budget.enforced():
            return task(self)

    def build(self, settings: Settings, vocabulary: Vocabulary) -> Model[Any]:
        model = retrying(lambda: build_model(settings, vocabulary, self._device))
        self._last_model = model
        return model


class Pool(ExitStack, ABC):
    """Workers that encode pictures and run tasks. It holds any connection to a cluster until its block ends."""

    placement: Placement  # known once it is prepared

    @abstractmethod
    def has_gpu(self, config: ClusterConfig) -> bool:
        """Whether a run with this config would have GPUs."""

    @abstractmethod
    def prepare(self, config: ClusterConfig, work: Work, worker_class: type[PoolWorker], dry_run: bool) -> None:
        """Check that there is room for the work, and take it on. A dry run starts no cluster."""

    def check_shared(self, folder: Path, is_storage: bool = False) -> None:
        """Refuse to keep a run in a folder that would be lost with one node. `is_storage`: `--storage` named it."""

    @abstractmethod
    def run(self, tasks: Sequence[Callable[[], Task[TaskResult]]], budget: Budget = UNLIMITED) -> Generator[TaskResult]:
        """Give each task a worker, and yield the results in any order. A task is made only when it can start."""

    @abstractmethod
    def _encode(self, need: Need, shards: Sequence[PictureShard], budget: Budget) -> None:
        """Fill these shards with the frozen network of the model that has this need."""

    def call(self, method: Callable[..., TaskResult], *arguments: Any, budget: Budget = UNLIMITED) -> TaskResult:
        """Call one of a worker's methods."""

        def task(worker: Any) -> TaskResult:
            return method(worker, *arguments)

        (result,) = self.run([lambda: task], budget)
        return result

    def encode(self, needs: Iterable[Need], budget: Budget = UNLIMITED) -> None:
        """Fill this machine's store, with one pass for each backbone and preprocessing."""
        by_encoding = defaultdict(list)
        for need in needs:
            by_encoding[need.encoding].append(need)
        for encoding, group in by_encoding.items():
            distinct = {(id(need.pictures), need.output): need for need in group}
            shards = encoding.lacking([(need.pictures, need.output) for need in distinct.values()])
            if needs_a_network(shards):
                self._encode(group[0], shards, budget)
            else:
                with budget.enforced():
                    Encoder(encoding).fill(shards)


class LocalPool(Pool):
    """One worker, in this process."""

    def __init__(self, config: ClusterConfig) -> None:
        super().__init__()
        check_local_gpus(config)

    def has_gpu(self, config: ClusterConfig) -> bool:
        return bool(place(config, [this_machine()]).gpus)

    def prepare(self, config: ClusterConfig, work: Work, worker_class: type[PoolWorker], dry_run: bool) -> None:
        self._work: Any = work
        self._worker_class = worker_class
        self.placement = replace(place(config, [this_machine()]), trials=1)
        logger.info(f"Cluster: none; training in this process with {self.placement.devices}")

    def run(self, tasks: Sequence[Callable[[], Task[TaskResult]]], budget: Budget = UNLIMITED) -> Generator[TaskResult]:
        return (self._worker.run(make_task(), budget) for make_task in tasks)

    def _encode(self, need: Need, shards: Sequence[PictureShard], budget: Budget) -> None:
        with budget.enforced():
            encoder_of(self._worker.build(need.settings, need.vocabulary)).fill(shards)

    @cached_property
    def _worker(self) -> PoolWorker:
        return self._worker_class(self._work, self.placement)


def model_as_files(saved: SavedModel) -> Files:
    with unpacked({}) as folder:
        save_model(saved, folder)
        return pack(folder)


@contextmanager
def explaining_failures(work: str = "the evaluation", kept: str = "the trained models") -> Iterator[None]:
    """Turn a model's failure, in this process or in an actor, into a `RunError`. Bad input or a full disk is none."""
    try:
        yield
    except BdbQuit:
        raise KeyboardInterrupt from None
    except OutOfTimeError:
        raise
    except DamagedModelError as error:
        raise RunError(str(error)) from None
    except InputError as error:
        raise getattr(error, "cause", error) from None  # Ray wraps an actor's error, and adds its traceback
    except Exception as error:
        if full := as_full_disk(error, "the machine that evaluates"):
            raise full from None
        if is_out_of_memory(error):
            raise RunError(
                f"{work} ran out of memory; {kept} are kept. "
                "Resume with a lower --concurrent-trials, a larger --gpus-per-worker, or a larger node."
            ) from None
        cause = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
        raise RunError(f"{work} failed; {kept} are kept.\n{cause}") from error
