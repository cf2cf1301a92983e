"""The interface through which a run trains and evaluates, and its form that does so in this process."""

import logging
from abc import ABC, abstractmethod
from bdb import BdbQuit
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from czsl_models.core.devices import placed_device
from czsl_models.core.encoding import Encoder, PictureShard, needs_a_network
from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.io.budget import UNLIMITED, Budget
from czsl_models.io.files import Files
from czsl_platform.cluster.placement import Placement, check_local_gpus, place, this_machine
from czsl_platform.execution.evaluator import Evaluated, Evaluator, Rejected
from czsl_platform.execution.job import Assignment, Job, Need
from czsl_platform.execution.trainer import TrialTrainer
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.records import TrialSpec
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Failure
from czsl_platform.search.recorder import TrialRecorder

Result = TypeVar("Result")
Task = Callable[[Evaluator], Result]

logger = logging.getLogger(__name__)


class Executor(ExitStack, ABC):
    """It holds any connection to a cluster until its block ends."""

    _job: Job

    @abstractmethod
    def has_gpu(self, config: RunConfig) -> bool:
        """Whether a run with this config would train on GPUs."""

    @abstractmethod
    def prepare(self, spec: RunSpec, job: Job, dry_run: bool) -> None:
        """Check that there is room for the job, and take it on. A dry run starts no cluster."""

    def check_shared(self, folder: Path, is_storage: bool = False) -> None:
        """Refuse to keep a run in a folder that would be lost with one node. `is_storage`: `--storage` named it."""

    @abstractmethod
    def train(self, recorder: TrialRecorder) -> None:
        """Train the trials that the recorder hands out, until it has no more."""

    @abstractmethod
    def _run(self, tasks: Sequence[Callable[[], Task[Result]]], budget: Budget) -> Generator[Result]:
        """Give each task an evaluator, and yield the results in any order. A task is made only when it can start."""

    @abstractmethod
    def _encode(self, settings: Settings, shards: Sequence[PictureShard], budget: Budget) -> None:
        """Fill these shards with the frozen network of the model that has these settings."""

    def encode(self, needs: Iterable[Need], budget: Budget = UNLIMITED) -> None:
        """Fill this machine's store, with one pass for each backbone and preprocessing."""
        splits, groups = self._job.datasets[None].splits, defaultdict(list)
        for need in needs:
            groups[need.encoding].append(need)
        for encoding, group in groups.items():
            wanted = dict.fromkeys((need.split, need.output) for need in group)
            shards = encoding.lacking((splits[name], output) for name, output in wanted)
            if needs_a_network(shards):
                self._encode(group[0].settings, shards, budget)
            else:
                with budget.enforced():
                    Encoder(encoding).fill(shards)

    def evaluate(
        self,
        trials: Sequence[TrialSpec],
        model_of: Callable[[int], Files | None],
        with_insights: bool = False,
        budget: Budget = UNLIMITED,
    ) -> Generator[Evaluated | Rejected]:
        """`model_of` reads a trial's model. If it gives None, the model is evaluated as it is before training."""

        def task(trial: TrialSpec) -> Task[Evaluated | Rejected]:
            return partial(Evaluator.evaluate, trial=trial, model=model_of(trial.id), with_insights=with_insights)

        return self._run([partial(task, trial) for trial in trials], budget)

    def call(self, method: Callable[..., Result], *arguments: Any, budget: Budget = UNLIMITED) -> Result:
        """Call one of `Evaluator`'s methods."""
        with closing(self._run([lambda: lambda evaluator: method(evaluator, *arguments)], budget)) as results:
            return next(results)


class InProcessExecutor(Executor):
    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        check_local_gpus(config)

    def has_gpu(self, config: RunConfig) -> bool:
        return bool(place(config, [this_machine()]).gpus)

    def prepare(self, spec: RunSpec, job: Job, dry_run: bool) -> None:
        self._job, self._placement = job, replace(place(spec, [this_machine()]), trials=1)
        logger.info(f"Cluster: none; training in this process with {self._placement.devices}")

    def train(self, recorder: TrialRecorder) -> None:
        trainer = _Trainer(self._job.without_test(), self._placement, recorder)
        while trial := recorder.start():
            try:
                trainer.train(Assignment.read(recorder.folder, trial.id, trial.params))
            except BdbQuit:  # the user has left the debugger
                raise KeyboardInterrupt from None
            except Exception as error:
                if error is trainer.storing_error:
                    raise
                recorder.fail(trial, Failure.of(error))

    def _run(self, tasks: Sequence[Callable[[], Task[Result]]], budget: Budget) -> Generator[Result]:
        return (self._evaluator.run(make(), budget) for make in tasks)

    def _encode(self, settings: Settings, shards: Sequence[PictureShard], budget: Budget) -> None:
        self.call(Evaluator.encode, settings, shards, budget=budget)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._job, self._placement)


class _Trainer(TrialTrainer):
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
