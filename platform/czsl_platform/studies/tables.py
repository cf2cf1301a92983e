"""A study's results as a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from czsl_models.core.papers import Figures
from czsl_models.data.dataset import WORLDS, World
from czsl_models.io.files import Files
from czsl_platform.tables import Table, what_ran

TEST_METRICS = ("auc_exact", "auc", "hm", "seen", "unseen")
HEADINGS = ("row", "world", "scale", "seeds")
FIGURES = ("val auc_exact", *(f"test {name}" for name in TEST_METRICS))
SCALES = {"log": "test", "probability": "test_probability"}

Spread = Mapping[str, float | None]  # mean and sd


@dataclass(frozen=True)
class Layout:
    """What a table shows beside the rows."""

    scales: tuple[str, ...] = ("log",)
    published: Mapping[World, Figures] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def record(self) -> dict[str, Any]:
        published = {world: figures._asdict() for world, figures in self.published.items()}
        return {"scales": list(self.scales), "published": published, "notes": list(self.notes)}


class Line(NamedTuple):
    heading: tuple[str, str, str, str]
    figures: list[Spread]  # each is empty where there is no such figure

    def cells(self) -> list[str]:
        return [*self.heading, *map(_as_text, self.figures)]


def lines(summary: Mapping[str, Any]) -> Iterator[Line]:
    for world in WORLDS:
        for row in summary["rows"]:
            for scale in summary["scales"]:
                test = row.get(SCALES[scale], {}).get(world, {})
                val = row.get("val", {}).get(world, {}) if scale == "log" else {}
                figures = [val.get("auc_exact", {}), *(test.get(name, {}) for name in TEST_METRICS)]
                yield Line((row["label"], world, scale, str(len(row["trials"]))), figures)
        if paper := summary["published"].get(world):
            claimed = [{"mean": paper[name]} if name in paper else {} for name in TEST_METRICS]
            yield Line(("published", world, "", ""), [{}, *claimed])


def caption(summary: Mapping[str, Any]) -> str:
    return f"{what_ran(summary)}. Percent; mean ± standard deviation over seeds."


def study_table(summary: Mapping[str, Any]) -> Table:
    rows = [line.cells() for line in lines(summary)]
    return Table(caption(summary), (*HEADINGS, *FIGURES), rows, len(HEADINGS), summary["notes"])


def table_files(summary: Mapping[str, Any]) -> Files:
    """The CSV has each mean and deviation in a column of its own."""
    table = study_table(summary)
    header = ["data", *HEADINGS, *(name + ending for name in FIGURES for ending in ("", " sd"))]
    numbers = [
        [summary["data"]["name"], *line.heading, *(each.get(key) for each in line.figures for key in ("mean", "sd"))]
        for line in lines(summary)
    ]
    apart = replace(table, header=header, rows=numbers)
    return {"results.md": table.markdown(), "results.tex": table.latex(), "results.csv": apart.csv()}


def _as_text(figure: Spread) -> str:
    return " ± ".join(f"{value:.1f}" for value in figure.values() if value is not None)
