"""A pool's workers as Ray actors. Each holds a training worker's CPUs and GPUs, so none may live during training.

Importing this does not import torch, so that a new actor can do that with the garbage collector held back.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError
from ray.util import ActorPool
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.io.budget import Budget
from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.environment import rare_garbage_collection
from czsl_platform.cluster.nodes import on_this_node, task_on
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.on_ray.mailbox import MessageQueue
from czsl_platform.execution.on_ray.messages import forward_log, pickle_for_workers

if TYPE_CHECKING:
    from czsl_platform.execution.pool import PoolWorker, Task, TaskResult, Work

RESTARTS = 3
RELAY_SECONDS = 10  # to wait for the last lines of the log


class PoolActor:
    """Ray does not keep large arguments or handles for an actor's restart. So this one reads a file on `node`."""

    def __init__(self, file: Path, node: NodeAffinitySchedulingStrategy, placement: Placement) -> None:
        read_file = task_on(node, lambda: file.read_bytes()).remote()
        with rare_garbage_collection():
            from czsl_models.core.devices import limit_memory, placed_device

            worker_class, work, log = pickle.loads(ray.get(read_file))
        for name in ("czsl_models", "czsl_platform"):
            forward_log(name, log)
        limit_memory(placed_device(placement.gpus), placement.gpus)
        self._worker: PoolWorker = worker_class(work, placement)

    def run(self, task: Task[TaskResult], budget: Budget) -> TaskResult:
        return self._worker.run(task, budget)


class PoolActors(ExitStack):
    """A pool's actors, which live until this is closed."""

    def __init__(self, work: Work, worker_class: type[PoolWorker], placement: Placement, log: MessageQueue) -> None:
        """The actors' log lines reach this process through the queue `log`."""
        super().__init__()
        file = Path(self.enter_context(TemporaryDirectory(prefix="czsl-")), "work")
        self._log = log
        self._relaying = in_background(self._relay_log)
        self.callback(self._end_log)
        file.write_bytes(pickle_for_workers((worker_class, work, self._log), work.variants))
        actor_class: Any = ray.remote(PoolActor).options(
            num_cpus=placement.cpus, num_gpus=placement.gpus, max_restarts=RESTARTS, max_task_retries=RESTARTS
        )
        self._start_actor = partial(actor_class.remote, file, on_this_node(), placement)
        self.actors: list[Any] = []

    def grow_to(self, count: int) -> None:
        while len(self.actors) < count:
            self.actors.append(self._start_actor())
            self.callback(ray.kill, self.actors[-1])

    def run(self, tasks: Sequence[Callable[[], Task[TaskResult]]], budget: Budget) -> Generator[TaskResult]:
        """Each actor gets its next task when it has finished one, so that few models are in memory at once."""
        pool = ActorPool(self.actors)
        for result in pool.map_unordered(lambda actor, make_task: actor.run.remote(make_task(), budget), list(tasks)):
            if pool.has_next():
                self._end_idle_actors(pool)
            yield result

    def _end_idle_actors(self, pool: ActorPool) -> None:
        """Make room for any busy actor that has lost its node and must restart."""
        while idle := pool.pop_idle():
            self.actors.remove(idle)
            ray.kill(idle)

    def _relay_log(self) -> None:
        while line := self._log.get():
            line.log()

    def _end_log(self) -> None:
        with suppress(RayError, TimeoutError):
            self._log.put(None)
            self._relaying.result(RELAY_SECONDS)
        self._log.close()
