"""How sure a figure is. Pictures of one pair succeed and fail together, so the jackknife leaves out whole pairs.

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
    seen: np.ndarray  # [pairs]; each side has a jackknife of its own
    without: np.ndarray  # [pairs]; NaN if the pairs are too few
    of_seeds: tuple[Variance, ...] = ()

    @classmethod
    def of(cls, jackknife: Jackknife, key: str) -> Self:
        without = np.array(jackknife.without.get(key) or [np.nan] * len(jackknife.pairs))
        return cls(jackknife.figures[key], jackknife.pairs, np.array(jackknife.seen), without)

    def interval(self, lowest: float = 0) -> Interval | None:
        """Student's t, with Welch's degrees of freedom."""
        if np.isnan(self.without).any():
            return None
        sides = (self.without[self.seen], self.without[~self.seen])
        parts = [
            *(Variance((len(side) - 1) * side.var(), len(side) - 1) for side in sides if len(side)),
            *self.of_seeds,
        ]
        total, margin = sum(part.value for part in parts), 0.0
        if total > np.finfo(float).eps:
            degrees = total**2 / sum(part.value**2 / part.degrees for part in parts)
            margin = float(stdtrit(degrees, (1 + LEVEL) / 2) * total**0.5)
        return max(self.value - margin, lowest), min(self.value + margin, 100.0)

    def lead_over(self, other: Self) -> Difference:
        """Both must be of the same pairs, so that each is left out of both at once."""
        assert list(self.pairs) == list(other.pairs)
        value, without = self.value - other.value, self.without - other.without
        paired = replace(self, value=value, without=without, of_seeds=self.of_seeds + other.of_seeds)
        return Difference(mean=value, interval=paired.interval(lowest=-100.0))


def mean_over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Of models that were trained and scored on one split."""
    values, count = [each.value for each in estimates], len(estimates)
    of_seeds = (Variance(variance(values) / count, count - 1),) if count > 1 else ()
    without = np.mean([each.without for each in estimates], axis=0)
    return replace(estimates[0], value=fmean(values), without=without, of_seeds=of_seeds)


def mean_over_folds(estimates: Sequence[Estimate]) -> Estimate:
    """A pair is seen in some folds and unseen in others, so there is one jackknife, which drops it from all of them."""
    if len(estimates) == 1:
        return estimates[0]
    pairs, count = sorted({pair for each in estimates for pair in each.pairs}), len(estimates)
    column = {pair: number for number, pair in enumerate(pairs)}
    without = np.array([[each.value] * len(pairs) for each in estimates])  # a fold that lacks a pair stays as it is
    for row, each in zip(without, estimates, strict=True):
        row[[column[pair] for pair in each.pairs]] = each.without
    of_seeds = tuple(Variance(part.value / count**2, part.degrees) for each in estimates for part in each.of_seeds)
    return Estimate(
        fmean(each.value for each in estimates), pairs, np.ones(len(pairs), bool), without.mean(0), of_seeds
    )
