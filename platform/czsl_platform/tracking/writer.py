"""Writes that wait their turn in a thread, so that a store that is slow or away never holds up training.

MLflow's asynchronous logging does not do the job. It drops a write that fails, it cannot make or end a run or log a
model, and at exit it waits without limit for a store that does not answer.
"""

import logging
import time
from collections.abc import Callable
from queue import Queue
from threading import Event, Thread

from czsl_models.io.disk import FullDiskError, as_full_disk
from czsl_models.io.timeouts import with_timeout

PAUSE_SECONDS = 2
ATTEMPTS = 3  # of a write that fails while the store answers

logger = logging.getLogger(__name__)


class BackgroundWriter:
    """Its thread runs during a `with` block. What has not been written when that ends is dropped."""

    def __init__(self, ping: Callable[[], object], place: object = "MLflow's store") -> None:
        """`ping` raises an error while the store is away. `place` is named if its disk is full."""
        self._ping = ping
        self._place = place
        self._writes: Queue[Callable[[], object]] = Queue()
        self._thread = Thread(target=self._work, daemon=True)
        self._closed = Event()
        self._away = False
        self.refused_writes = 0
        self.full_disk_error: FullDiskError | None = None

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self.add(lambda: None)  # it wakes the thread if the queue is empty
        self._thread.join(PAUSE_SECONDS)  # it takes longer only in a call to a silent host

    def add(self, write: Callable[[], object]) -> None:
        """Queue a write. It must be safe to repeat, since it may be tried again after it took effect."""
        self._writes.put(write)

    def wait(self, outage_seconds: float, most_seconds: float = float("inf")) -> bool:
        """Wait until all is written, and say whether it was. Give up after so long an outage, or so long in all."""
        done = Event()
        started = time.monotonic()
        self.add(done.set)
        answered = started
        while not done.wait(PAUSE_SECONDS):
            if self._answers():  # asked here, since a write to a silent host hangs for minutes
                answered = time.monotonic()
            now = time.monotonic()
            if now - answered > outage_seconds or now - started > most_seconds:
                return False
        return True

    def _work(self) -> None:
        while not self._closed.is_set():
            self._send(self._writes.get())

    def _send(self, write: Callable[[], object]) -> None:
        """Try a write until it is made, however long the store is away. Only its refusals count as attempts."""
        refusals = 0
        while not self._closed.is_set():
            try:
                write()
                return
            except Exception as error:  # MLflow passes on the errors of each database driver and artifact store
                if full := as_full_disk(error, self._place):
                    self.full_disk_error = full
                    return
                was_refused = self._await_store()
                if was_refused:
                    refusals += 1
                if refusals == ATTEMPTS:
                    self.refused_writes += 1
                    logger.warning(f"MLflow refused a record: {error}")
                    return
                self._closed.wait(PAUSE_SECONDS)

    def _await_store(self) -> bool:
        """Wait until the store answers. Returns True if it was never away, so that a failed write was refused."""
        while not self._answers():
            if not self._away:
                logger.warning("MLflow does not answer. The run goes on, and its records will be filled in.")
            self._away = True
            if self._closed.wait(PAUSE_SECONDS):
                return False
        was_away = self._away
        self._away = False
        if was_away:
            logger.info("MLflow answers again")
        return not was_away

    def _answers(self) -> bool:
        try:
            with_timeout(self._ping)
        except Exception:
            return False
        return True
