"""The driver's record of the trials. Every change passes through here to Optuna, MLflow, the disk and the screen."""

import time
from contextlib import ExitStack
from typing import Any

from czsl_models.settings import Settings
from czsl_platform.cli.live import LiveTable
from czsl_platform.run_folder import RunFolder
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.trial import Status, Trial
from czsl_platform.tracking import Tracker


class Ledger:
    def __init__(
        self, settings: Settings, proposer: Proposer, folder: RunFolder, tracker: Tracker, table: LiveTable
    ) -> None:
        self.trials: dict[int, Trial] = {}
        self._table = table
        self._settings = settings
        self._proposer = proposer
        self._folder = folder
        self._tracker = tracker
        self._started = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its helpers so that it could restore them. The run folder is the record, so it gets nothing."""
        return {}

    @property
    def out_of_time(self) -> bool:
        budget = self._proposer.limits.seconds
        return budget is not None and time.monotonic() - self._started > budget

    def start(self) -> Trial:
        number, params = self._proposer.ask()
        epochs = params.get("epochs")
        trial = Trial(number, params, epochs if isinstance(epochs, int) else self._settings.epochs)
        self.trials[number] = trial
        self._tracker.start_trial(trial, self._settings.flat() | params)
        self._changed(trial)
        return trial

    def add_epoch(self, trial: Trial, epoch: dict[str, Any]) -> None:
        trial.history.append(epoch)
        self._tracker.log_epoch(trial, epoch)
        self._changed(trial)

    def end(self, trial: Trial, status: Status, error: str | None = None, traceback: str | None = None) -> None:
        trial.status, trial.error = status, error
        with ExitStack() as records:  # each is written, last line first, even if another fails
            records.callback(self._changed, trial)
            if traceback:
                records.callback(self._folder.write_traceback, trial, traceback)
            records.callback(self._proposer.tell, trial)
            records.callback(self._tracker.end_trial, trial)

    def abandon_running(self) -> None:
        with ExitStack() as endings:
            for trial in self.trials.values():
                if trial.status == "running":
                    endings.callback(self.end, trial, "interrupted")

    def _changed(self, trial: Trial) -> None:
        self._folder.write_trial(trial)
        self._table.show(trial)
