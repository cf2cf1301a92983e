"""A limit on calls that could wait for minutes, or for ever, on a host that does not answer."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

Result = TypeVar("Result")

TIMEOUT_SECONDS = 12


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Run a call in a daemon thread, which unlike an executor's does not keep the process from ending."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


def with_timeout(call: Callable[[], Result]) -> Result:
    outcome = in_background(call)
    if not wait([outcome], TIMEOUT_SECONDS).done:
        raise TimeoutError(f"no answer came in {TIMEOUT_SECONDS} seconds")
    return outcome.result()
