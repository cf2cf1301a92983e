"""What the driver does with the events that workers send while Tune runs."""

from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Lock

import ray
from ray.exceptions import ObjectLostError, RayActorError
from ray.util.queue import Queue

from czsl_models.errors import RunError
from czsl_models.io.timeouts import in_background
from czsl_platform.execution.on_ray.messages import EpochOutcome, LogLine, PrintedText, Progress
from czsl_platform.search.recorder import TrialRecorder


class EventHandler:
    """Each epoch's files are stored in a thread of their own, so that only the trial that sent them waits."""

    def __init__(self, events: Queue, recorder: TrialRecorder) -> None:
        self._events = events
        self._recorder = recorder
        self._storing: list[Future[None]] = []
        self._locks: defaultdict[int, Lock] = defaultdict(Lock)  # by trial, as lost workers' files may arrive late
        self._error: Exception | None = None

    def run(self) -> None:
        """Handle events until `stop` is called, or until files cannot be stored."""
        try:
            while event := self._events.get():
                self._handle(event)
        except RayActorError as error:
            raise RunError(f"the search could not go on, since Ray has lost its queue of events: {error}") from None
        if self._error:
            raise self._error

    def close(self) -> None:
        wait(self._storing)
        self._events.shutdown(force=True)

    def _handle(self, event: object) -> None:
        match event:
            case EpochOutcome():
                lock = self._locks[event.trial]
                self._storing = [future for future in self._storing if not future.done()]
                self._storing.append(in_background(lambda: self._store(event, lock)))
            case Progress(trial, share):
                self._recorder.progress.advance(trial, share)
            case PrintedText(trial, text):
                self._recorder.folder.append_output(trial, text)
            case LogLine():
                event.log()

    def _store(self, outcome: EpochOutcome, lock: Lock) -> None:
        try:
            with lock, suppress(ObjectLostError, RayActorError):  # its workers are lost, so the epoch is repeated
                self._recorder.folder.put_trial_files(outcome.trial, ray.get(outcome.files))
                outcome.reply.put(outcome.result)
        except Exception as error:
            self._error = error
            self.stop()

    def stop(self) -> None:
        with suppress(RayActorError):
            self._events.put(None)
