"""A limit on time, which long jobs consult between their chunks."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeVar

Chunk = TypeVar("Chunk")

WARM_UP_SECONDS = 2.0  # a job's speed is not judged before it has run this long


class OutOfTimeError(Exception):
    """A job was given up, since it would have ended after its budget."""

    def __init__(self, seconds_needed: float = 0) -> None:
        super().__init__(seconds_needed)
        self.seconds_needed = seconds_needed  # for the rest of the job, at the speed that it had


@dataclass(frozen=True)
class Budget:
    end: float = math.inf  # by `time.monotonic`

    @classmethod
    def of(cls, seconds: float | None) -> Self:
        """A budget that starts now. None is no limit."""
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        """Machines' clocks differ, so another process is sent the time that is left."""
        return Budget.of, (self.seconds_left,)

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Make this the budget that `within_budget` consults during a block."""
        token = _enforced.set(self)
        try:
            yield
        finally:
            _enforced.reset(token)


UNLIMITED = Budget()
_enforced = ContextVar("budget", default=UNLIMITED)


def within_budget(chunks: Iterable[Chunk], count: int, at_once: int = 1) -> Iterator[Chunk]:
    """Yield `count` chunks of equal work, and give up as soon as their speed shows that they would end too late.

    If `at_once` chunks are made together, the speed is judged only after each such round.
    """
    budget = _enforced.get()
    start = time.monotonic()
    for done, chunk in enumerate(chunks, 1):
        yield chunk
        spent = time.monotonic() - start
        is_judged = done < count and done % at_once == 0 and spent > WARM_UP_SECONDS
        needed = spent * (count - done) / done
        if is_judged and needed > budget.seconds_left:
            raise OutOfTimeError(needed)
