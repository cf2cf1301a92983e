"""The progress of a long job. By default it is an occasional line in the log; an application may show it otherwise."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

Advance = Callable[[int], None]  # to be called with the amount of work just done
Display = Callable[[str, int | None], AbstractContextManager[Advance]]  # from a job's description and total

FIRST_LINE_SECONDS = 2.0  # a job shorter than this leaves nothing in a log
NEXT_LINE_SECONDS = 10.0

_displays: list[Display] = []  # of the open `showing` blocks, the innermost last
_running: set[tuple[int, str]] = set()  # each job's thread and description


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Advance]:
    """Yield a function to call with the amount of work just done. A job within one of the same name is not shown."""
    job = threading.get_ident(), description
    if job in _running:
        yield lambda amount: None
        return
    _running.add(job)
    try:
        display = [log_lines, *_displays][-1]  # in one step, since another thread may end the innermost
        with display(description, total) as advance:
            yield advance
    finally:
        _running.discard(job)


@contextmanager
def showing(display: Display) -> Iterator[None]:
    """Show the jobs that any thread starts during this block on `display`."""
    _displays.append(display)
    try:
        yield
    finally:
        # By identity and from the end, since the blocks of different threads may end in any order.
        del _displays[max(index for index, shown in enumerate(_displays) if shown is display)]


@contextmanager
def log_lines(description: str, total: int | None) -> Iterator[Advance]:
    """The default display."""
    done = 0
    start = time.monotonic()
    due = start + FIRST_LINE_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        now = time.monotonic()
        if now >= due:
            due = now + NEXT_LINE_SECONDS
            line = f"{description}: {done:,}"
            if total:
                line += f" of {total:,}"
            if total and 0 < done < total:
                seconds_left = (now - start) * (total - done) / done
                line += f", {timedelta(seconds=round(seconds_left))} left"
            logging.getLogger(__name__).info(line)

    yield advance
