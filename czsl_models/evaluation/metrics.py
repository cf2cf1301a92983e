"""The seen-unseen curve and its figures, all in percent."""

import logging
from typing import Any

import numpy as np

from czsl_models.core.results import Accuracy, Metrics
from czsl_models.errors import InputError
from czsl_models.evaluation.ranking import LARGE_BIAS, Flips

CURVE_POINTS = 20
BIAS_EPSILON = 1e-4
PRIMITIVE_KEYS = ("state_acc", "object_acc", "state_acc_unseen_bias", "object_acc_unseen_bias")


def compute_metrics(flips: Flips, topk: int) -> Metrics:
    biases = _sampled_biases(flips)
    seen, unseen = _curve(flips, biases)
    means = harmonic_mean(seen, unseen)
    # The mean can only peak just after an unseen picture turns into a hit.
    exact_means = harmonic_mean(*_curve(flips, np.nextafter(flips.point[~flips.seen], np.inf)))
    return Metrics(
        auc=_area(seen, unseen),
        hm=float(means.max()),
        seen=float(seen.max()),
        unseen=float(unseen.max()),
        auc_exact=float(100 * concordant_counts(flips)[flips.seen].sum() / (flips.seen.sum() * (~flips.seen).sum())),
        hm_exact=float(exact_means.max()),
        **primitive_accuracies(flips),
        bias=float(biases[means.argmax()]),
        topk=topk,
    )


def primitive_accuracies(flips: Flips) -> dict[str, Any]:
    shares = 100 * np.hstack([flips.right, flips.right_unseen]).mean(0)
    return dict(zip(PRIMITIVE_KEYS, shares.tolist(), strict=True))


def warn_if_one_point(metrics: Metrics) -> None:
    if not metrics.unseen:
        logging.getLogger(__name__).warning(
            "no unseen picture is a hit at any bias, so the curve is one point and its area is 0"
        )


def sampled_auc(flips: Flips) -> float:
    """The area over a sample of biases, as published evaluators compute it."""
    return _area(*_curve(flips, _sampled_biases(flips)))


def accuracy_at(flips: Flips, bias: float) -> Accuracy:
    hits = flips.hits(bias)
    seen, unseen = (100 * hits[kind].mean() if kind.any() else None for kind in (flips.seen, ~flips.seen))
    mean = None if seen is None or unseen is None else float(harmonic_mean(seen, unseen))
    return Accuracy(bias=bias, accuracy=float(100 * hits.mean()), seen=seen, unseen=unseen, hm=mean)


def trace_curve(flips: Flips, points: int) -> dict[str, list[float]]:
    """About `points` points of the exact curve, in order of rising bias."""
    finite = np.unique(flips.point[np.isfinite(flips.point)])
    biases = np.nextafter(finite[:: max(len(finite) // points, 1)], np.inf)
    largest = np.finfo(float).max
    seen, unseen = _curve(flips, np.array([-largest, *biases, largest]))
    return {"seen": seen.tolist(), "unseen": unseen.tolist()}


def check_both_kinds(flips: Flips) -> None:
    if not flips.has_both_kinds:
        missing = "unseen" if flips.seen.any() else "seen"
        raise InputError(f"no picture has a label that is {missing}, and the metrics need pictures of both kinds")


def sample_points(flips: Flips) -> tuple[np.ndarray, np.ndarray]:
    """The unseen pictures that can be hits, and for each a bias just too low for that, in rising order."""
    pictures = np.flatnonzero(~flips.seen & flips.hits(LARGE_BIAS))
    pictures = pictures[np.argsort(flips.gap[pictures])]
    return pictures, np.nan_to_num(flips.gap[pictures] - BIAS_EPSILON, neginf=-LARGE_BIAS)


def hit_counts(flips: Flips, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many seen and how many unseen pictures are hits at each bias."""
    seen, unseen = np.sort(flips.point[flips.seen]), np.sort(flips.point[~flips.seen])
    return len(seen) - np.searchsorted(seen, biases, side="right"), np.searchsorted(unseen, biases, side="left")


def _sampled_biases(flips: Flips) -> np.ndarray:
    """About twenty of the sample points, and then the large bias."""
    _, points = sample_points(flips)
    return np.append(points[:: max(len(points) // CURVE_POINTS, 1)], LARGE_BIAS)


def _curve(flips: Flips, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seen and unseen accuracy at each bias."""
    check_both_kinds(flips)
    seen_hits, unseen_hits = hit_counts(flips, biases)
    return 100 * seen_hits / flips.seen.sum(), 100 * unseen_hits / (~flips.seen).sum()


def _area(seen: np.ndarray, unseen: np.ndarray) -> float:
    return float(np.trapezoid(seen, unseen) / 100)


def concordant_counts(flips: Flips) -> np.ndarray:
    """For each picture, how many of the other kind can be hits at the same bias as it. A tie counts half."""
    margins = np.where(flips.seen, flips.point, -flips.point)  # two are hits together if these add up to more than 0
    concordant = np.zeros(len(margins))
    can_hit = margins > -np.inf
    for kind in (flips.seen, ~flips.seen):
        pictures = kind & can_hit
        others = np.sort(-margins[~kind & can_hit])
        without_ties = np.searchsorted(others, margins[pictures], "left")
        with_ties = np.searchsorted(others, margins[pictures], "right")
        concordant[pictures] = (without_ties + with_ties) / 2
    return concordant


def harmonic_mean(seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    mean: np.ndarray = 2 * seen * unseen / np.maximum(seen + unseen, np.finfo(float).tiny)
    return mean
