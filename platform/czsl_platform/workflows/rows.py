"""A study's rows: means over trials, their intervals, and how far each row is behind the best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import stdev
from typing import Any, NamedTuple

from czsl_models.core.results import SAVED, Interval, SelectionMetric
from czsl_models.data.dataset import WORLDS, World
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.measuring import NO_INTERVAL
from czsl_platform.execution.evaluator import Assessed
from czsl_platform.runs.estimates import Jackknives, Part, Repeats, best_of
from czsl_platform.runs.records import Figures, Params, Row, Spread
from czsl_platform.workflows.designs import StudyDesign

PARTS: tuple[Part, ...] = ("val", "test", "test_probability")


class Evaluated(NamedTuple):
    trial: int
    jackknives: Jackknives
    seconds: float = 0


class RowMaker:
    def __init__(
        self, design: StudyDesign, trials: Sequence[Evaluated], metric: SelectionMetric, with_spreads: bool
    ) -> None:
        self._design, self._trials, self._metric, self._with_spreads = design, trials, metric, with_spreads
        self._of_row = {
            label: [each for each in trials if design.label_of(each.trial) == label] for label in design.rows
        }
        self._repeats = {label: self._by_fold(own) for label, own in self._of_row.items() if own}
        self._best = best_of(self._repeats.values(), metric)

    def refit_accuracy(self, row: Row) -> Estimate:
        """On seen pairs, as a refit of this row's models would have it."""
        return self._by_fold([each for each in self._trials if each.trial in row.trials]).estimate(
            "refit", "open", "accuracy"
        )

    def of_design(self) -> list[Row]:
        rows = self._design.rows.items()
        return [self._row(label, params, self._of_row[label], self._repeats.get(label)) for label, params in rows]

    def baseline(self, fitted: Sequence[Assessed]) -> Row | None:
        if not fitted:
            return None
        trials = [Evaluated(each.trial, each.jackknives) for each in fitted]
        row = self._row("gda", {"backbone": fitted[0].tuned.params["backbone"]}, trials, self._by_fold(trials))
        return row.model_copy(update={"trials": []})

    def selected(self, first_level: bool = False) -> Row | None:
        """One fold's validation pairs are another's test pairs. So each fold chooses a row by its own validation.

        That is its best row, or with `first_level` the first that is level with its best.
        """
        if not self._design.folds or len(self._repeats) < 2:
            return None
        rivals: dict[int, list[Evaluated]] = defaultdict(list)
        for each in self._trials:
            rivals[each.trial // len(self._design.rows)].append(each)
        trials = [self._choose(own, first_level) for own in rivals.values()]
        row = self._row("chosen in each fold", {}, trials, self._by_fold(trials))
        return row.model_copy(update={"behind_best": None, "seconds": None})

    def _choose(self, rivals: list[Evaluated], first_level: bool) -> Evaluated:
        alone = [self._by_fold([each]) for each in rivals]
        best, good = best_of(alone, self._metric), ("best", "level") if first_level else ("best",)
        standings = (each.behind(best, self._metric) for each in alone)
        return next(trial for trial, own in zip(rivals, standings, strict=True) if own and own.verdict in good)

    def _by_fold(self, trials: Sequence[Evaluated]) -> Repeats:
        return Repeats((self._design.fold_of(each.trial), each.jackknives) for each in trials)

    def _row(self, label: str, params: Params, trials: Sequence[Evaluated], repeats: Repeats | None) -> Row:
        fields: dict[str, Any] = {"label": label, "params": params, "trials": [each.trial for each in trials]}
        if repeats:
            parts = (part for part in PARTS if getattr(trials[0].jackknives, part))
            fields |= {part: {world: self._figures(repeats, part, world) for world in WORLDS} for part in parts}
            fields["predict"] = self._figures(repeats, "test", None).at_saved_bias
            fields["behind_best"] = repeats.behind(self._best, self._metric)
            if not self._with_spreads:  # the rows of an ablation or a reproduction repeat exactly
                fields["seconds"] = sum(each.seconds for each in trials)
        return Row(**fields)

    def _figures(self, repeats: Repeats, part: Part, world: World | None) -> Figures:
        every = [each.of(part, world) for seeds in repeats.by_fold.values() for each in seeds]

        def fields(prefix: str, keys: list[str]) -> dict[str, Any]:
            means: dict[str, Any] = {}
            intervals: dict[str, Interval | None] = {}
            for key in keys:
                estimate = repeats.estimate(part, world, prefix + key)
                sd = stdev(each.figures[prefix + key] for each in every) if len(every) > 1 else None
                means[key] = Spread(mean=estimate.value, sd=sd) if self._with_spreads else estimate.value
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


def ranked(rows: Sequence[Row]) -> list[Row]:
    """The best first, and last those with no figures."""

    def place(row: Row) -> tuple[float, bool]:
        return (row.behind_best.mean, row.behind_best.verdict != "best") if row.behind_best else (math.inf, True)

    return sorted(rows, key=place)
