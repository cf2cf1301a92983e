"""Every figure with each pair's pictures left out in turn, all at once from the flip points."""

import numpy as np

from czsl_models.core.results import SAVED, Jackknife
from czsl_models.evaluation.flips import LARGE_BIAS, Flips
from czsl_models.evaluation.metrics import (
    CURVE_POINTS,
    PRIMITIVE_KEYS,
    concordant_counts,
    harmonic_mean,
    hit_counts,
    sample_points,
)

FEWEST_PAIRS = 2  # among the seen pairs, and among the unseen, unless there are none


def jackknife(flips: Flips, figures: dict[str, float], saved_bias: float | None) -> Jackknife:
    """Recompute the split's `figures` without each pair in turn. `hm_exact` is skipped, since it is too slow."""
    pairs = _Pairs(flips.label, flips.seen)
    without: dict[str, np.ndarray] = {}
    if not any(0 < count < FEWEST_PAIRS for count in (pairs.seen.sum(), (~pairs.seen).sum())):
        without = _primitive_accuracies(flips, pairs)
        without |= {} if saved_bias is None else _accuracies_at(saved_bias, flips, pairs)
        without |= _curve_figures(flips, pairs) if flips.has_both_kinds else {}
    return pairs.record(figures, without)


class _Pairs:
    """The pictures, grouped by their label."""

    def __init__(self, labels: np.ndarray, seen: np.ndarray) -> None:
        states, objects = labels.T
        _, first, self.of_picture, sizes = np.unique(
            states * (objects.max() + 1) + objects, return_index=True, return_inverse=True, return_counts=True
        )
        self.labels, self.seen = labels[first], seen[first]
        self._order, self._starts = np.argsort(self.of_picture), sizes.cumsum() - sizes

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
        rest: np.ndarray = values.sum(0) - self.sum(values)
        return rest

    def percent_without(self, hits: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        among = np.ones_like(hits) if among is None else among
        percent: np.ndarray = 100 * self.sum_without(hits & among) / self.sum_without(among)
        return percent

    def rank_within(self, pictures: np.ndarray) -> np.ndarray:
        """For each of these pictures, how many before it in the list have the same label."""
        order = np.argsort(self.of_picture[pictures], kind="stable")
        owners, ranks = self.of_picture[pictures[order]], np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(owners, owners)
        return ranks


def _primitive_accuracies(flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    shares = pairs.percent_without(np.hstack([flips.right, flips.right_unseen]))
    return dict(zip(PRIMITIVE_KEYS, shares.T, strict=True))


def _accuracies_at(bias: float, flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    kinds = {"accuracy": np.ones_like(flips.seen), "seen": flips.seen, "unseen": ~flips.seen}
    found = {key: pairs.percent_without(flips.hits(bias), among) for key, among in kinds.items() if among.any()}
    if flips.has_both_kinds:
        found["hm"] = harmonic_mean(found["seen"], found["unseen"])
    return {SAVED + key: values for key, values in found.items()}


def _curve_figures(flips: Flips, pairs: _Pairs) -> dict[str, np.ndarray]:
    seen_count, unseen_count = pairs.sum_without(flips.seen), pairs.sum_without(~flips.seen)
    biases = _sampled_biases(flips, pairs)  # [pairs, biases]
    own, point = biases[pairs.of_picture], flips.point[:, None]
    own_hits = pairs.sum(np.where(flips.seen[:, None], own < point, own > point))
    seen_hits, unseen_hits = hit_counts(flips, biases)
    seen = 100 * (seen_hits - own_hits * pairs.seen[:, None]) / seen_count[:, None]
    unseen = 100 * (unseen_hits - own_hits * ~pairs.seen[:, None]) / unseen_count[:, None]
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
    wanted = steps[:, None] * np.arange((-(-left // steps)).max() + 1)  # positions among the points that are left
    skipped = pairs.sum(others_before[:, None] <= wanted[pairs.of_picture]).astype(int)
    biases: np.ndarray = np.append(points, LARGE_BIAS)[np.minimum(wanted + skipped, len(points))]
    return biases
