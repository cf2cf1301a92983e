"""A study's results as a table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from czsl_models.core.results import SelectionMetric
from czsl_models.data.dataset import WORLDS
from czsl_models.io.files import Files
from czsl_platform.report.tables import Cell, Table
from czsl_platform.runs.records import Result, Spread, StudySummary, Summary, SweepSummary

TEST_METRICS = ("auc_exact", "auc", "hm", "seen", "unseen")
HEADINGS = ("row", "world", "scale", "seeds")


class Line(NamedTuple):
    heading: tuple[str, str, str, str]
    figures: list[Spread | None]


def val_key(summary: Summary) -> str:
    """The validation figure that tables show: the one that selects."""
    return SelectionMetric.parse(summary.metric).key


def figure_names(key: str) -> list[str]:
    return [f"val {key}", *(f"test {name}" for name in TEST_METRICS)]


def baselines(summary: SweepSummary) -> dict[str, Result]:
    """What a sweep's tables show beneath its winner."""
    return {"untrained": summary.untrained} | ({"gda": summary.gda} if summary.gda else {})


def what_ran(summary: SweepSummary | StudySummary) -> str:
    """For a caption: what a sweep or a study ran on what, with any caution about the backbone."""
    name = summary.study if isinstance(summary, StudySummary) else summary.model
    backbones = summary.backbones if isinstance(summary, StudySummary) else [summary.backbone]
    named = (each.name + (f" ({each.note})" if each.note else "") for each in backbones)
    return f"{name} on {summary.data.name} with {' and '.join(named)}"


def study_table(summary: StudySummary, key: str | None = None) -> Table:
    key = key or val_key(summary)
    rows = [[*line.heading, *map(_as_text, line.figures)] for line in _lines(summary, key)]
    caption = f"{what_ran(summary)}. Percent; mean ± standard deviation over seeds."
    return Table(caption, (*HEADINGS, *figure_names(key)), rows, len(HEADINGS), summary.notes)


def table_files(summary: StudySummary) -> Files:
    """The CSV has each mean and deviation in a column of its own."""
    table, key = study_table(summary), val_key(summary)
    header = ["data", *HEADINGS, *(name + ending for name in figure_names(key) for ending in ("", " sd"))]
    numbers: list[list[Cell]] = [
        [summary.data.name, *heading, *(getattr(each, part, None) for each in figures for part in ("mean", "sd"))]
        for heading, figures in _lines(summary, key)
    ]
    apart = replace(table, header=header, rows=numbers)
    return {"results.md": table.markdown(), "results.tex": table.latex(), "results.csv": apart.csv()}


def _lines(summary: StudySummary, key: str) -> Iterator[Line]:
    for world in WORLDS:
        for row in summary.rows:
            for scale in summary.scales:
                tests = row.test if scale == "log" else row.test_probability
                test = tests[world].metrics if tests else {}
                val = row.val[world].metrics if row.val and scale == "log" else {}
                yield Line(
                    (row.label, world, scale, str(len(row.trials))), [val.get(key), *map(test.get, TEST_METRICS)]
                )
        if gda := summary.gda:
            figures = [getattr(gda.val[world], key), *(getattr(gda.test[world], name) for name in TEST_METRICS)]
            label = f"gda on {gda.params['backbone']}" if len(summary.backbones) > 1 else "gda"
            yield Line((f"{label} (baseline)", world, "log", ""), [Spread(mean=figure) for figure in figures])
        if paper := summary.published.get(world):
            claimed = [Spread(mean=paper[name]) if name in paper else None for name in TEST_METRICS]
            yield Line(("published", world, "", ""), [None, *claimed])


def _as_text(figure: Spread | None) -> str:
    return " ± ".join(f"{value:.1f}" for value in (figure.mean, figure.sd) if value is not None) if figure else ""
