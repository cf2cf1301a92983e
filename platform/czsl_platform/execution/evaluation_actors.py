"""Evaluators as Ray actors. Each takes one worker's place, so they start when the trials have ended."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import RayError
from ray.util import ActorPool
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.core.space import SearchSpace
from czsl_platform.cluster.nodes import on_this_node, task_on
from czsl_platform.execution.evaluator import Assessed, Evaluator, Rejected
from czsl_platform.execution.job import Job
from czsl_platform.execution.messages import forward_log, pickle_for_workers, start_queue
from czsl_platform.runs.folder import RunFolder

RESTARTS = 3
RELAY_SECONDS = 10  # for the last lines of the log


@contextmanager
def evaluation_actor(job: Job, space: SearchSpace, folder: RunFolder) -> Iterator[Evaluator]:
    """An actor that is called like an `Evaluator` in this process."""
    with _actors(job, space, folder, 1) as (actor,):
        yield cast(Evaluator, _Blocking(actor))


def assess_on_actors(job: Job, folder: RunFolder, trials: list[int], count: int) -> Iterator[Assessed | Rejected]:
    """Each actor gets its next model when it has finished one, so few models are in memory at once."""
    with _actors(job, {}, folder, count) as actors:
        pool = ActorPool(actors)
        for result in pool.map_unordered(lambda actor, n: actor.assess.remote(n, folder.read_model(n)), trials):
            while idle := pool.pop_idle():  # this frees its place for any actor that has lost its node
                ray.kill(idle)
            yield result


class EvaluationActor(Evaluator):
    """Ray does not keep large arguments or handles for an actor's restart. So this one reads a file on `node`."""

    def __init__(self, file: Path, node: NodeAffinitySchedulingStrategy, space: SearchSpace) -> None:
        job, log = pickle.loads(ray.get(task_on(node, lambda: file.read_bytes()).remote()))
        forward_log("czsl_models", log)
        super().__init__(job, space)


@contextmanager
def _actors(job: Job, space: SearchSpace, folder: RunFolder, count: int) -> Iterator[list[Any]]:
    file = folder.scratch / "evaluation-job"
    kind: Any = ray.remote(EvaluationActor).options(
        num_cpus=job.placement.cpus, num_gpus=job.placement.gpus, max_restarts=RESTARTS, max_task_retries=RESTARTS
    )
    with _relayed_log() as log:
        file.write_bytes(pickle_for_workers((job, log), *job.models))
        actors = [kind.remote(file, on_this_node(), space) for _ in range(count)]
        try:
            yield actors
        finally:
            for actor in actors:
                ray.kill(actor)


@contextmanager
def _relayed_log() -> Iterator[Queue]:
    """A queue whose lines go to this process's log."""

    def relay() -> None:
        while line := queue.get():
            line.log()

    queue = start_queue()
    with ThreadPoolExecutor(1) as thread:
        relaying = thread.submit(relay)
        try:
            yield queue
        finally:
            with suppress(RayError):
                queue.put(None)
            wait([relaying], RELAY_SECONDS)
            queue.shutdown(force=True)


class _Blocking:
    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: ray.get(getattr(self.actor, method).remote(*arguments))
