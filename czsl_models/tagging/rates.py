"""Accuracies of held-out pictures, with intervals that allow for their groups, and thresholds for a precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from czsl_models.core.results import Difference
from czsl_models.core.tagging_results import CrossValidation, Rate, Threshold
from czsl_models.evaluation.intervals import LEVEL

MOST_THRESHOLDS = 100


@dataclass(frozen=True)
class Hits:
    """Whether each picture was answered rightly. One with no weight does not count."""

    right: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def among(self, chosen: np.ndarray) -> Self:
        return replace(self, weights=self.weights * chosen)

    @property
    def mean(self) -> float:
        return float(np.average(self.right, weights=self.weights))

    def rate(self) -> Rate | None:
        if not self.weights.any():
            return None
        low, high = self.bounds((1 - LEVEL) / 2, self.correlation)
        return Rate(value=100 * self.mean, interval=(low, high), pictures=int(np.count_nonzero(self.weights)))

    def bounds(self, tail: float, correlation: float) -> tuple[float, float]:
        """Clopper and Pearson's, in percent, for the effective number of pictures (Korn and Graubard, 1998)."""
        of_groups = self.by_group(self.weights)
        count = self.weights.sum() ** 2 / (
            (1 - correlation) * _squares(self.weights) + correlation * _squares(of_groups)
        )
        count *= (ndtri(tail) / stdtrit(max(np.count_nonzero(of_groups) - 1, 1), tail)) ** 2
        right, wrong = count * self.mean, count * (1 - self.mean)
        low = betaincinv(right, wrong + 1, tail) if right > 0 else 0
        high = betaincinv(right + 1, wrong, 1 - tail) if wrong > 0 else 1
        return 100 * float(low), 100 * float(high)

    @cached_property
    def correlation(self) -> float:
        """Of two pictures of one group. Where there are few errors to tell by, it is taken to be high."""
        errors, of_groups = self.weights * (self.right - self.mean), self.by_group(self.weights)
        neighbours = _squares(of_groups) - _squares(self.weights)
        if neighbours <= 1e-9 * _squares(self.weights):
            return 0.0
        assumed = neighbours / np.count_nonzero(of_groups) / 4  # as if one more group had been all right or all wrong
        covariance = _squares(self.by_group(errors)) - _squares(errors)
        return float(np.clip((covariance + assumed) / (self.mean * (1 - self.mean) * neighbours + assumed), 0, 1))

    def by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)


def thresholds(hits: Hits, probabilities: np.ndarray, is_familiar: np.ndarray) -> list[Threshold]:
    """Rising thresholds, each with a better lower bound on its precision than every lower one."""
    found: list[Threshold] = []
    if len(counted := probabilities[is_familiar & (hits.weights > 0)]):
        for cut in np.unique(np.quantile(counted, np.arange(MOST_THRESHOLDS) / MOST_THRESHOLDS, method="lower")):
            accepted = hits.among(is_familiar & (probabilities >= cut))
            bound, _ = accepted.bounds(1 - LEVEL, hits.correlation)
            if not found or bound > found[-1].bound:
                coverage = 100 * accepted.weights.sum() / hits.weights.sum()
                found.append(Threshold(probability=cut, bound=bound, precision=100 * accepted.mean, coverage=coverage))
    return found


def accuracy_to_compare(validation: CrossValidation) -> float:
    return 100 * sum(validation.hits) / sum(validation.weights)


def lead(first: CrossValidation, second: CrossValidation) -> Difference:
    """How far one model's accuracy is ahead of another's on the same folds, paired by group."""
    gaps, weights = np.subtract(first.hits, second.hits), np.array(first.weights)
    mean, groups = gaps.sum() / weights.sum(), max(int(np.count_nonzero(weights)), 2)
    error = np.sqrt(groups / (groups - 1) * _squares(gaps - mean * weights)) / weights.sum()
    margin = stdtrit(groups - 1, (1 + LEVEL) / 2) * error
    return Difference(mean=100 * mean, interval=(100 * (mean - margin), 100 * (mean + margin)))


def _squares(values: np.ndarray) -> float:
    return float(values @ values)
