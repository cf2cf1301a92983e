"""The seen-unseen curve and its figures, all in percent."""

import logging

import numpy as np

from czsl_models.core.results import Accuracy, Metrics
from czsl_models.errors import InputError
from czsl_models.evaluation.flips import LARGE_BIAS, Flips

CURVE_POINTS = 20
BIAS_EPSILON = 1e-4


def compute_metrics(flips: Flips, topk: int) -> Metrics:
    seen_points, unseen_points = _sorted_points(flips)
    biases = _sampled_biases(flips)
    seen, unseen = _curve(seen_points, unseen_points, biases)
    means = _harmonic_mean(seen, unseen)
    # The mean can only peak just after an unseen picture turns into a hit.
    exact_means = _harmonic_mean(*_curve(seen_points, unseen_points, np.nextafter(unseen_points, np.inf)))
    state_acc, object_acc = 100 * flips.right.mean(0)
    state_acc_unseen_bias, object_acc_unseen_bias = 100 * flips.right_unseen.mean(0)
    return Metrics(
        auc=sampled_auc(flips),
        hm=float(means.max()),
        seen=float(seen.max()),
        unseen=float(unseen.max()),
        auc_exact=_exact_area(seen_points, unseen_points),
        hm_exact=float(exact_means.max()),
        state_acc=float(state_acc),
        object_acc=float(object_acc),
        state_acc_unseen_bias=float(state_acc_unseen_bias),
        object_acc_unseen_bias=float(object_acc_unseen_bias),
        bias=float(biases[means.argmax()]),
        topk=topk,
    )


def warn_if_one_point(metrics: Metrics) -> None:
    if not metrics.unseen:
        logging.getLogger(__name__).warning(
            "no unseen picture is a hit at any bias, so the curve is one point and its area is 0"
        )


def sampled_auc(flips: Flips) -> float:
    """The area over a sample of biases, as published evaluators compute it."""
    return float(np.trapezoid(*_curve(*_sorted_points(flips), _sampled_biases(flips))) / 100)


def accuracy_at(flips: Flips, bias: float) -> Accuracy:
    seen, unseen = _curve(*_sorted_points(flips), np.array([bias]))
    mean = _harmonic_mean(seen, unseen)
    accuracy = float(100 * flips.hits(bias).mean())
    return Accuracy(bias=bias, accuracy=accuracy, seen=seen.item(), unseen=unseen.item(), hm=mean.item())


def trace_curve(flips: Flips, points: int) -> dict[str, list[float]]:
    """About so many points of the exact curve, by rising bias."""
    finite = np.unique(flips.point[np.isfinite(flips.point)])
    biases = np.nextafter(finite[:: max(len(finite) // points, 1)], np.inf)
    largest = np.finfo(float).max
    seen, unseen = _curve(*_sorted_points(flips), np.array([-largest, *biases, largest]))
    return {"seen": seen.tolist(), "unseen": unseen.tolist()}


def _sorted_points(flips: Flips) -> tuple[np.ndarray, np.ndarray]:
    if flips.seen.all() or not flips.seen.any():
        missing = "unseen" if flips.seen.any() else "seen"
        raise InputError(f"no picture has a label that is {missing}, and the metrics need pictures of both kinds")
    return np.sort(flips.point[flips.seen]), np.sort(flips.point[~flips.seen])


def _sampled_biases(flips: Flips) -> np.ndarray:
    """About twenty biases, each just short of making an unseen picture a hit, and then the large one."""
    gaps = np.sort(flips.gap[~flips.seen & flips.hits(LARGE_BIAS)]) - BIAS_EPSILON
    step = max(len(gaps) // CURVE_POINTS, 1)
    return np.append(np.nan_to_num(gaps[::step], neginf=-LARGE_BIAS), LARGE_BIAS)


def _curve(seen_points: np.ndarray, unseen_points: np.ndarray, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seen and unseen accuracy at each bias."""
    seen_hits = len(seen_points) - np.searchsorted(seen_points, biases, side="right")
    unseen_hits = np.searchsorted(unseen_points, biases, side="left")
    return 100 * seen_hits / len(seen_points), 100 * unseen_hits / len(unseen_points)


def _exact_area(seen_points: np.ndarray, unseen_points: np.ndarray) -> float:
    """The share of (seen picture, unseen picture) combinations that are both hits at some bias. A tie is half."""
    seen_ever, unseen_ever = seen_points[seen_points > -np.inf], unseen_points[unseen_points < np.inf]
    below = np.searchsorted(unseen_ever, seen_ever, side="left") + np.searchsorted(unseen_ever, seen_ever, side="right")
    return float(100 * below.sum() / 2 / (len(seen_points) * len(unseen_points)))


def _harmonic_mean(seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    mean: np.ndarray = 2 * seen * unseen / np.maximum(seen + unseen, np.finfo(float).tiny)
    return mean
