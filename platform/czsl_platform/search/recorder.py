"""The driver's record of the trials. Every change passes through here to the disk, Optuna, MLflow and the screen."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from tempfile import gettempdir

from czsl_models.core.results import Epoch
from czsl_models.io.budget import Budget
from czsl_models.io.disk import full_disk_in
from czsl_models.io.files import cache_root
from czsl_models.io.uris import without_credentials
from czsl_platform.runs.folder import ERROR_FILE, OUTPUT_FILE, RunFolder
from czsl_platform.runs.records import Status
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Failure, Trial
from czsl_platform.search.progress import TrialProgress
from czsl_platform.search.sources import TrialSource
from czsl_platform.search.stopping import should_stop

logger = logging.getLogger(__name__)


class TrialRecorder:
    def __init__(
        self,
        spec: RunSpec,
        source: TrialSource,
        folder: RunFolder,
        progress: TrialProgress,
        track: Callable[[Trial], str | None],
        time_budget: float | None = None,
    ) -> None:
        """Read the trials that earlier commands began, and prepare to hand out the rest.

        Args:
            spec: The experiment.
            source: Proposes new trials, and is told how each one ended.
            folder: Where the trials' records are read and written.
            progress: Shows the trials to the user.
            track: Passes a trial on to MLflow, and returns the id of its run there once it has one.
            time_budget: The seconds, from the start of the first trial, after which no trial or epoch starts.
        """
        self.spec = spec
        self.folder = folder
        self.progress = progress
        self._source = source
        self._track = track
        self._time_budget = time_budget
        self._budget: Budget | None = None  # set when the first trial starts
        numbers = (number for number in folder.trial_numbers() if number in source.numbers)
        self.trials = {number: self._restore(folder.read_trial(number)) for number in numbers}
        self._unfinished = deque(trial for trial in self.trials.values() if not trial.is_over)
        self.remaining = source.count - len(self.trials) + len(self._unfinished)  # for this command
        source.restore(list(self.trials.values()))

    def __getstate__(self) -> dict[str, object]:
        """Tune pickles its helpers so that it could restore them. A resume reads the run's folder instead."""
        return {}

    def start(self) -> Trial | None:
        """An unfinished trial, or else a new one, or None if no more is to start."""
        if not self.remaining or self._is_out_of_time():
            return None
        self._budget = self._budget or Budget.of(self._time_budget)
        if self._unfinished:
            trial = self._unfinished.popleft()
            trial.status = "running"
            trial.error = None
            self.folder.remove(f"trials/{trial.id}/{ERROR_FILE}")
            self.folder.drop_evaluation(trial.id)
            self.folder.write_missing_epochs(trial)
        else:
            new = self._source.ask()
            if new is None:
                return None
            trial = Trial(new, planned_epochs=self.spec.settings.replace(new.params).epochs)
            self.trials[trial.id] = trial
        self.remaining -= 1
        self._record(trial)
        return trial

    def add_epoch(self, trial: Trial, epoch: Epoch) -> bool:
        """Call this once the epoch's files are stored. Returns whether the trial goes on."""
        trial.add(epoch)
        if epoch.number == trial.planned_epochs:
            ending: Status = "completed"
        elif should_stop(self.spec.scheduler, self.spec.grace, trial, self.trials.values()):
            ending = "stopped"
        elif self._is_out_of_time():
            ending = "interrupted"
        else:
            self.folder.write_epoch(trial.id, epoch)
            self._record(trial)
            return True
        self.progress.update(trial)
        self._end(trial, ending)  # one write has the last epoch and the status, so that a kill cannot part them
        return False

    def fail(self, trial: Trial, failure: Failure) -> None:
        """Record a trial's failure. A full disk ends the whole run, since the next trial would fail too."""
        full = full_disk_in(failure.error, f"the files of trial {trial.id}, in {gettempdir()} or {cache_root()}")
        if full:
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
        left = self._budget.seconds_left if self._budget else self._time_budget
        return left is not None and left <= 0

    def _end(self, trial: Trial, status: Status) -> None:
        trial.status = status
        self._record(trial)
        self._source.tell(trial)
        output = f"trials/{trial.id}/{OUTPUT_FILE}"
        if self.folder.has(output):
            self.folder.publish(self.folder.path / output)
        if trial.is_over:
            self.folder.drop_resume_files(trial.id)

    def _restore(self, trial: Trial) -> Trial:
        if not trial.is_over and len(trial.history) == trial.planned_epochs:
            trial.status = "completed"
            trial.error = None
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
