"""Doing one job for many pictures on every core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from czsl_models.io.environment import restored_environment
from czsl_models.io.processes import process_pool
from czsl_models.io.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start at once, but share the GIL in Pillow's Python code. From this many items on, processes are faster.
PROCESSES_FROM = 2_000
ITEMS_PER_CALL = 32  # that are sent to a process together


def parallel_map(
    job: Callable[[Item], Result], items: Sequence[Item], description: str, threads: int | None = None
) -> Iterator[Result]:
    """Yield the results in the order of the items, and show progress. `threads` suit a job that mostly waits.

    No thread or process is left once the iterator is exhausted or closed.
    """
    workers = threads or _cpu_count()
    in_processes = not threads and workers > 1 and len(items) >= PROCESSES_FROM
    step = ITEMS_PER_CALL if in_processes else 1
    run: Callable[[Sequence[Item]], list[Result]] = partial(_map, job)
    with ExitStack() as stack:
        if in_processes:
            run = partial(stack.enter_context(process_pool(workers)), run)
        executor = ThreadPoolExecutor(workers)
        stack.callback(executor.shutdown, cancel_futures=True)
        advance = stack.enter_context(progress(description, len(items)))
        for results in executor.map(run, (items[start : start + step] for start in range(0, len(items), step))):
            yield from results
            advance(len(results))


def _cpu_count() -> int:
    with restored_environment():
        from joblib import cpu_count  # unlike Python's own, it knows a container's limit
    return int(cpu_count())


def _map(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [job(item) for item in items]
