"""Training one trial after another. Ray Train's workers and `--in-process` both do it with this class."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from czsl_models.backbones.hub import retrying
from czsl_models.core.model import Model, build_model, restored_randomness
from czsl_models.core.results import Epoch
from czsl_models.io.files import Files, pack, unpacked
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Reporter, train
from czsl_platform.execution.job import Assignment, Job

logger = logging.getLogger(__name__)


@contextmanager
def same_torch_state() -> Iterator[None]:
    """Leave torch's number of threads, and the global random generators, as the caller had them."""
    threads = torch.get_num_threads()
    try:
        with restored_randomness(), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


class TrialTrainer(Reporter, ABC):
    """It touches no file of the run: the files that the loop writes are passed to `report`."""

    assignment: Assignment
    _folder: Path  # what the loop has written since the last report

    def __init__(self, job: Job, threads: int, device: torch.device) -> None:
        torch.set_num_threads(threads)
        self._job = job
        self._device = device
        self._model: Model[Any] | None = None  # while it lives, the next model shares its backbone

    @abstractmethod
    def report(self, epoch: Epoch, files: Files) -> bool:
        """Have a new epoch and its files stored, and say whether the trial goes on."""

    def train(self, assignment: Assignment) -> None:
        """Build the trial's model and run the training loop, from its latest checkpoint if it has one."""
        self.assignment = assignment
        job = self._job
        dataset = job.datasets[assignment.fold]
        splits = dataset.splits
        settings = job.settings.replace(assignment.settings)
        self._model = retrying(lambda: build_model(settings, dataset.vocabulary, self._device))
        with unpacked(assignment.checkpoints) as self._folder:
            start = latest_checkpoint(self._folder)
            self._clear_folder()
            if start and start.epochs > assignment.recorded_epochs + 1:
                start = None  # the records of the epochs before it are lost, so they are trained again
            if start or assignment.recorded_epochs:
                logger.info(f"trial {assignment.trial} goes on after epoch {start.epochs if start else 0}")
            train(self._model, splits["train"], splits["val"], self._folder, self, start, job.metric, job.names)

    def epoch(self, epoch: Epoch) -> bool:
        """The loop calls this after each epoch. Returns whether the trial goes on."""
        if epoch.number <= self.assignment.recorded_epochs:
            return True
        files = pack(self._folder)
        self._clear_folder()
        return self.report(epoch, files)

    def _clear_folder(self) -> None:
        shutil.rmtree(self._folder)
        self._folder.mkdir()
