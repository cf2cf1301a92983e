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
from czsl_platform.runs.estimates import Repeats, best_of
from czsl_platform.runs.records import Figures, Jackknives, Params, Part, Row, Spread, StoredResult, differing_inputs
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial

PARTS: tuple[Part, ...] = ("val", "test", "test_probability")


@dataclass(frozen=True)
class TrialEvaluation:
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
    """Groups a study's evaluated trials into the rows of its table."""

    def __init__(self, spec: RunSpec, evaluations: Sequence[TrialEvaluation]) -> None:
        self._spec = spec
        self._metric = spec.selection_metric
        self._evaluations = sorted(evaluations, key=lambda evaluation: evaluation.trial.id)
        self._by_row = {
            label: [evaluation for evaluation in self._evaluations if evaluation.trial.spec.row == label]
            for label in spec.rows
        }
        self._repeats = {label: _repeats(in_row) for label, in_row in self._by_row.items() if in_row}
        self._best = best_of(self._repeats.values(), self._metric)

    def rows(self) -> list[Row]:
        """In the spec's order. A row with no evaluated trial has no figures."""
        spec = self._spec
        settings = [spec.settings.replace(params).flat() for params in spec.rows.values()]
        rows = []
        for label, inputs in zip(spec.rows, differing_inputs(settings), strict=True):
            rows.append(self._row(label, spec.rows[label] | inputs, self._by_row[label], self._repeats.get(label)))
        return rows

    def baseline(self, name: str, fitted: Sequence[TrialEvaluation]) -> Row:
        """The row of a baseline, from its evaluation in each fold."""
        row = self._row(name, {"backbone": fitted[0].result.params["backbone"]}, fitted, _repeats(fitted))
        return row.model_copy(update={"trials": [], "test_probability": {}})

    def selected(self) -> Row | None:
        """The row that results if each fold chooses a model by its own validation.

        Choosing by all folds would flatter it, since one fold's validation pairs are another's test pairs.
        """
        if not self._spec.folds or len(self._repeats) < 2:
            return None
        rivals = defaultdict(list)
        for evaluation in self._evaluations:
            rivals[evaluation.trial.spec.seed, evaluation.trial.spec.fold].append(evaluation)
        chosen = [self._choose(in_fold) for in_fold in rivals.values()]
        row = self._row("chosen in each fold", {}, chosen, _repeats(chosen))
        return row.model_copy(update=dict.fromkeys(("behind_best", "seconds", "trainable_parameters", "peak_gb")))

    def _choose(self, rivals: list[TrialEvaluation]) -> TrialEvaluation:
        """The best of them on validation."""
        repeats = [_repeats([rival]) for rival in rivals]
        return rivals[repeats.index(best_of(repeats, self._metric))]

    def _row(self, label: str, params: Params, evaluations: Sequence[TrialEvaluation], repeats: Repeats | None) -> Row:
        trials = [evaluation.trial for evaluation in evaluations]
        results = [evaluation.result for evaluation in evaluations]
        fields: dict[str, Any] = {"label": label, "params": params, "trials": [trial.id for trial in trials]}
        if repeats:
            fields |= {part: {world: self._figures(repeats, part, world) for world in WORLDS} for part in PARTS}
            fields["predict"] = self._figures(repeats, "test", None).at_saved_bias
            fields["behind_best"] = repeats.behind(self._best, self._metric)
            fields["trainable_parameters"] = _highest(result.trainable_parameters for result in results)
            fields["peak_gb"] = _highest(evaluation.peak_gb for evaluation in evaluations)
            if self._spec.is_comparison:  # only its table has times
                training_seconds = sum(epoch.seconds for trial in trials for epoch in trial.history)
                fields["seconds"] = sum(result.seconds for result in results) + training_seconds
        return Row(**fields)

    def _figures(self, repeats: Repeats, part: Part, world: World | None) -> Figures:
        """A row's metrics in one world, over all its folds and seeds. None is each model's default world."""
        trials = [jackknives.of(part, world) for seeds in repeats.by_fold.values() for jackknives in seeds]

        def means_and_intervals(prefix: str, keys: list[str]) -> dict[str, Any]:
            means: dict[str, Any] = {}
            intervals: dict[str, Interval | None] = {}
            for key in keys:
                estimate = repeats.estimate(part, world, prefix + key)
                sd = stdev(trial.figures[prefix + key] for trial in trials) if len(trials) > 1 else None
                means[key] = estimate.value if self._spec.is_comparison else Spread(mean=estimate.value, sd=sd)
                if key not in NO_INTERVAL:
                    intervals[key] = estimate.interval()
            return {**means, "interval": intervals}

        keys = [key for key in trials[0].figures if not key.startswith((SAVED, "topk"))]
        saved_bias_keys = [key.removeprefix(SAVED) for key in trials[0].figures if key.startswith(SAVED)]
        pairs = {(pair, is_seen) for trial in trials for pair, is_seen in zip(trial.pairs, trial.seen, strict=True)}
        return Figures(
            **means_and_intervals("", keys),
            topk=1,
            at_saved_bias=Figures(**means_and_intervals(SAVED, saved_bias_keys)) if saved_bias_keys else None,
            pictures=sum(seeds[0].of(part, world).pictures for seeds in repeats.by_fold.values()),
            seen_pairs=sum(is_seen for _, is_seen in pairs),
            unseen_pairs=sum(not is_seen for _, is_seen in pairs),
        )


def _highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _repeats(evaluations: Sequence[TrialEvaluation]) -> Repeats:
    return Repeats((evaluation.trial.spec.fold, evaluation.jackknives) for evaluation in evaluations)


def ranked(rows: Sequence[Row]) -> list[Row]:
    """The best first, and last those with no figures."""

    def place(row: Row) -> tuple[float, bool]:
        return (row.behind_best.mean, row.behind_best.verdict != "best") if row.behind_best else (math.inf, True)

    return sorted(rows, key=place)
