"""Doing one job for many pictures on every core."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from czsl_models.io.budget import within_budget
from czsl_models.io.environment import restored_environment
from czsl_models.io.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start at once, but share the GIL in Pillow's Python code. From this many items on, processes are faster.
PROCESSES_FROM = 2_000
ITEMS_PER_CALL = 32  # that are sent to a process together
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def usable_cores() -> int:
    """The cores that this process may keep busy: all that it can reach, or OMP_NUM_THREADS if that is fewer."""
    with restored_environment():
        from joblib import cpu_count  # unlike Python's own, it knows a container's limit

    cores: int = cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # further numbers are for nested regions
    return min(int(asked), cores) if asked.isdecimal() and int(asked) else cores


def parallel_map(
    job: Callable[[Item], Result], items: Sequence[Item], description: str, threads: int | None = None
) -> Iterator[Result]:
    """Yield the results in the order of the items, and show progress. `threads` suit a job that mostly waits.

    No thread or process is left once the iterator is exhausted or closed. That is why this uses joblib's executor
    directly: `joblib.Parallel` keeps its processes for five minutes after their work.
    """
    with restored_environment():
        from joblib.externals import loky  # unlike Python's own pool, it does not run the caller's script again

    in_processes = not threads and len(items) >= PROCESSES_FROM
    earlier_threads = set(threading.enumerate())
    if in_processes:
        pool = loky.ProcessPoolExecutor(usable_cores(), initializer=_leave_interrupts_to_the_parent, env=ONE_THREAD)
    else:
        pool = ThreadPoolExecutor(threads or usable_cores())
    results = pool.map(job, items, chunksize=ITEMS_PER_CALL)
    try:
        with progress(description, len(items)) as advance:
            for result in within_budget(results, len(items)):
                yield result
                advance(1)
    finally:
        results.close()  # which cancels what has not begun. loky's `kill_workers` can crash its own thread
        pool.shutdown()
        for thread in set(threading.enumerate()) - earlier_threads:
            if thread.name == "QueueFeederThread":  # loky tells it to end, but does not wait
                thread.join(timeout=1)


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, making each in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(list, islice(items, 1))
        while ready := coming.result():
            coming = thread.submit(list, islice(items, 1))
            yield ready[0]


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
