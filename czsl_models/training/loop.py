"""Training a model. The loop knows no cluster: it runs the same in a Ray Train worker, a test and a debugger."""

import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from czsl_models.core import distributed
from czsl_models.core.model import Model
from czsl_models.core.saving import SavedModel, save_model
from czsl_models.data.dataset import Split
from czsl_models.evaluation.metrics import Metrics, compute_metrics
from czsl_models.evaluation.scoring import Scorer, embed_candidates, embed_inputs
from czsl_models.training.batches import Batches
from czsl_models.training.checkpoint import Checkpoint, save_checkpoint
from czsl_models.training.update import Updater

CHANCE_EPOCHS = 3  # a model that is still guessing after these, or a fifth of all if that is more, is reported
CHANCE_MARGIN = 1.5


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    losses: dict[str, float]
    val: Metrics  # closed world
    seconds: float


class Reporter:
    """Hears of progress, on every worker. This one ignores it."""

    def step(self, done: int, total: int) -> None:
        pass

    def epoch(self, epoch: Epoch) -> bool:
        """Whether to go on. Every worker must answer alike."""
        return True


def train(
    model: Model[Any], train_split: Split, val: Split, folder: Path, reporter: Reporter, start: Checkpoint | None = None
) -> list[Epoch]:
    """Train a new model, from its first step or from a checkpoint, whose epochs the reporter then hears again.

    `folder` gets the checkpoints, and the epoch with the best validation `auc_exact`, the first on a tie.
    """
    epochs = model.settings.epochs
    model.prepare(train_split)
    batches = Batches(model, train_split)
    val_inputs = model.inputs(val)
    steps_each = len(batches.plan(1))
    updater = Updater(model, epochs * steps_each)
    history = _restore(model, updater, start) if start else []
    go_on = all(map(reporter.epoch, history))
    while go_on and len(history) < epochs:
        number, started = len(history) + 1, time.monotonic()
        model.train()
        sums: dict[str, Tensor] = {}
        for step, (size, passes) in enumerate(batches.updates(number), len(history) * steps_each):
            for name, loss in updater.step(step, passes).items():
                sums[name] = sums.get(name, 0) + loss * size
            reporter.step(step + 1, epochs * steps_each)
        losses = {name: distributed.total(value).item() / len(train_split) for name, value in sums.items()}
        metrics = validate(model.eval(), val, val_inputs)
        history.append(Epoch(number, losses, metrics, time.monotonic() - started))
        if distributed.rank() == 0:
            _save(model, updater, history, folder)
        if number == min(max(CHANCE_EPOCHS, epochs // 5), epochs):
            _warn_if_guessing(history, len(model.vocabulary.seen))
        go_on = reporter.epoch(history[-1])
    return history


def validate(model: Model[Any], val: Split, inputs: np.ndarray | None = None) -> Metrics:
    """Opening a cached array reads all of it, so a caller that validates often passes the split's `inputs`."""
    features = distributed.gather(
        embed_inputs(model, distributed.share(model.inputs(val) if inputs is None else inputs))
    )
    scorer = Scorer(model, features, val.labels, embed_candidates(model, val, "closed"))
    return compute_metrics(scorer.rank().flips(), topk=1)


def _save(model: Model[Any], updater: Updater, history: list[Epoch], folder: Path) -> None:
    """The model goes first, so that no checkpoint tells of a best epoch that was not saved."""
    *earlier, latest = history
    if all(latest.val.auc_exact > epoch.val.auc_exact for epoch in earlier):
        save_model(SavedModel(model, bias={"closed": latest.val.bias}), folder)
    if latest.number < model.settings.epochs:
        save_checkpoint(Checkpoint(model.state_dict(), updater.state(), list(map(asdict, history))), folder)


def _restore(model: Model[Any], updater: Updater, checkpoint: Checkpoint) -> list[Epoch]:
    model.load_state_dict(checkpoint.weights)
    updater.restore(checkpoint.optimizers)
    return [replace(Epoch(**epoch), val=Metrics(**epoch["val"])) for epoch in checkpoint.history]


def _warn_if_guessing(history: list[Epoch], seen_pairs: int) -> None:
    best, chance = max(epoch.val.seen for epoch in history), 100 / seen_pairs
    if best <= CHANCE_MARGIN * chance:
        logging.getLogger(__name__).warning(
            f"after epoch {len(history)}, seen accuracy on validation is {best:.1f}%, and chance is {chance:.1f}%. "
            "Check that the labels match the pictures, and try another --train.learning-rate."
        )
