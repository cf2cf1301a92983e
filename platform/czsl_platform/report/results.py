"""A run's results as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from czsl_models.core.results import Scale, SelectionMetric
from czsl_models.data.dataset import WORLDS, World
from czsl_platform.report.sentences import VERDICTS, scored_on, what_ran
from czsl_platform.report.tables import Cell, Table
from czsl_platform.runs.records import Figure, Figures, Row, Summary

TEST_METRICS = ("auc_exact", "auc", "hm", "seen", "unseen")
ACCURACY = "test accuracy at the saved bias"
UNITS = "Percent, with 95% intervals over pairs"


def val_key(summary: Summary) -> str:
    """The validation figure that tables show: the one that selects."""
    return SelectionMetric.parse(summary.metric).key


def figure_names(key: str) -> list[str]:
    return [f"val {key}", *(f"test {name}" for name in TEST_METRICS)]


def figures(row: Row, world: World, key: str, scale: Scale = "log") -> list[Cell]:
    """The cells of the columns that `figure_names` names."""
    val, test = (row.val, row.test) if scale == "log" else ({}, row.test_probability)
    return [figure(val.get(world), key), *(figure(test.get(world), name) for name in TEST_METRICS)]


def accuracy(row: Row, world: World) -> Figure | None:
    return figure(row.test[world].at_saved_bias if row.test else None, "accuracy")


def figure(among: Figures | None, key: str) -> Figure | None:
    return among.figure(key) if among else None


def rows_with_baselines(summary: Summary) -> list[Row]:
    def label(row: Row) -> str:
        where = f" on {row.params['backbone']}" if len(summary.backbones) > 1 else ""
        return f"{row.label}{where} (baseline)"

    return [*summary.rows, *(row.model_copy(update={"label": label(row)}) for row in summary.baselines)]


def rows_of(summary: Summary, winner: str = "winner") -> list[Row]:
    """The rows of a run's own table. A search's has its untrained model too."""
    if summary.best and summary.untrained:
        return [Row.of(winner, summary.best), Row.of("untrained", summary.untrained), *summary.baselines]
    return rows_with_baselines(summary)


def results_table(summary: Summary) -> Table:
    key, rows = val_key(summary), rows_of(summary)
    caption = f"{what_ran(summary)}. {scored_on(summary)} {UNITS}"
    if summary.best:
        lines = [
            [world, row.label, *figures(row, world, key), accuracy(row, world)] for world in WORLDS for row in rows
        ]
        return Table(f"{caption}.", ("world", "model", *figure_names(key), ACCURACY), lines, labels=2)
    if any((row.test["closed"].metrics["auc"].sd is not None) for row in rows if row.test):
        caption += f"; ± is the standard deviation over {'folds' if summary.folds else 'seeds'}"
    header = ("row", "world", "scale", "trials" if summary.folds else "seeds", *figure_names(key))
    return Table(f"{caption}.", header, list(_study_lines(summary, key)), 4, summary.notes)


def study_csv(summary: Summary) -> bytes:
    table = results_table(summary)
    return replace(table, header=["data", *table.header], rows=[[summary.data.name, *row] for row in table.rows]).csv()


def leaderboard(rows: Sequence[Row], metric: SelectionMetric, caption: str) -> Table:
    """A table of the rows that were ranked, the best first."""
    lines: list[list[Cell]] = []
    for row in sorted(rows, key=lambda row: row.behind_best.mean if row.behind_best else 0):
        if behind := row.behind_best:
            val, test = (worlds[metric.world].metrics[metric.key]._replace(sd=None) for worlds in (row.val, row.test))
            gaps = [
                Figure(gap.mean, None, gap.interval) if gap and behind.verdict != "best" else None
                for gap in (behind, behind.test)
            ]
            predicted = figure(row.predict, "accuracy")
            time = None if row.seconds is None else str(timedelta(seconds=round(row.seconds)))
            verdict = VERDICTS[behind.verdict]
            lines.append(
                [row.label, verdict, val, gaps[0], test, gaps[1], predicted and predicted._replace(sd=None), time]
            )
    name = str(metric).removeprefix("closed/")
    header = (
        "model",
        "verdict",
        f"val {name}",
        "behind best",
        f"test {name}",
        "behind on test",
        "predict accuracy",
        "time",
    )
    notes = ["The verdict is from validation alone. A model is behind only if its paired interval excludes zero."]
    width = len(header) - all(row.seconds is None for row in rows)
    return Table(f"{caption} {UNITS}.", header[:width], [line[:width] for line in lines], 2, notes)


def study_leaderboard(summary: Summary) -> Table:
    caption = f"{what_ran(summary)}. {scored_on(summary)}"
    return leaderboard(rows_of(summary), SelectionMetric.parse(summary.metric), caption)


def _study_lines(summary: Summary, key: str) -> Iterator[list[Cell]]:
    for world in WORLDS:
        for row in rows_of(summary):
            is_baseline = row not in summary.rows
            for scale in summary.scales[:1] if is_baseline else summary.scales:
                yield [
                    row.label,
                    world,
                    scale,
                    "" if is_baseline else str(len(row.trials)),
                    *figures(row, world, key, scale),
                ]
        for label, worlds in summary.published_rows.items():
            if paper := worlds.get(world):
                yield [
                    label,
                    world,
                    "",
                    "",
                    None,
                    *(Figure(paper[key]) if key in paper else None for key in TEST_METRICS),
                ]
