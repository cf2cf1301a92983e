"""A run's results as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from czsl_models.core.results import Scale, SelectionMetric
from czsl_models.data.dataset import WORLDS, World
from czsl_platform.report.sentences import VERDICTS, scored_on, what_ran
from czsl_platform.report.tables import Cell, ReportTable
from czsl_platform.runs.records import Figure, Figures, Params, Row, Standing, Summary, differing_inputs

TEST_METRICS = ("auc_exact", "auc", "hm", "seen", "unseen")
ACCURACY = "test accuracy at the saved bias"
UNITS = "Percent, with 95% intervals over pairs"
PEAK_MEMORY = "Peak memory is one worker's in training: torch's on a GPU, and the whole process's on a CPU."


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


def with_inputs(row: Row, inputs: Params) -> Row:
    """The row under a label that names these inputs, unless it does so already."""
    size, crop, resample = (inputs.get(f"pictures.{key}") for key in ("size", "crop", "resample"))
    texts = {
        "backbone": f"on {inputs.get('backbone')}",
        "pictures.size": f"at {size} px" if size else "at its own size",
        "pictures.crop": "uncropped" if crop == "whole" else f"with the {crop} crop",
        "pictures.resample": f"with the {resample} filter",
    }
    named = [texts[key] for key in inputs if f"{key} = " not in row.label]
    return row.labelled(" ".join([row.label, *named]))


def named_rows(summary: Summary) -> list[Row]:
    """The run's own rows. If they differ in backbone or preprocessing, each label names its own."""
    return list(map(with_inputs, summary.rows, differing_inputs([row.params for row in summary.rows])))


def baseline_rows(summary: Summary) -> list[Row]:
    def label(row: Row) -> str:
        where = f" on {row.params['backbone']}" if len(summary.backbones) > 1 else ""
        return f"{row.label}{where} (baseline)"

    return [row.labelled(label(row)) for row in summary.baselines]


def rows_of(summary: Summary, winner: str = "winner") -> list[Row]:
    """The rows of a run's own table. A search's has its untrained model too."""
    if summary.best and summary.untrained:
        return [summary.rows[0].labelled(winner), Row.of("untrained", summary.untrained), *summary.baselines]
    return [*named_rows(summary), *baseline_rows(summary)]


def results_caption(summary: Summary) -> str:
    """What ran, on how many pictures, and in what units. It has no full stop."""
    return f"{what_ran(summary)}. {scored_on(summary)} {UNITS}"


def results_table(summary: Summary, worlds: Sequence[World] = WORLDS) -> ReportTable:
    key = val_key(summary)
    rows = rows_of(summary)
    caption = results_caption(summary)
    if summary.best:
        lines = [
            [world, row.label, *figures(row, world, key), accuracy(row, world)] for world in worlds for row in rows
        ]
        return ReportTable(f"{caption}.", ("world", "model", *figure_names(key), ACCURACY), lines, labels=2)
    if any((row.test["closed"].metrics["auc"].sd is not None) for row in rows if row.test):
        caption += f"; ± is the standard deviation over {'folds' if summary.folds else 'seeds'}"
    header = ("row", "world", "scale", "trials" if summary.folds else "seeds", *figure_names(key))
    return ReportTable(f"{caption}.", header, list(_study_lines(summary, key, worlds)), 4, summary.notes)


def study_csv(summary: Summary) -> bytes:
    table = results_table(summary)
    return replace(table, header=["data", *table.header], rows=[[summary.data.name, *row] for row in table.rows]).csv()


def leaderboard(rows: Sequence[Row], metric: SelectionMetric, caption: str) -> ReportTable:
    """A table of the rows that were ranked, the best first."""
    lines: list[list[Cell]] = []
    for row in sorted(rows, key=lambda row: row.behind_best.mean if row.behind_best else 0):
        if row.behind_best:
            lines.append(_leaderboard_line(row, row.behind_best, metric))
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
    has_times = any(row.seconds is not None for row in rows)
    width = len(header) if has_times else len(header) - 1
    return ReportTable(f"{caption} {UNITS}.", header[:width], [line[:width] for line in lines], 2, notes)


def _leaderboard_line(row: Row, behind: Standing, metric: SelectionMetric) -> list[Cell]:
    val = row.val[metric.world].metrics[metric.key]._replace(sd=None)
    test = row.test[metric.world].metrics[metric.key]._replace(sd=None)
    val_gap = test_gap = None
    if behind.verdict != "best":
        val_gap = Figure(behind.mean, None, behind.interval)
        test_gap = Figure(behind.test.mean, None, behind.test.interval) if behind.test else None
    predicted = figure(row.predict, "accuracy")
    if predicted:
        predicted = predicted._replace(sd=None)
    time = None if row.seconds is None else str(timedelta(seconds=round(row.seconds)))
    return [row.label, VERDICTS[behind.verdict], val, val_gap, test, test_gap, predicted, time]


def study_leaderboard(summary: Summary) -> ReportTable:
    caption = f"{what_ran(summary)}. {scored_on(summary)}"
    return leaderboard(rows_of(summary), SelectionMetric.parse(summary.metric), caption)


def cost_texts(row: Row) -> tuple[str, str]:
    """Its trainable parameters and peak memory. Each is empty if the run has no record of it."""
    parameters = "" if row.trainable_parameters is None else f"{row.trainable_parameters:,}"
    memory = "" if row.peak_gb is None else f"{row.peak_gb:.1f}"
    return parameters, memory


def costs_table(summary: Summary) -> ReportTable:
    lines = [[row.label, *cost_texts(row)] for row in named_rows(summary) if any(cost_texts(row))]
    return ReportTable(
        f"What each model takes to train. {PEAK_MEMORY}", ("model", "trainable parameters", "peak GB"), lines
    )


def _study_lines(summary: Summary, key: str, worlds: Sequence[World]) -> Iterator[list[Cell]]:
    for world in worlds:
        for number, row in enumerate(rows_of(summary)):
            is_baseline = number >= len(summary.rows)
            scales = summary.scales[:1] if is_baseline else summary.scales
            trials = "" if is_baseline else str(len(row.trials))
            for scale in scales:
                yield [row.label, world, scale, trials, *figures(row, world, key, scale)]
        for label, published in summary.published_rows.items():
            paper = published.get(world)
            if paper:
                test = [Figure(paper[name]) if name in paper else None for name in TEST_METRICS]
                yield [label, world, "", "", None, *test]  # a paper has no scale, trials or validation figure
