"""Training a model. The loop knows no cluster: it runs the same in a Ray Train worker, a test and a debugger."""

import logging
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from czsl_models.data.dataset import Split
from czsl_models.evaluation.metrics import Metrics, compute_metrics
from czsl_models.evaluation.scoring import Scorer, embed_inputs
from czsl_models.model import Model
from czsl_models.saving import save_model
from czsl_models.training import team
from czsl_models.training.batches import Batches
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


def train(model: Model[Any], train_split: Split, val: Split, folder: Path, reporter: Reporter) -> list[Epoch]:
    """Train a new model, and keep in `folder` the epoch with the best validation `auc_exact`, the first on a tie."""
    epochs = model.settings.epochs
    model.prepare(train_split)
    batches = Batches(model, train_split)
    val_inputs = model.inputs(val)
    steps = epochs * len(batches.plan(1))
    updater = Updater(model, steps)
    history: list[Epoch] = []
    done = 0
    for number in range(1, epochs + 1):
        started = time.monotonic()
        model.train()
        sums: dict[str, Tensor] = {}
        for samples in batches.plan(number):
            for name, loss in updater.step(done, samples, partial(batches.load, epoch=number)).items():
                sums[name] = sums.get(name, 0) + loss * len(samples)
            done += 1
            reporter.step(done, steps)
        losses = {name: team.total(value).item() / len(train_split) for name, value in sums.items()}

        metrics = validate(model.eval(), val, val_inputs)
        if team.rank() == 0 and all(metrics.auc_exact > earlier.val.auc_exact for earlier in history):
            save_model(model, folder, bias={"closed": metrics.bias})
        history.append(Epoch(number, losses, metrics, time.monotonic() - started))
        if number == min(max(CHANCE_EPOCHS, epochs // 5), epochs):
            _warn_if_guessing(history, len(model.vocabulary.seen))
        if not reporter.epoch(history[-1]):
            break
    return history


def validate(model: Model[Any], val: Split, inputs: np.ndarray | None = None) -> Metrics:
    """Opening a cached array reads all of it, so a caller that validates often passes the split's `inputs`."""
    features = team.gather(embed_inputs(model, team.share(model.inputs(val) if inputs is None else inputs)))
    return compute_metrics(Scorer(model, val, "closed", features).flips(), topk=1)


def _warn_if_guessing(history: list[Epoch], seen_pairs: int) -> None:
    best, chance = max(epoch.val.seen for epoch in history), 100 / seen_pairs
    if best <= CHANCE_MARGIN * chance:
        logging.getLogger(__name__).warning(
            f"after epoch {len(history)}, seen accuracy on validation is {best:.1f}%, and chance is {chance:.1f}%. "
            "Check that the labels match the pictures, and try another --train.learning-rate."
        )
