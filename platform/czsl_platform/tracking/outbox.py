"""Writes that wait their turn in a thread, so that a store that is slow or away never holds up training."""

import time
from collections.abc import Callable
from queue import Queue
from threading import Event, Thread

from czsl_models.io.timeouts import with_timeout
from czsl_platform.cli.output import err, warn

PAUSE_SECONDS = 2
ATTEMPTS = 3  # of a write that fails while the store answers


class Outbox:
    def __init__(self, ping: Callable[[], object]) -> None:
        """`ping` raises an error while the store is away."""
        self._ping = ping
        self._writes: Queue[Callable[[], object]] = Queue()
        self._away = False
        self.lost = 0  # writes that the store refused
        Thread(target=self._work, daemon=True).start()

    def add(self, write: Callable[[], object]) -> None:
        """A write may be tried again after it took effect, so that must do no harm."""
        self._writes.put(write)

    def wait(self, patience: float, limit: float = float("inf")) -> bool:
        """Whether all was sent before the store had been away for `patience` seconds, and within `limit` in all."""
        done, started = Event(), time.monotonic()
        self.add(done.set)
        answered = started
        while not done.wait(PAUSE_SECONDS):
            answered = time.monotonic() if self._answers() else answered  # a write to a silent host hangs for minutes
            now = time.monotonic()
            if now - answered > patience or now - started > limit:
                return False
        return True

    def _work(self) -> None:
        while True:
            self._send(self._writes.get())

    def _send(self, write: Callable[[], object]) -> None:
        refusals = 0
        while True:
            try:
                write()
                return
            except Exception as error:  # MLflow passes on the errors of each database driver and artifact store
                refusals += self._await_store()
                if refusals == ATTEMPTS:
                    self.lost += 1
                    warn(f"MLflow refused a record: {error}")
                    return
                time.sleep(PAUSE_SECONDS)

    def _await_store(self) -> bool:
        """Whether it was there all along."""
        while not self._answers():
            if not self._away:
                warn("MLflow does not answer. The run goes on, and its records will be filled in.")
            self._away = True
            time.sleep(PAUSE_SECONDS)
        was_away, self._away = self._away, False
        if was_away:
            err.print("MLflow answers again")
        return not was_away

    def _answers(self) -> bool:
        try:
            with_timeout(self._ping)
        except Exception:
            return False
        return True
