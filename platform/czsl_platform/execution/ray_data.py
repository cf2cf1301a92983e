"""Giving shards to every worker of a cluster, with Ray Data."""

import logging
import pickle
import threading
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Any

import torch
from ray import cloudpickle

from czsl_models.core.devices import placed_device
from czsl_models.errors import InputError, RunError
from czsl_platform.cluster.environment import quiet
from czsl_platform.cluster.placement import Placement
from czsl_platform.runs.trial import Failure


def map_on_workers(make: bytes, shards: Iterable[object], placement: Placement) -> Generator[Any]:
    """Yield `worker.run(worker.load(shard))` for each shard, in any order.

    `make` is a pickled function from a device to a worker. Each worker loads one shard while it runs another.
    """
    import ray.data  # it takes seconds, and a run whose store is filled does not need it

    items = [{"shard": cloudpickle.dumps(shard)} for shard in shards]
    pool = ray.data.ActorPoolStrategy(
        size=min(placement.all_workers, len(items)),
        max_tasks_in_flight_per_actor=2,
        max_concurrent_calls_per_actor=2,
        enable_true_multi_threading=True,
    )
    with quiet("ray.data", logging.CRITICAL):
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        resources: dict[str, Any] = {"num_cpus": placement.cpus, "num_gpus": placement.gpus}
        rows = dataset.map(_Actor, compute=pool, fn_constructor_args=(make, placement), **resources).iter_rows()
        for row in rows:
            if isinstance(result := pickle.loads(row["result"]), Exception):
                raise result
            yield result


class _Actor:
    def __init__(self, make: bytes, placement: Placement) -> None:
        torch.set_num_threads(placement.cpus)
        self._make, self._gpus = make, placement.gpus
        self._making, self._running = threading.Lock(), threading.Lock()

    @cached_property
    def _worker(self) -> Any:
        return pickle.loads(self._make)(placed_device(self._gpus))

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        """An error is a result too, since Ray Data would bury its message in several tracebacks."""
        try:
            with self._making:
                worker = self._worker
            loaded = worker.load(pickle.loads(row["shard"]))
            with self._running:
                result = worker.run(loaded)
        except InputError as error:
            result = InputError(str(error))
        except Exception as error:
            result = RunError(f"a worker failed: {Failure.of(error).error}")
        return {"result": cloudpickle.dumps(result)}
