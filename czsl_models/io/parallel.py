"""Doing one job for many pictures on every core."""

import signal
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, delayed

from czsl_models.io.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start at once, but take turns in Pillow's Python code. From this many items on, processes repay their start.
PROCESSES_FROM = 2_000


def parallel_map(
    job: Callable[[Item], Result], items: Sequence[Item], description: str, threads: int | None = None
) -> Iterator[Result]:
    """Yield the results in the order of the items, and show progress. `threads` suit a job that mostly waits."""
    if threads or len(items) < PROCESSES_FROM:
        pool = Parallel(n_jobs=threads or -1, return_as="generator", backend="threading")
    else:
        pool = Parallel(n_jobs=-1, return_as="generator", initializer=_leave_interrupts_to_the_parent)
    with progress(description, len(items)) as advance:
        for result in pool(delayed(job)(item) for item in items):
            yield result
            advance(1)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
