"""What each Ray Train worker does: run the one loop, and report to Tune."""

import logging
from dataclasses import asdict

import ray
import ray.train
import torch
from ray.actor import ActorProxy
from ray.train.torch import get_device

from czsl_models.model import build_model
from czsl_models.settings import Settings
from czsl_models.training import team
from czsl_models.training.loop import Epoch, Reporter, train
from czsl_platform.cluster.board import Board
from czsl_platform.cluster.trainer import Job

VERDICT_SECONDS = 600  # a driver that is silent for this long is gone


def work(job: Job, trial: int, settings: Settings) -> None:
    torch.set_num_threads(job.placement.cpus)
    device = get_device() if job.placement.gpus else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if team.rank() == 0:
        logging.getLogger("czsl_models").addHandler(_WarningsToBoard(job.board, trial))
    model = build_model(settings, job.vocabulary, device)
    train(model, job.train, job.val, job.folder.trial(trial), _TuneReporter(job.board, trial))


class _TuneReporter(Reporter):
    def __init__(self, board: ActorProxy[Board], trial: int) -> None:
        self._board = board
        self._trial = trial

    def step(self, done: int, total: int) -> None:
        if team.rank() == 0:
            self._board.advance.remote(self._trial, done / total)

    def epoch(self, epoch: Epoch) -> bool:
        """Waiting for the verdict also makes sure that the driver has every epoch before the trial ends."""
        ray.train.report({"epoch": epoch.number, "val_auc": epoch.val.auc_exact, "record": asdict(epoch)})
        return bool(ray.get(self._board.verdict.remote(self._trial, epoch.number), timeout=VERDICT_SECONDS))


class _WarningsToBoard(logging.Handler):
    def __init__(self, board: ActorProxy[Board], trial: int) -> None:
        super().__init__(logging.WARNING)
        self._board = board
        self._trial = trial

    def emit(self, record: logging.LogRecord) -> None:
        ray.get(self._board.warn.remote(f"trial {self._trial}: {record.getMessage()}"))
