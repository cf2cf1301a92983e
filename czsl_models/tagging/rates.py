"""Accuracies of held-out pictures, with intervals that allow for their groups, and thresholds for a precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betainc, betaincinv, ndtri, stdtrit

from czsl_models.core.results import Difference
from czsl_models.evaluation.intervals import LEVEL
from czsl_models.saved.tagging_results import Rate, Threshold

CUTS = 100  # the thresholds that are tried: the n-th accepts the n% of answers that are most probable
STARTS = (6, 12, 25, 50, 100)  # the cuts at which a sequence of tests may start
RISK_OF_START = (1 - LEVEL) / len(STARTS)
GOALS = np.append(np.arange(1, 1000) / 10, [99.95, 99.99])  # the precisions that are tested, in percent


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
        """The interval is Clopper and Pearson's, for the effective number of pictures."""
        if not self.weights.any():
            return None
        tail = (1 - LEVEL) / 2
        count = self.effective_count(tail, self.correlation)
        right, wrong = count * self.mean, count * (1 - self.mean)
        low = betaincinv(right, wrong + 1, tail) if right > 0 else 0
        high = betaincinv(right + 1, wrong, 1 - tail) if wrong > 0 else 1
        return Rate(
            value=100 * self.mean,
            interval=(100 * float(low), 100 * float(high)),
            pictures=int(np.count_nonzero(self.weights)),
        )

    def rate_beside(self, commonest: str, commonest_is_right: np.ndarray) -> Rate | None:
        """The rate, with that of always giving the commonest answer to the same pictures."""
        rate = self.rate()
        if not rate:
            return None
        comparison = {
            "commonest": 100 * replace(self, right=commonest_is_right).mean,
            "commonest_answer": commonest,
            "beats_commonest": self.lead_over(commonest_is_right).is_clear,
        }
        return rate.model_copy(update=comparison)

    def lead_over(self, other_is_right: np.ndarray) -> Difference:
        """How far these answers are ahead of others for the same pictures. The interval is paired by group.

        It allows for one more win on each side (Bonett and Price, 2012), so that a few wins to none are not clear.
        """
        gaps = self.by_group(self.weights * (self.right.astype(float) - other_is_right))
        weights = self.by_group(self.weights)
        mean = gaps.sum() / weights.sum()
        groups = max(int(np.count_nonzero(weights)), 2)
        one_picture = weights.sum() / np.count_nonzero(self.weights)
        squares = _squares(gaps - mean * weights) + 2 * one_picture**2
        error = np.sqrt(groups / (groups - 1) * squares) / weights.sum()
        margin = stdtrit(groups - 1, (1 + LEVEL) / 2) * error
        return Difference(mean=100 * mean, interval=(100 * (mean - margin), 100 * (mean + margin)))

    def effective_count(self, tail: float, correlation: float) -> float:
        """How many independent pictures would tell as much as these (Korn and Graubard, 1998)."""
        of_groups = self.by_group(self.weights)
        squares = (1 - correlation) * _squares(self.weights) + correlation * _squares(of_groups)
        degrees_of_freedom = max(np.count_nonzero(of_groups) - 1, 1)
        return float(self.weights.sum() ** 2 / squares * (ndtri(tail) / stdtrit(degrees_of_freedom, tail)) ** 2)

    @cached_property
    def correlation(self) -> float:
        """Of two pictures of one group. Where there are few errors to tell by, it is taken to be high."""
        errors = self.weights * (self.right - self.mean)
        of_groups = self.by_group(self.weights)
        neighbours = _squares(of_groups) - _squares(self.weights)
        if neighbours <= 1e-9 * _squares(self.weights):
            return 0.0
        assumed = neighbours / np.count_nonzero(of_groups) / 4  # as if one more group had been all right or all wrong
        covariance = _squares(self.by_group(errors)) - _squares(errors)
        return float(np.clip((covariance + assumed) / (self.mean * (1 - self.mean) * neighbours + assumed), 0, 1))

    def by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)


def thresholds(hits: Hits, probabilities: np.ndarray, is_familiar: np.ndarray) -> list[Threshold]:
    """Rising thresholds, each shown to reach a higher precision than every lower one."""
    confidences = probabilities[is_familiar & (hits.weights > 0)]
    if not len(confidences):
        return []
    cuts = np.quantile(confidences, np.arange(CUTS)[::-1] / CUTS, method="lower")
    accepted = [hits.among(is_familiar & (probabilities >= cut)) for cut in cuts]
    bounds = _reached_precisions(accepted, hits.correlation)
    rising: list[Threshold] = []
    for cut, answers, bound in zip(cuts[::-1], accepted[::-1], bounds[::-1], strict=True):
        if not rising or bound > rising[-1].bound:
            coverage = 100 * answers.weights.sum() / hits.weights.sum()
            rising.append(Threshold(probability=cut, bound=bound, precision=100 * answers.mean, coverage=coverage))
    return rising


def _reached_precisions(accepted: list[Hits], correlation: float) -> list[float]:
    """For each cut, from the highest, the highest of `GOALS` whose test it passes.

    Taking any cut that passes by itself would be a hundred tests. So the cuts are tested in order, and a failure ends
    the sequence (Angelopoulos et al., "Learn then Test", 2021). One early error would then end everything, so the risk
    is divided among several starts. A cut hands its risk on if it passes, or has too few pictures ever to pass.
    """
    goals = GOALS / 100
    risks = np.zeros(len(goals))
    reached = []
    for number, answers in enumerate(accepted, 1):
        if number in STARTS:
            risks += RISK_OF_START
        count = answers.effective_count(RISK_OF_START, correlation)
        right = count * answers.mean
        p_values = betainc(right, count - right + 1, goals) if right > 0 else np.ones(len(goals))
        passes = (risks > 0) & (p_values <= risks)
        could_pass = goals**count <= risks
        risks[could_pass & ~passes] = 0
        reached.append(float(GOALS[passes].max(initial=0)))
    return reached


def _squares(values: np.ndarray) -> float:
    return float(values @ values)
