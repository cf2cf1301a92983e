"""Several runs side by side. They are ranked only if they were scored on the same pictures."""

from collections.abc import Sequence

from czsl_models.config import flatten
from czsl_models.core.results import DEFAULT_METRIC, SelectionMetric
from czsl_models.data.dataset import WORLDS
from czsl_platform.report.experiment_results import (
    ACCURACY,
    UNITS,
    accuracy,
    figure_names,
    figures,
    leaderboard,
    with_inputs,
)
from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.report.paper_table import paper_table
from czsl_platform.report.sentences import repeats, scored_on, verdict, what_ran
from czsl_platform.report.tables import Cell, ReportTable
from czsl_platform.runs.estimates import Repeats, best_of
from czsl_platform.runs.records import Row, differing_inputs

DIFFERENT_DATA = (
    "These runs differ in their data or its split, so their figures cannot be compared, and they are not ranked."
)


class Comparison:
    def __init__(self, runs: Sequence[FinishedRun]) -> None:
        self._runs = runs
        metrics = {run.summary.metric for run in runs}
        self._metric = SelectionMetric.parse(*metrics) if len(metrics) == 1 else DEFAULT_METRIC
        splits = {(run.summary.data.fingerprint, *(fold.fingerprint for fold in run.summary.folds)) for run in runs}
        self._is_same_split = len(splits) == 1
        self._rows = _with_their_inputs(runs)
        self._repeats = [(run, row, _repeats(run, row)) for run, row in self._rows if row.trials]
        self._ranked = self._rank() if self._is_same_split else []

    def verdict(self) -> list[str]:
        if not self._is_same_split:
            return [DIFFERENT_DATA]
        lacking = dict.fromkeys(run.name for run, _, repeats in self._repeats if not repeats)
        return verdict(self._ranked) + [
            f"{name} has no record of each pair's results, so it is not ranked. `czsl resume` adds it."
            for name in lacking
        ]

    def tables(self) -> dict[str, ReportTable]:
        key = self._metric.key
        lines: list[list[Cell]] = []
        for world in WORLDS:
            lines += [
                [run.name, row.label, world, *figures(row, world, key), accuracy(row, world)] for run, row in self._rows
            ]
        header = ("run", "model", "world", *figure_names(key), ACCURACY)
        caption = "Each run's winner or a study's rows, and the baselines."
        tables = {}
        if len(self._ranked) > 1:
            tables["leaderboard"] = leaderboard(self._ranked, self._metric, "Each run's winner or a study's rows.")
        return tables | {"comparison": ReportTable(f"{caption} {UNITS}.", header, lines, 3, self._notes())}

    def latex(self) -> bytes:
        rows = [_named(run, row) for run, row in self._rows]
        return paper_table(rows, " ".join(self._notes()), is_ranked=self._is_same_split)

    def _notes(self) -> list[str]:
        notes = [
            f"{run.name}: {what_ran(run.summary)}. {repeats(run.summary)} {scored_on(run.summary)}"
            for run in self._runs
        ]
        if not self._is_same_split:
            notes.append(DIFFERENT_DATA)
        return notes

    def _rank(self) -> list[Row]:
        rows = [(_named(run, row), repeats) for run, row, repeats in self._repeats if repeats]
        if not rows:
            return []
        best = best_of((repeats for _, repeats in rows), self._metric)
        return [row.model_copy(update={"behind_best": repeats.behind(best, self._metric)}) for row, repeats in rows]


def _with_their_inputs(runs: Sequence[FinishedRun]) -> list[tuple[FinishedRun, Row]]:
    """Each run's rows and baselines. If they differ in backbone or preprocessing, each label names its own."""
    rows, settings = [], []
    for run in runs:
        for row in run.summary.rows:
            rows.append((run, row))
            settings.append(flatten(run.config) | row.params)
        for row in run.summary.baselines:  # they have the inputs of the first row that finished
            rows.append((run, row.labelled(f"{row.label} (baseline)")))
            first = next(finished for finished in run.summary.rows if finished.trials)
            settings.append(flatten(run.config) | first.params)
    return [
        (run, with_inputs(row, inputs)) for (run, row), inputs in zip(rows, differing_inputs(settings), strict=True)
    ]


def _named(run: FinishedRun, row: Row) -> Row:
    return row.labelled(f"{run.name}: {row.label}")


def _repeats(run: FinishedRun, row: Row) -> Repeats | None:
    """None if the run lacks the jackknives of one of the row's trials."""
    trials = [(trial.spec.fold, run.jackknives(trial.id)) for trial in run.trials if trial.id in row.trials]
    with_jackknives = [(fold, jackknives) for fold, jackknives in trials if jackknives]
    return Repeats(with_jackknives) if len(with_jackknives) == len(row.trials) else None
