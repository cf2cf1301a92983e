"""Figures over a model's trials, and paired differences between models, from the jackknives that a run keeps."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from czsl_models.core.results import Bin, Difference, Jackknife, Record, SelectionMetric
from czsl_models.data.dataset import World
from czsl_models.evaluation.intervals import Estimate, mean_over_folds, mean_over_seeds
from czsl_platform.runs.records import Standing

Part = Literal["val", "test", "test_probability", "refit"]


class Jackknives(Record):
    """`trials/N/jackknife.json`."""

    val: dict[World, Jackknife]
    test: dict[World, Jackknife]
    test_probability: dict[World, Jackknife]
    default_world: World
    refit: dict[World, Jackknife] = Field(default_factory=dict)  # of the seen test pictures, with a refit's candidates
    reliability: dict[str, list[Bin]] = Field(default_factory=dict)  # on test, of `all` pictures and of the `seen` ones
    predictions_sha256: str = ""

    def of(self, part: Part, world: World | None) -> Jackknife:
        """None stands for the default world."""
        worlds: dict[World, Jackknife] = getattr(self, part)
        return worlds[world or self.default_world]


def jackknife_file(trial: int) -> str:
    return f"trials/{trial}/jackknife.json"


class Repeats:
    """The trials of one model, which differ in their fold and seed. Without folds, all are of fold 0."""

    def __init__(self, trials: Iterable[tuple[int, Jackknives]]) -> None:
        self.by_fold: dict[int, list[Jackknives]] = defaultdict(list)
        for fold, jackknives in trials:
            self.by_fold[fold].append(jackknives)

    def estimate(self, part: Part, world: World | None, key: str, folds: Iterable[int] = ()) -> Estimate:
        """Over these folds, by default all."""
        seeds = (
            [Estimate.of(each.of(part, world), key) for each in self.by_fold[fold]] for fold in folds or self.by_fold
        )
        return mean_over_folds(list(map(mean_over_seeds, seeds)))

    def lead_over(self, other: "Repeats", part: Part, metric: SelectionMetric) -> Difference:
        folds = self.by_fold.keys() & other.by_fold.keys()
        ours, theirs = (each.estimate(part, metric.world, metric.key, sorted(folds)) for each in (self, other))
        return ours.lead_over(theirs)

    def behind(self, best: "Repeats", metric: SelectionMetric) -> Standing | None:
        """None if the two share no fold."""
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
    """On validation, the first on a tie. One that lacks a fold comes last, since its mean is of other pairs."""
    return max(models, key=lambda each: (len(each.by_fold), each.estimate("val", metric.world, metric.key).value))
