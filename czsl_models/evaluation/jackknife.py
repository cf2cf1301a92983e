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
    most_samples = (-(-left // steps)).max()  # the division is rounded up
    wanted = steps[:, None] * np.arange(most_samples + 1)  # positions among the points that are left
    skipped = pairs.sum(others_before[:, None] <= wanted[pairs.of_picture]).astype(int)
    biases: np.ndarray = np.append(points, LARGE_BIAS)[np.minimum(wanted + skipped, len(points))]
    return biases
