"""Giving up a long job as soon as its progress shows that it would end too late."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from czsl_models.io.progress import Advance, current_display, showing

SETTLING_SECONDS = 2.0  # before these, a job's speed is mostly that of its start


class TooLateError(Exception):
    def __init__(self, end: float) -> None:
        super().__init__(end)
        self.end = end  # when the job would have ended, by `time.monotonic`


@contextmanager
def ending_by(deadline: float) -> Iterator[None]:
    outer = current_display()

    @contextmanager
    def display(description: str, total: int | None) -> Iterator[Advance]:
        done, start = 0, time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done
            show(amount)
            done, spent = done + amount, time.monotonic() - start
            if total and 0 < done < total and spent > SETTLING_SECONDS and start + spent * total / done > deadline:
                raise TooLateError(start + spent * total / done)

        with outer(description, total) as show:
            yield advance

    with showing(display):
        yield
