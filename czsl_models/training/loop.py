"""Training a model. The loop knows no cluster: it runs the same in a Ray Train worker, a test and a debugger."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl_models.core import distributed
from czsl_models.core.devices import peak_gb, reset_peak
from czsl_models.core.model import Model, Primitives
from czsl_models.core.results import DEFAULT_METRIC, Epoch, Metrics, SelectionMetric
from czsl_models.data.dataset import Split
from czsl_models.evaluation.scoring import Validator
from czsl_models.io.budget import within_budget
from czsl_models.io.progress import progress
from czsl_models.saved.model import SavedModel, save_model
from czsl_models.training.batches import Batches, steps_per_epoch
from czsl_models.training.checkpoint import Checkpoint, best_and_latest, save_checkpoint
from czsl_models.training.update import Updater

CHANCE_EPOCHS = 3  # a model that is still at chance after these, or a fifth of all if that is more, is reported
CHANCE_MARGIN = 1.5


class Reporter:
    """Receives the training's progress, on every worker. This base class ignores it."""

    def step(self, done: int, total: int) -> None:
        pass

    def epoch(self, epoch: Epoch) -> bool:
        """Whether to go on. Every worker must give the same answer."""
        return True


def train(
    model: Model[Any],
    train_split: Split,
    val: Split,
    folder: Path,
    reporter: Reporter,
    start: Checkpoint | None = None,
    metric: SelectionMetric = DEFAULT_METRIC,
    names: Primitives | None = None,
) -> list[Epoch]:
    """Train a new model, from its first step or from a checkpoint, and return the epochs that this call trained.

    Args:
        model: A model that has just been built.
        train_split: The pictures to learn from.
        val: The pictures that are scored after each epoch.
        folder: Gets the checkpoints, and the model of the epoch with the highest `metric`, the first on a tie.
        reporter: Is told of each step and epoch, and may stop the training.
        start: A checkpoint to resume from. Its latest epoch is reported again.
        metric: Selects the best epoch.
        names: Replace the model's own name features in the feasibility filter.
    """
    epochs = model.settings.epochs
    started = time.monotonic()  # the first epoch's time includes the preparing
    reset_peak(model.device)
    model.prepare(train_split)
    batches = Batches(model, train_split) if model.objectives() else None  # a model such as gda takes no step
    updater = Updater(model, epochs * steps_per_epoch(len(train_split), model.settings))

    earlier: list[Epoch] = []
    first_epoch = 1
    if start:
        model.load_state_dict(start.weights)
        updater.restore(start.optimizers)
        earlier = start.history
        first_epoch = start.epochs + 1
        if not reporter.epoch(earlier[-1]):
            return []

    trained: list[Epoch] = []
    for number in range(first_epoch, epochs + 1):
        losses = _train_epoch(batches, updater, number, reporter) if batches else {}

        model = updater.for_evaluation()
        distributed.copy_from_first(model.buffers())  # so that every worker validates the model that is saved
        closed, score = _validate(model, val, metric, names, updater.dtype)
        seconds = time.monotonic() - started
        peak = peak_gb(model.device)
        trained.append(Epoch(number=number, losses=losses, val=closed, score=score, seconds=seconds, peak_gb=peak))

        if distributed.rank() == 0:
            _save(model, updater, best_and_latest(earlier + trained), folder)
        if batches:
            _warn_if_at_chance(model, earlier + trained)
        if not reporter.epoch(trained[-1]):
            break
        started = time.monotonic()
    return trained


def train_without_validation(model: Model[Any], pictures: Split) -> Model[Any]:
    """Train a new model for all its epochs. Returns it in evaluation mode, with any memory fallback's settings."""
    model.prepare(pictures)
    if not model.objectives():
        return model
    steps = model.settings.epochs * steps_per_epoch(len(pictures), model.settings)
    batches = Batches(model, pictures)
    updater = Updater(model, steps)
    with progress("Training", steps) as advance:
        updates = (passes for epoch in range(model.settings.epochs) for _, passes in batches.updates(epoch + 1))
        model.train()
        for step, passes in enumerate(within_budget(updates, steps)):
            updater.step(step, passes)
            advance(1)
    updater.check_finite()
    return updater.for_evaluation()


def validate(model: Model[Any], val: Split) -> Metrics:
    """The model's metrics on validation, in the closed world."""
    return _validate(model, val, DEFAULT_METRIC, None, torch.float32)[0]


def _validate(
    model: Model[Any], val: Split, metric: SelectionMetric, names: Primitives | None, dtype: torch.dtype
) -> tuple[Metrics, float]:
    """The closed world's metrics, and the value of the selection metric."""
    validator = Validator(model, val, names, dtype=dtype)
    closed = validator.score("closed").metrics["closed"]
    selecting = closed if metric.world == "closed" else validator.score(metric.world).metrics[metric.world]
    return closed, metric.of(selecting)


def _train_epoch(batches: Batches, updater: Updater, number: int, reporter: Reporter) -> dict[str, float]:
    """Train for one epoch, and return each loss as a mean over the pictures."""
    updater.model.train()
    settings = updater.model.settings
    steps = steps_per_epoch(batches.pictures, settings)
    sums: dict[str, Tensor] = {}
    pictures = 0
    first_step = (number - 1) * steps
    for step, (size, passes) in enumerate(batches.updates(number), first_step):
        pictures += size
        for name, loss in updater.step(step, passes).items():
            sums[name] = sums.get(name, 0) + loss * size
        reporter.step(step + 1, settings.epochs * steps)
    updater.check_finite()
    means = {name: distributed.total(value).item() / pictures for name, value in sums.items()}
    left_out = [name for name, mean in means.items() if not math.isfinite(mean)]
    if left_out:
        logging.getLogger(__name__).warning(f"epoch {number} does not record {', '.join(left_out)}: it is not finite")
    return {name: mean for name, mean in means.items() if name not in left_out}


def _save(model: Model[Any], updater: Updater, history: list[Epoch], folder: Path) -> None:
    """Save the model if its latest epoch is the best, and a checkpoint if more epochs will follow.

    The model goes first, so that no checkpoint names a best epoch that was not saved.
    """
    best, latest = history[0], history[-1]
    if latest is best:
        save_model(SavedModel(model, bias={"closed": latest.val.bias}), folder)
    if latest.number < model.settings.epochs:
        save_checkpoint(Checkpoint(model.state_dict(), updater.state(), history), folder)


def _warn_if_at_chance(model: Model[Any], history: list[Epoch]) -> None:
    """Warn once, early in the training, if no epoch so far has done much better than chance."""
    epochs = model.settings.epochs
    number = history[-1].number
    if number != min(max(CHANCE_EPOCHS, epochs // 5), epochs):
        return
    best = max(epoch.val.seen for epoch in history)
    chance = 100 / len(model.vocabulary.seen)
    if best <= CHANCE_MARGIN * chance:
        logging.getLogger(__name__).warning(
            f"after epoch {number}, seen accuracy on validation is {best:.1f}%, and chance is {chance:.1f}%. "
            "Check that the labels match the pictures, and try another --train.learning-rate."
        )
