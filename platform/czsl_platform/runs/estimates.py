"""Figures over a model's trials, and paired differences between models, from the jackknives that a run keeps."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from czsl_models.core.results import Difference, SelectionMetric
from czsl_models.data.dataset import World
from czsl_models.evaluation.intervals import Estimate, mean_over_folds, mean_over_seeds
from czsl_platform.runs.records import Jackknives, Part, Standing


class Repeats:
    """The trials of one model, which differ in their fold and seed."""

    def __init__(self, trials: Iterable[tuple[int | None, Jackknives]]) -> None:
        self.by_fold: dict[int, list[Jackknives]] = defaultdict(list)
        for fold, jackknives in trials:
            self.by_fold[fold or 0].append(jackknives)

    def estimate(self, part: Part, world: World | None, key: str, folds: Iterable[int] = ()) -> Estimate:
        """A metric's mean over the seeds, and then over the folds.

        Args:
            part: Which results to read: those of validation or of test.
            world: The world, or None for each model's default world.
            key: The metric's name.
            folds: The folds to include, by default all.
        """
        fold_means = []
        for fold in folds or self.by_fold:
            seeds = [Estimate.of(jackknives.of(part, world), key) for jackknives in self.by_fold[fold]]
            fold_means.append(mean_over_seeds(seeds))
        return mean_over_folds(fold_means)

    def lead_over(self, other: "Repeats", part: Part, metric: SelectionMetric) -> Difference:
        """The paired difference from another model, on the folds that both have."""
        folds = sorted(self.by_fold.keys() & other.by_fold.keys())
        ours = self.estimate(part, metric.world, metric.key, folds)
        theirs = other.estimate(part, metric.world, metric.key, folds)
        return ours.lead_over(theirs)

    def behind(self, best: "Repeats", metric: SelectionMetric) -> Standing | None:
        """How far this model is behind `best`, or None if the two share no fold."""
        if self.by_fold.keys().isdisjoint(best.by_fold):
            return None
        val = best.lead_over(self, "val", metric)
        verdict: Any = "level"
        if self is best:
            verdict = "best"
        elif not val.interval:
            verdict = "unknown"
        elif not val.interval[0] <= 0 <= val.interval[1]:
            verdict = "behind" if val.mean > 0 else "ahead"
        return Standing(**dict(val), verdict=verdict, test=best.lead_over(self, "test", metric))


def best_of(models: Iterable[Repeats], metric: SelectionMetric) -> Repeats:
    """The best on validation, the first on a tie. A model that lacks a fold loses, as its mean is of other pairs."""
    return max(models, key=lambda model: (len(model.by_fold), model.estimate("val", metric.world, metric.key).value))
