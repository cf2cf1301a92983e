"""A split's figures with their intervals.

The intervals need every figure with each pair's pictures left out in turn. The flip points give all of those at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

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
from czsl_models.data.dataset import Pair, SplitName, World
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.metrics import (
    CURVE_POINTS,
    PRIMITIVE_KEYS,
    accuracy_at,
    compute_metrics,
    concordant_counts,
    harmonic_mean,
    hit_counts,
    primitive_accuracies,
    sample_points,
)
from czsl_models.evaluation.ranking import LARGE_BIAS, Flips
from czsl_models.saved.model import SavedModel

NO_INTERVAL = ("bias", "topk")

FEWEST_PAIRS = 2  # among the seen pairs, and among the unseen, unless there are none


@dataclass(frozen=True)
class WorldFigures:
    """A split's figures in one world. If its pictures are all seen or all unseen, there are only accuracies."""

    metrics: dict[str, float]
    at_saved_bias: Accuracy | None
    jackknife: Jackknife

    @classmethod
    def of(cls, flips: Flips, topk: int = 1, saved_bias: float | None = None) -> Self:
        """With a `saved_bias`, the accuracies at that bias are measured too."""
        metrics = dict(compute_metrics(flips, topk)) if flips.has_both_kinds else primitive_accuracies(flips)
        if saved_bias is None:
            return cls(metrics, None, jackknife(flips, dict(metrics), None))
        accuracy = accuracy_at(flips, saved_bias)
        at_bias = accuracy.model_dump(exclude={"interval"}, exclude_none=True)
        resampled = jackknife(flips, metrics | {SAVED + key: value for key, value in at_bias.items()}, saved_bias)
        return cls(metrics, accuracy.model_copy(update={"interval": _intervals(resampled, at_bias, SAVED)}), resampled)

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
        measured = {world: WorldFigures.of(flips[world], saved_bias=biases.get(world)) for world in flips}
        return cls(
            {world: measurement.evaluation(split, world, scale) for world, measurement in measured.items()},
            {world: measurement.jackknife for world, measurement in measured.items()},
            Predictions.of(flips[saved.default_world], saved.bias[saved.default_world]),
        )


def _intervals(resampled: Jackknife, figures: Mapping[str, float], prefix: str = "") -> dict[str, Interval | None]:
    return {key: Estimate.of(resampled, prefix + key).interval() for key in figures if key not in NO_INTERVAL}


def jackknife(flips: Flips, figures: dict[str, float], saved_bias: float | None) -> Jackknife:
    """Recompute the split's `figures` without each pair in turn. `hm_exact` is skipped, since it is too slow."""
    pairs = _Pairs(flips.label, flips.seen)
    without: dict[str, np.ndarray] = {}
    if not any(0 < count < FEWEST_PAIRS for count in (pairs.seen.sum(), (~pairs.seen).sum())):
        without = _primitive_accuracies(flips, pairs)
        if saved_bias is not None:
            without |= _accuracies_at(saved_bias, flips, pairs)
        if flips.has_both_kinds:
            without |= _curve_figures(flips, pairs)
    return pairs.record(figures, without)


class _Pairs:
    """The pictures, grouped by their label."""

    def __init__(self, labels: np.ndarray, seen: np.ndarray) -> None:
        states, objects = labels.T
        codes = states * (objects.max() + 1) + objects  # one number for each pair
        _, first, self.of_picture, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
        self.labels = labels[first]
        self.seen = seen[first]
        self._order = np.argsort(self.of_picture)
        self._starts = sizes.cumsum() - sizes

    def record(self, figures: dict[str, float], without: dict[str, np.ndarray]) -> Jackknife:
        return Jackknife.model_construct(  # unchecked, for speed
            pictures=len(self.of_picture),
            pairs=list(map(tuple, self.labels.tolist())),
            seen=self.seen.tolist(),
            figures=figures,
            without={key: values.tolist() for key, values in without.items()},
        )

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum over each pair's pictures, from [pictures, ...] to [pairs, ...]."""
        return np.add.reduceat(values[self._order], self._starts, dtype=float)

    def sum_without(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum over all other pairs' pictures."""
        rest: np.ndarray = values.sum(0) - self.sum(values)
        return rest

    def percent_without(self, hits: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        among = np.ones_like(hits) if among is None else among
        percent: np.ndarray = 100 * self.sum_without(hits & among) / self.sum_without(among)
        return percent

    def rank_within(self, pictures: np.ndarray) -> np.ndarray:
        """For each of these pictures, how many before it in the list have the same label."""
        order = np.argsort(self.of_picture[pictures], kind="stable")
        owners = self.of_picture[pictures[order]]
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(owners, owners)
        return ranks


def _primitive_accuracies(flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    shares = pairs.percent_without(np.hstack([flips.right, flips.right_unseen]))
    return dict(zip(PRIMITIVE_KEYS, shares.T, strict=True))


def _accuracies_at(bias: float, flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    kinds = {"accuracy": np.ones_like(flips.seen), "seen": flips.seen, "unseen": ~flips.seen}
    accuracies = {key: pairs.percent_without(flips.hits(bias), among) for key, among in kinds.items() if among.any()}
    if flips.has_both_kinds:
        accuracies["hm"] = harmonic_mean(accuracies["seen"], accuracies["unseen"])
    return {SAVED + key: values for key, values in accuracies.items()}


def _curve_figures(flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    seen_count, unseen_count = pairs.sum_without(flips.seen), pairs.sum_without(~flips.seen)
    biases = _sampled_biases(flips, pairs)  # [pairs, biases]
    picture_biases = biases[pairs.of_picture]  # [pictures, biases]
    point = flips.point[:, None]
    left_out_hits = pairs.sum(np.where(flips.seen[:, None], picture_biases < point, picture_biases > point))
    seen_hits, unseen_hits = hit_counts(flips, biases)
    seen = 100 * (seen_hits - left_out_hits * pairs.seen[:, None]) / seen_count[:, None]
    unseen = 100 * (unseen_hits - left_out_hits * ~pairs.seen[:, None]) / unseen_count[:, None]
    concordant = concordant_counts(flips)  # each comparison is counted for both of its pictures
    return {
        "auc": np.trapezoid(seen, unseen) / 100,
        "hm": harmonic_mean(seen, unseen).max(1),
        "seen": seen.max(1),
        "unseen": unseen.max(1),
        "auc_exact": 100 * (concordant.sum() / 2 - pairs.sum(concordant)) / (seen_count * unseen_count),
    }


def _sampled_biases(flips: Flips, pairs: _Pairs) -> np.ndarray:
    """The sampled biases without each pair in turn: [pairs, biases]. Short rows are padded with the large bias."""
    pictures, points = sample_points(flips)
    # For each picture, how many points of other pairs come before its own; infinite if it has none.
    others_before = np.full(len(flips.seen), np.inf)
    others_before[pictures] = np.arange(len(pictures)) - pairs.rank_within(pictures)
    left = pairs.sum_without(np.isfinite(others_before)).astype(int)
    steps = np.maximum(left // CURVE_POINTS, 1)
    most_samples = int(np.ceil(left / steps).max())
    wanted = steps[:, None] * np.arange(most_samples + 1)  # positions among the points that are left
    skipped = pairs.sum(others_before[:, None] <= wanted[pairs.of_picture]).astype(int)
    biases: np.ndarray = np.append(points, LARGE_BIAS)[np.minimum(wanted + skipped, len(points))]
    return biases
