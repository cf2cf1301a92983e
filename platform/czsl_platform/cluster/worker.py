"""What each Ray Train worker does: run the one loop for each trial that it is given. It touches no shared file."""

import logging
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray
import torch
from ray.train.torch import get_device

from czsl_models.core import distributed
from czsl_models.core.model import Model, build_model
from czsl_models.errors import DivergedError
from czsl_models.io.files import pack, unpacked
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Epoch, Reporter, train
from czsl_platform.cluster.board import NEWS
from czsl_platform.cluster.messages import GO_ON, Assignment, Failure, Job, Progress, Restart

PROGRESS_SECONDS = 0.5


class Worker(Reporter, logging.Handler):
    _order: Assignment | str
    _assignment: Assignment
    _folder: Path  # what the loop has written since the last report

    def __init__(self, job: Job, crew: str) -> None:
        super().__init__(logging.WARNING)
        self._job = job
        self._crew = crew
        self._model: Model[Any] | None = None  # while it lives, the next model shares its backbone
        self._progress_due = 0.0
        torch.set_num_threads(job.placement.cpus)
        self._device = torch.device("cpu")
        if job.placement.gpus and torch.cuda.is_available():
            self._device = get_device()
            torch.cuda.set_device(self._device)
            torch.cuda.set_per_process_memory_fraction(float(job.placement.gpus))  # Ray itself enforces no share
        elif job.placement.gpus:
            self._post(
                NEWS, "Ray gave a worker a GPU that torch cannot use, so it trains on the CPU. See `czsl doctor`."
            )
        logging.getLogger("czsl_models").addHandler(self)

    def work(self) -> None:
        self._await_order()
        while isinstance(self._order, Assignment):
            self._assignment = self._order
            try:
                self._train(self._assignment)
            except Exception as error:
                # All workers see a divergence together. After any other error, the rest would wait for this one.
                if distributed.size() > 1 and not isinstance(error, DivergedError):
                    raise
                self._post(self._crew, Failure.of(error))
            if self._order is self._assignment:  # unless the next order has ended the trial
                self._await_order()

    def step(self, done: int, total: int) -> None:
        if time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_SECONDS
            self._post(NEWS, Progress(self._assignment.trial, done / total))

    def epoch(self, epoch: Epoch) -> bool:
        """The driver hears of each epoch once, and has stored its files before the next order comes."""
        if epoch.number <= self._assignment.recorded:
            return True
        self._post(self._assignment.trial, pack(self._folder))
        self._clear_folder()
        self._post(self._crew, asdict(epoch))
        return self._await_order()

    def emit(self, record: logging.LogRecord) -> None:
        self._post(NEWS, f"trial {self._assignment.trial}: {record.getMessage()}")

    def _train(self, assignment: Assignment) -> None:
        job = self._job
        self._model = model = build_model(assignment.settings, job.vocabulary, self._device)
        splits = job.train.deliver(model.resize), job.val.deliver(model.resize)
        with unpacked(ray.get(assignment.checkpoints)) as self._folder:
            start = latest_checkpoint(self._folder)
            self._clear_folder()
            if start or assignment.recorded:
                self._post(NEWS, Restart(assignment.trial, len(start.history) if start else 0))
            train(model, *splits, self._folder, self, start)

    def _clear_folder(self) -> None:
        shutil.rmtree(self._folder)
        self._folder.mkdir()

    def _await_order(self) -> bool:
        """Whether it is to go on with the same trial."""
        order = ray.get(self._job.board.take.remote((self._crew, distributed.rank())))
        if order != GO_ON:
            self._order = order
        return bool(order == GO_ON)

    def _post(self, box: str | int, message: object) -> None:
        if distributed.rank() == 0:
            ray.get(self._job.board.post.remote(box, message))
