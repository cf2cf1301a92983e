"""The driver's record of the trials. Every change passes through here to Optuna, MLflow, the disk and the screen."""

import time
from collections import deque
from contextlib import ExitStack
from typing import Any

from czsl_models.core.settings import Settings
from czsl_models.io.files import Files
from czsl_models.io.uris import without_credentials
from czsl_platform.cli.live import LiveTable
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.trial import Status, Trial
from czsl_platform.tracking.tracker import Tracker

TRACEBACK = "error.txt"


class Ledger:
    def __init__(
        self, settings: Settings, proposer: Proposer, folder: RunFolder, tracker: Tracker, table: LiveTable
    ) -> None:
        self._table = table
        self._settings = settings
        self._proposer = proposer
        self._folder = folder
        self._tracker = tracker
        self._started: float | None = None
        self.trials = {trial.id: self._recall(trial) for trial in folder.read_trials()}
        self._unfinished = deque(trial for trial in self.trials.values() if not trial.is_over)
        self.remaining = proposer.limits.trials - len(self.trials) + len(self._unfinished)  # for this command
        proposer.recall(list(self.trials.values()))

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its helpers so that it could restore them. The run folder is the record, so it gets nothing."""
        return {}

    @property
    def out_of_time(self) -> bool:
        budget = self._proposer.limits.seconds
        return budget is not None and self._started is not None and time.monotonic() - self._started > budget

    def start(self) -> Trial:
        """An unfinished trial, or else a new one."""
        self._started = self._started or time.monotonic()
        if self._unfinished:
            trial = self._unfinished.popleft()
            trial.status, trial.error = "running", None
            self._folder.remove(f"trials/{trial.id}/{TRACEBACK}")
        else:
            number, params = self._proposer.ask()
            trial = self.trials[number] = Trial(number, params, self._settings.replace(params).epochs)
        self._changed(trial)
        return trial

    def advance(self, trial: int, share: float) -> None:
        self._table.advance(self.trials[trial], share)

    def add_epoch(self, trial: Trial, epoch: dict[str, Any], files: Files, is_last: bool) -> None:
        """The trial's record is written after its files, and tells of its last epoch and its end together."""
        self._folder.put_trial_files(trial.id, files)
        trial.history.append(epoch)
        trial.progress = len(trial.history) / trial.planned_epochs
        if is_last:
            self._table.show(trial)
            self.end(trial, "completed" if len(trial.history) == trial.planned_epochs else "stopped")
        else:
            self._changed(trial)

    def end(self, trial: Trial, status: Status, error: str | None = None, traceback: str | None = None) -> None:
        trial.status, trial.error = status, error and without_credentials(error)
        self._changed(trial)
        self._proposer.tell(trial)
        if traceback:
            self._folder.put(f"trials/{trial.id}/{TRACEBACK}", without_credentials(traceback).encode(errors="replace"))
        if trial.is_over:
            self._folder.drop_checkpoints(trial.id)

    def abandon_running(self) -> None:
        with ExitStack() as endings:  # each is tried, even if another fails
            for trial in self.trials.values():
                if trial.status == "running":
                    endings.callback(self.end, trial, "interrupted")

    def _recall(self, trial: Trial) -> Trial:
        if not trial.is_over and len(trial.history) == trial.planned_epochs:
            trial.status, trial.error = "completed", None
            self._folder.write_trial(trial)
        elif trial.status == "running":  # when its driver was killed
            trial.status = "interrupted"
            self._folder.write_trial(trial)
        if trial.is_over:
            self._folder.drop_checkpoints(trial.id)
        self._tracker.record_trial(trial, self._settings.flat() | trial.params)
        self._table.recall(trial)
        return trial

    def _changed(self, trial: Trial) -> None:
        trial.mlflow_run_id = self._tracker.run_of(trial.id) or trial.mlflow_run_id
        try:
            self._folder.write_trial(trial)
        finally:
            self._tracker.record_trial(trial, self._settings.flat() | trial.params)
        self._table.show(trial)
