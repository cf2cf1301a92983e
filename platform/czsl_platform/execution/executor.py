"""The interface through which an experiment trains and evaluates, and its form that does so in this process."""

from abc import abstractmethod
from bdb import BdbQuit
from collections.abc import Callable, Generator, Sequence
from functools import partial

from czsl_models.core.devices import placed_device
from czsl_models.core.results import Epoch
from czsl_models.io.files import Files
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.evaluator import Evaluated, Evaluator, Rejected
from czsl_platform.execution.job import Assignment, Job
from czsl_platform.execution.pool import LocalPool, Pool, Task
from czsl_platform.execution.trainer import TrialTrainer
from czsl_platform.runs.records import TrialSpec
from czsl_platform.runs.trial import Failure
from czsl_platform.search.recorder import TrialRecorder


class Executor(Pool):
    """Trains an experiment's trials, and evaluates their models on a pool of workers with the same CPUs and GPUs."""

    @abstractmethod
    def train(self, recorder: TrialRecorder) -> None:
        """Train the trials that the recorder hands out, until it has no more."""

    def evaluate(
        self,
        trials: Sequence[TrialSpec],
        model_of: Callable[[int], Files | None],
        with_insights: bool = False,
    ) -> Generator[Evaluated | Rejected]:
        """Tune and test each trial's model, and yield the outcomes in any order.

        Args:
            trials: The trials to evaluate.
            model_of: Reads a trial's model by its id. If it gives None, the untrained model is evaluated.
            with_insights: Also compute what a report shows of the test.
        """

        def task(trial: TrialSpec) -> Task[Evaluated | Rejected]:
            return partial(Evaluator.evaluate, trial=trial, model=model_of(trial.id), with_insights=with_insights)

        return self.run([partial(task, trial) for trial in trials])


class InProcessExecutor(LocalPool, Executor):
    def train(self, recorder: TrialRecorder) -> None:
        trainer = _InProcessTrainer(self._work.without_test(), self.placement, recorder)
        while trial := recorder.start():
            try:
                trainer.train(Assignment.read(recorder.folder, trial.id, trial.params))
            except BdbQuit:  # the user has left the debugger
                raise KeyboardInterrupt from None
            except Exception as error:
                if error is trainer.storing_error:
                    raise
                recorder.fail(trial, Failure.of(error))


class _InProcessTrainer(TrialTrainer):
    storing_error: Exception | None = None  # such as a full disk, which ends the run and not just one trial

    def __init__(self, job: Job, placement: Placement, recorder: TrialRecorder) -> None:
        super().__init__(job, placement.cpus, placed_device(placement.gpus))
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
