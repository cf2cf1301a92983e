"""Progress on standard error: a bar in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Advance = Callable[[int], None]

FIRST_LINE_SECONDS = 2.0  # a job shorter than this leaves nothing in a log
NEXT_LINE_SECONDS = 10.0


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Advance]:
    """Yield a function to call with the amount of work just done."""
    if not sys.stderr.isatty():
        yield _plain_lines(description, total)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def _plain_lines(description: str, total: int | None) -> Advance:
    done, due = 0, time.monotonic() + FIRST_LINE_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + NEXT_LINE_SECONDS
            print(f"{description}: {done:,}" + (f" of {total:,}" if total else ""), file=sys.stderr, flush=True)

    return advance
