"""A study's rows: means over trials, their intervals, and how far each row is behind the best."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import stdev
from typing import Any, Self

from czsl_models.core.results import SAVED, Interval
from czsl_models.data.dataset import WORLDS, World
from czsl_models.evaluation.measuring import NO_INTERVAL
from czsl_platform.report.results import differing_inputs
from czsl_platform.runs.estimates import Repeats, best_of
from czsl_platform.runs.records import Figures, Jackknives, Params, Part, Row, Spread, StoredResult
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial

PARTS: tuple[Part, ...] = ("val", "test", "test_probability")


@dataclass(frozen=True)
class Evaluation:
    """A trial with its results."""

    trial: Trial
    result: StoredResult
    jackknives: Jackknives
    insights: dict[str, Any] | None = None

    @property
    def peak_gb(self) -> float | None:
        return _highest(epoch.peak_gb for epoch in self.trial.history)

    def with_params(self, params: Params) -> Self:
        return replace(self, result=self.result.model_copy(update={"params": params | self.result.params}))


class RowMaker:
    def __init__(self, spec: RunSpec, evaluations: Sequence[Evaluation]) -> None:
        self._spec, self._metric = spec, spec.selection_metric
        self._evaluations = sorted(evaluations, key=lambda each: each.trial.id)
        self._of_row = {row: [each for each in self._evaluations if each.trial.spec.row == row] for row in spec.rows}
        self._repeats = {label: _repeats(own) for label, own in self._of_row.items() if own}
        self._best = best_of(self._repeats.values(), self._metric)

    def rows(self) -> list[Row]:
        """In the spec's order. A row with no evaluated trial has no figures."""
        rows = self._spec.rows.items()
        inputs = differing_inputs([self._spec.settings.replace(params).flat() for _, params in rows])
        return [
            self._row(label, params | differing, self._of_row[label], self._repeats.get(label))
            for (label, params), differing in zip(rows, inputs, strict=True)
        ]

    def baseline(self, name: str, fitted: Sequence[Evaluation]) -> Row:
        row = self._row(name, {"backbone": fitted[0].result.params["backbone"]}, fitted, _repeats(fitted))
        return row.model_copy(update={"trials": [], "test_probability": {}})

    def selected(self) -> Row | None:
        """The row that results if each fold chooses a model by its own validation.

        Choosing by all folds would flatter it, since one fold's validation pairs are another's test pairs.
        """
        if not self._spec.folds or len(self._repeats) < 2:
            return None
        rivals = defaultdict(list)
        for each in self._evaluations:
            rivals[each.trial.spec.seed, each.trial.spec.fold].append(each)
        chosen = [self._choose(own) for own in rivals.values()]
        row = self._row("chosen in each fold", {}, chosen, _repeats(chosen))
        return row.model_copy(update=dict.fromkeys(("behind_best", "seconds", "trainable_parameters", "peak_gb")))

    def _choose(self, rivals: list[Evaluation]) -> Evaluation:
        alone = [_repeats([each]) for each in rivals]
        best = best_of(alone, self._metric)
        standings = (each.behind(best, self._metric) for each in alone)
        return next(rival for rival, own in zip(rivals, standings, strict=True) if own and own.verdict == "best")

    def _row(self, label: str, params: Params, own: Sequence[Evaluation], repeats: Repeats | None) -> Row:
        fields: dict[str, Any] = {"label": label, "params": params, "trials": [each.trial.id for each in own]}
        if repeats:
            fields |= {part: {world: self._figures(repeats, part, world) for world in WORLDS} for part in PARTS}
            fields["predict"] = self._figures(repeats, "test", None).at_saved_bias
            fields["behind_best"] = repeats.behind(self._best, self._metric)
            fields["trainable_parameters"] = _highest(each.result.trainable_parameters for each in own)
            fields["peak_gb"] = _highest(each.peak_gb for each in own)
            if self._spec.is_comparison:  # only its table has times
                epochs = (epoch for each in own for epoch in each.trial.history)
                fields["seconds"] = sum(each.result.seconds for each in own) + sum(epoch.seconds for epoch in epochs)
        return Row(**fields)

    def _figures(self, repeats: Repeats, part: Part, world: World | None) -> Figures:
        every = [each.of(part, world) for seeds in repeats.by_fold.values() for each in seeds]

        def fields(prefix: str, keys: list[str]) -> dict[str, Any]:
            means: dict[str, Any] = {}
            intervals: dict[str, Interval | None] = {}
            for key in keys:
                estimate = repeats.estimate(part, world, prefix + key)
                sd = stdev(each.figures[prefix + key] for each in every) if len(every) > 1 else None
                means[key] = estimate.value if self._spec.is_comparison else Spread(mean=estimate.value, sd=sd)
                intervals |= {} if key in NO_INTERVAL else {key: estimate.interval()}
            return {**means, "interval": intervals}

        saved = [key.removeprefix(SAVED) for key in every[0].figures if key.startswith(SAVED)]
        kinds = {each for one in every for each in zip(one.pairs, one.seen, strict=True)}
        return Figures(
            **fields("", [key for key in every[0].figures if not key.startswith((SAVED, "topk"))]),
            topk=1,
            at_saved_bias=Figures(**fields(SAVED, saved)) if saved else None,
            pictures=sum(seeds[0].of(part, world).pictures for seeds in repeats.by_fold.values()),
            seen_pairs=sum(is_seen for _, is_seen in kinds),
            unseen_pairs=sum(not is_seen for _, is_seen in kinds),
        )


def _highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _repeats(evaluations: Sequence[Evaluation]) -> Repeats:
    return Repeats((each.trial.spec.fold, each.jackknives) for each in evaluations)


def ranked(rows: Sequence[Row]) -> list[Row]:
    """The best first, and last those with no figures."""

    def place(row: Row) -> tuple[float, bool]:
        return (row.behind_best.mean, row.behind_best.verdict != "best") if row.behind_best else (math.inf, True)

    return sorted(rows, key=place)
