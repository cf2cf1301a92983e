"""Giving shards to every worker of a cluster, with Ray Data."""

import logging
import pickle
import threading
import warnings
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property
from typing import Any

import ray.data
from ray import cloudpickle
from ray.data.exceptions import SystemException
from ray.exceptions import RayError

from czsl_models.errors import InputError, RunError
from czsl_platform.cluster.environment import quiet, rare_garbage_collection
from czsl_platform.cluster.placement import Placement
from czsl_platform.runs.trial import Failure

RETRIES = 3

logger = logging.getLogger(__name__)


def map_on_workers(pickled_maker: bytes, shards: Iterable[object], placement: Placement) -> Generator[Any]:
    """Yield `worker.run(worker.load(shard))` for each shard, in any order.

    `pickled_maker` is a function from a device to a worker. Each worker loads one shard while it runs another.
    """
    pending = {number: cloudpickle.dumps(shard) for number, shard in enumerate(shards)}
    failures = 0  # in a row: tenacity could neither count so, nor retry a generator
    while pending:
        try:
            for row in _rows(pickled_maker, pending, placement):
                result = pickle.loads(row["result"])
                if isinstance(result, Exception):
                    raise result
                del pending[row["number"]]
                failures = 0
                yield result
        except (RayError, SystemException) as error:
            failures += 1
            if failures > RETRIES:
                raise RunError(f"the workers were lost {failures} times in a row. {Failure.of(error).error}") from None
            logger.warning(f"a worker was lost, so new ones take the {len(pending):,} shards that are left")


def _rows(pickled_maker: bytes, pending: dict[int, bytes], placement: Placement) -> Iterator[dict[str, Any]]:
    pool = ray.data.ActorPoolStrategy(
        size=min(placement.all_workers, len(pending)),
        max_tasks_in_flight_per_actor=2,
        max_concurrent_calls_per_actor=2,
        enable_true_multi_threading=True,
    )
    # Ray Data's own restarts would go on for ever if a shard kills its worker, and they print a false alarm.
    options: dict[str, Any] = {"num_cpus": placement.cpus, "num_gpus": placement.gpus, "max_restarts": 0}
    with quiet("ray.data", logging.CRITICAL):
        items = [{"number": number, "shard": shard} for number, shard in pending.items()]
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # `max_restarts` ends in Ray 2.64
            results = dataset.map(_Actor, compute=pool, fn_constructor_args=(pickled_maker, placement), **options)
        yield from results.iter_rows()


class _Actor:
    """Ray Data calls it from two threads, so that one shard is loaded while another runs."""

    def __init__(self, pickled_maker: bytes, placement: Placement) -> None:
        with rare_garbage_collection():
            import torch

        torch.set_num_threads(placement.cpus)
        self._pickled_maker = pickled_maker
        self._gpus = placement.gpus
        self._making = threading.Lock()
        self._running = threading.Lock()

    @cached_property
    def _worker(self) -> Any:
        with rare_garbage_collection():
            from czsl_models.core.devices import limit_memory, placed_device

            make_worker = pickle.loads(self._pickled_maker)
        device = placed_device(self._gpus)
        limit_memory(device, self._gpus)
        return make_worker(device)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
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
        return {"number": row["number"], "result": cloudpickle.dumps(result)}
