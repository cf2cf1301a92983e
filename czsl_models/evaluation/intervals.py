"""Confidence intervals. The results of one pair's pictures are correlated, so the jackknife leaves out whole pairs.

Importing this imports no torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from czsl_models.core.results import Difference, Interval, Jackknife
from czsl_models.data.dataset import Pair

LEVEL = 0.95


class Variance(NamedTuple):
    value: float
    degrees: int  # of freedom


@dataclass(frozen=True)
class Estimate:
    """A figure, with what it would be without each pair. Means and differences of figures are estimates too."""

    value: float
    pairs: Sequence[Pair]
    seen: np.ndarray  # [pairs]; the seen and the unseen pairs each have their own jackknife
    without: np.ndarray  # [pairs]; NaN if the pairs are too few
    of_seeds: tuple[Variance, ...] = ()

    @classmethod
    def of(cls, jackknife: Jackknife, key: str) -> Self:
        without = np.array(jackknife.without.get(key) or [np.nan] * len(jackknife.pairs))
        return cls(jackknife.figures[key], jackknife.pairs, np.array(jackknife.seen), without)

    def interval(self, lowest: float = 0) -> Interval | None:
        """The confidence interval from Student's t, with Welch's degrees of freedom. None if the pairs are too few."""
        if np.isnan(self.without).any():
            return None
        sides = (self.without[self.seen], self.without[~self.seen])
        of_pairs = [Variance((len(side) - 1) * side.var(), len(side) - 1) for side in sides if len(side)]
        parts = [*of_pairs, *self.of_seeds]
        total = sum(part.value for part in parts)
        margin = 0.0
        if total > np.finfo(float).eps:
            degrees = total**2 / sum(part.value**2 / part.degrees for part in parts)
            margin = float(stdtrit(degrees, (1 + LEVEL) / 2) * total**0.5)
        return max(self.value - margin, lowest), min(self.value + margin, 100.0)

    def lead_over(self, other: Self) -> Difference:
        """The paired difference from another estimate, which must cover the same pairs."""
        assert list(self.pairs) == list(other.pairs)
        value = self.value - other.value
        without = self.without - other.without
        paired = replace(self, value=value, without=without, of_seeds=self.of_seeds + other.of_seeds)
        return Difference(mean=value, interval=paired.interval(lowest=-100.0))


def mean_over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of estimates from models that differ only in their seed."""
    values = [estimate.value for estimate in estimates]
    count = len(estimates)
    of_seeds = (Variance(variance(values) / count, count - 1),) if count > 1 else ()
    without = np.mean([estimate.without for estimate in estimates], axis=0)
    return replace(estimates[0], value=fmean(values), without=without, of_seeds=of_seeds)


def mean_over_folds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over folds. One jackknife drops each pair from all folds, whether it is seen there or unseen."""
    if len(estimates) == 1:
        return estimates[0]
    pairs = sorted({pair for fold in estimates for pair in fold.pairs})
    count = len(estimates)
    column = {pair: number for number, pair in enumerate(pairs)}
    without = np.array([[fold.value] * len(pairs) for fold in estimates])  # a fold that lacks a pair stays as it is
    for row, fold in zip(without, estimates, strict=True):
        row[[column[pair] for pair in fold.pairs]] = fold.without
    of_seeds = tuple(Variance(part.value / count**2, part.degrees) for fold in estimates for part in fold.of_seeds)
    mean = fmean(fold.value for fold in estimates)
    return Estimate(mean, pairs, np.ones(len(pairs), bool), without.mean(0), of_seeds)
