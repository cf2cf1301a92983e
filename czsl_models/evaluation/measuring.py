"""A split's figures with their intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from czsl_models.core.results import (
    SAVED,
    Accuracy,
    Bin,
    Counts,
    Evaluation,
    Interval,
    Jackknife,
    Results,
    Scale,
)
from czsl_models.core.saving import SavedModel
from czsl_models.data.dataset import Pair, SplitName, World
from czsl_models.evaluation.flips import Flips
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.jackknife import jackknife
from czsl_models.evaluation.metrics import accuracy_at, compute_metrics, primitive_accuracies

NO_INTERVAL = ("bias", "topk")


@dataclass(frozen=True)
class Measurement:
    """A split's figures in one world. If its pictures are all seen or all unseen, there are only accuracies."""

    metrics: dict[str, float]
    at_saved_bias: Accuracy | None
    jackknife: Jackknife

    @classmethod
    def of(cls, flips: Flips, topk: int = 1, saved_bias: float | None = None) -> Self:
        metrics = dict(compute_metrics(flips, topk)) if flips.has_both_kinds else primitive_accuracies(flips)
        accuracy = None if saved_bias is None else accuracy_at(flips, saved_bias)
        saved = accuracy.model_dump(exclude={"interval"}, exclude_none=True) if accuracy else {}
        figures = metrics | {SAVED + key: value for key, value in saved.items()}
        resampled = jackknife(flips, figures, saved_bias)
        if accuracy:
            accuracy = accuracy.model_copy(update={"interval": _intervals(resampled, saved, SAVED)})
        return cls(metrics, accuracy, resampled)

    def fields(self) -> dict[str, Any]:
        """The values for the fields of `MeasuredMetrics`."""
        seen = sum(self.jackknife.seen)
        unseen = len(self.jackknife.pairs) - seen
        counts = Counts(pictures=self.jackknife.pictures, seen_pairs=seen, unseen_pairs=unseen)
        return {**self.metrics, "interval": _intervals(self.jackknife, self.metrics), **dict(counts)}

    def evaluation(self, split: SplitName, world: World, scale: Scale = "log") -> Evaluation:
        about = {"split": split, "world": world, "scale": scale, "at_saved_bias": self.at_saved_bias}
        return Evaluation.model_validate(self.fields() | about)


@dataclass(frozen=True)
class Predictions:
    """Each picture's predicted pair, and whether it is right."""

    pairs: list[Pair]
    right: list[bool]

    @classmethod
    def of(cls, flips: Flips, bias: float) -> Self:
        return cls(list(map(tuple, flips.predicted(bias).tolist())), flips.hits(bias).tolist())


@dataclass(frozen=True)
class ScoredSplit:
    """All that is kept of a model's scores on a split."""

    results: Results
    jackknives: dict[World, Jackknife]
    predictions: Predictions  # in the model's default world
    reliability: dict[str, list[Bin]] = field(default_factory=dict)

    @classmethod
    def of(cls, split: SplitName, flips: Mapping[World, Flips], saved: SavedModel, scale: Scale = "log") -> Self:
        """Measure each world. The saved biases apply only on the log scale."""
        biases = saved.bias if scale == "log" else {}
        measured = {world: Measurement.of(flips[world], saved_bias=biases.get(world)) for world in flips}
        return cls(
            {world: measurement.evaluation(split, world, scale) for world, measurement in measured.items()},
            {world: measurement.jackknife for world, measurement in measured.items()},
            Predictions.of(flips[saved.default_world], saved.bias[saved.default_world]),
        )


def _intervals(resampled: Jackknife, figures: Mapping[str, float], prefix: str = "") -> dict[str, Interval | None]:
    return {key: Estimate.of(resampled, prefix + key).interval() for key in figures if key not in NO_INTERVAL}
