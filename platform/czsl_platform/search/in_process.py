"""Running the trials one after another in this process, with no Ray."""

from bdb import BdbQuit

from czsl_models.core.devices import placed_device
from czsl_models.core.results import Epoch
from czsl_models.io.files import Files
from czsl_platform.execution.job import Assignment, Failure, Job
from czsl_platform.execution.trainer import TrialTrainer
from czsl_platform.search.recorder import TrialRecorder


def run_in_process(job: Job, recorder: TrialRecorder) -> None:
    trainer = _Trainer(job, recorder)
    while trial := recorder.start():
        try:
            trainer.train(Assignment.read(recorder.folder, trial.id, trial.params))
        except BdbQuit:  # the user has left the debugger
            raise KeyboardInterrupt from None
        except Exception as error:
            if error is trainer.storing_error:
                raise
            recorder.fail(trial, Failure.of(error))


class _Trainer(TrialTrainer):
    storing_error: Exception | None = None  # such as a full disk, which ends the run and not just one trial

    def __init__(self, job: Job, recorder: TrialRecorder) -> None:
        super().__init__(job, placed_device(job.placement.gpus))
        self._recorder = recorder

    def step(self, done: int, total: int) -> None:
        self._recorder.progress.advance(self.assignment.trial, done / total)

    def report(self, epoch: Epoch, files: Files) -> bool:
        try:
            self._recorder.folder.put_trial_files(self.assignment.trial, files)
            return self._recorder.add_epoch(self._recorder.trials[self.assignment.trial], epoch)
        except Exception as error:
            self.storing_error = error
            raise
