"""The driver's record of the trials. Every change passes through here to the disk, Optuna, MLflow and the screen."""

import logging
import time
from collections import deque
from collections.abc import Callable, Container
from contextlib import ExitStack
from tempfile import gettempdir

from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.io.disk import full_disk_in
from czsl_models.io.files import cache_root
from czsl_models.io.uris import without_credentials
from czsl_platform.execution.job import Failure
from czsl_platform.runs.folder import ERROR_FILE, OUTPUT_FILE, RunFolder
from czsl_platform.runs.records import Status
from czsl_platform.runs.trial import Trial
from czsl_platform.search.progress import TrialProgress
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.stopping import should_stop

logger = logging.getLogger(__name__)


class TrialRecorder:
    def __init__(
        self,
        settings: Settings,
        proposer: Proposer,
        folder: RunFolder,
        progress: TrialProgress,
        track: Callable[[Trial], str | None],
        only: Container[int] | None = None,
    ) -> None:
        """`track` passes a trial on to MLflow, and returns the id of its run there once it has one.

        With `only`, the run's other trials are left alone.
        """
        self.settings = settings
        self.folder = folder
        self.progress = progress
        self.limits = progress.limits
        self._proposer = proposer
        self._track = track
        self._started: float | None = None
        numbers = (number for number in folder.trial_numbers() if only is None or number in only)
        self.trials = {number: self._restore(folder.read_trial(number)) for number in numbers}
        self._unfinished = deque(trial for trial in self.trials.values() if not trial.is_over)
        self.remaining = self.limits.trials - len(self.trials) + len(self._unfinished)  # for this command
        proposer.restore(list(self.trials.values()))

    def __getstate__(self) -> dict[str, object]:
        """Tune pickles its helpers so that it could restore them. A resume reads the run's folder instead."""
        return {}

    def start(self) -> Trial | None:
        """An unfinished trial, or else a new one, or None if no more is to start."""
        if not self.remaining or self._is_out_of_time():
            return None
        self._started = self._started or time.monotonic()
        if self._unfinished:
            trial = self._unfinished.popleft()
            trial.status, trial.error = "running", None
            self.folder.remove(f"trials/{trial.id}/{ERROR_FILE}")
            self.folder.write_missing_epochs(trial)
        elif proposal := self._proposer.ask():
            number, params = proposal
            trial = self.trials[number] = Trial(number, params, self.settings.replace(params).epochs)
        else:
            return None
        self.remaining -= 1
        self._record(trial)
        return trial

    def add_epoch(self, trial: Trial, epoch: Epoch) -> bool:
        """Call this once the epoch's files are stored. Returns whether the trial goes on."""
        limits = self.limits
        trial.add(epoch)
        if epoch.number == trial.planned_epochs:
            ending: Status = "completed"
        elif self._is_out_of_time() or should_stop(
            limits.scheduler, limits.grace_epochs or 1, trial, self.trials.values()
        ):
            ending = "stopped"
        else:
            self.folder.write_epoch(trial.id, epoch)
            self._record(trial)
            return True
        self.progress.update(trial)
        self._end(trial, ending)  # in one write, so that no kill stores its last epoch without its end
        return False

    def fail(self, trial: Trial, failure: Failure) -> None:
        """A full disk ends the run, since the next trial would fail too."""
        if full := full_disk_in(failure.error, f"the files of trial {trial.id}, in {gettempdir()} or {cache_root()}"):
            raise full
        error, trace = without_credentials(failure.error), without_credentials(failure.traceback)
        is_new_bug = failure.is_bug and error not in (other.error for other in self.trials.values())
        logger.warning(f"trial {trial.id} {failure.status}: {error}" + (f"\n{trace.rstrip()}" if is_new_bug else ""))
        trial.error = error
        self._end(trial, failure.status)
        self.folder.put(f"trials/{trial.id}/{ERROR_FILE}", trace.encode(errors="replace"))

    def interrupt_running(self) -> None:
        with ExitStack() as endings:  # each is tried, even if another fails
            for trial in self.trials.values():
                if trial.status == "running":
                    endings.callback(self._end, trial, "interrupted")

    def _is_out_of_time(self) -> bool:
        budget = self.limits.seconds
        return budget is not None and self._started is not None and time.monotonic() - self._started > budget

    def _end(self, trial: Trial, status: Status) -> None:
        trial.status = status
        self._record(trial)
        self._proposer.tell(trial)
        if self.folder.has(output := f"trials/{trial.id}/{OUTPUT_FILE}"):
            self.folder.publish(self.folder.path / output)
        if trial.is_over:
            self.folder.drop_resume_files(trial.id)

    def _restore(self, trial: Trial) -> Trial:
        if not trial.is_over and len(trial.history) == trial.planned_epochs:
            trial.status, trial.error = "completed", None
            self.folder.write_trial(trial)
        elif trial.status == "running":  # when its driver was killed
            trial.status = "interrupted"
            self.folder.write_trial(trial)
        if trial.is_over:
            self.folder.drop_resume_files(trial.id)
        self._track(trial)
        self.progress.add_earlier(trial)
        return trial

    def _record(self, trial: Trial) -> None:
        trial.mlflow_run_id = self._track(trial) or trial.mlflow_run_id
        self.folder.write_trial(trial)
        self.progress.update(trial)
