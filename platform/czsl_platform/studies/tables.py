"""A study's results as a table, in Markdown, CSV and LaTeX. Labels stay text in each."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from czsl_models.data.dataset import WORLDS, World
from czsl_models.data.export import escape
from czsl_models.files import atomic
from czsl_models.papers import Figures

TEST_METRICS = ("auc_exact", "auc", "hm", "seen", "unseen")
HEADINGS = ("row", "world", "scale", "seeds")
FIGURES = ("val auc_exact", *(f"test {name}" for name in TEST_METRICS))
SCALES = {"log": "test", "probability": "test_probability"}
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}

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
    backbones = (each["name"] + (f" ({each['note']})" if each["note"] else "") for each in summary["backbones"])
    return (
        f"{summary['study']} on {summary['data']['name']} with {' and '.join(backbones)}. "
        "Percent; mean ± standard deviation over seeds."
    )


def write_tables(summary: Mapping[str, Any], folder: Path) -> list[Path]:
    table, paths = list(lines(summary)), [folder / f"results.{ending}" for ending in ("md", "tex", "csv")]
    cells = [[*HEADINGS, *FIGURES], *(line.cells() for line in table)]
    about = " ".join([caption(summary), *summary["notes"]])
    texts = _markdown(cells, caption(summary), summary["notes"]), _latex(cells, about)
    for path, text in zip(paths, texts, strict=False):
        with atomic(path) as spare:
            spare.write_text(text, encoding="utf-8")
    with atomic(paths[-1]) as spare, spare.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["data", *HEADINGS, *(name + ending for name in FIGURES for ending in ("", " sd")), "about"])
        for line in table:
            numbers = (figure.get(key) for figure in line.figures for key in ("mean", "sd"))
            writer.writerow([*map(escape, (summary["data"]["name"], *line.heading)), *numbers, escape(about)])
    return paths


def _as_text(figure: Spread) -> str:
    return " ± ".join(f"{value:.1f}" for value in figure.values() if value is not None)


def _markdown(cells: list[list[str]], title: str, notes: list[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))

    header, *body = (f"| {' | '.join(map(plain, row))} |" for row in cells)
    rule = "|---" * len(cells[0]) + "|"
    return (
        "\n".join([plain(title), "", header, rule, *body, "", *(f"- {plain(note)}" for note in notes)]).strip() + "\n"
    )


def _latex(cells: list[list[str]], title: str) -> str:
    def plain(text: str) -> str:
        escaped = re.sub(r"[\\~^±&%$#_{}]", lambda found: LATEX.get(found[0], "\\" + found[0]), " ".join(text.split()))
        return re.sub(r"[<>|]", r"$\g<0>$", escaped)

    # The braces keep a label that starts with [ or * from being read as part of the line break before it.
    header, *body = (" & ".join(["{" + plain(row[0]) + "}", *map(plain, row[1:])]) + r" \\" for row in cells)
    columns = "l" * len(HEADINGS) + "r" * len(FIGURES)
    start = [r"\begin{table}", rf"\caption{{{plain(title)}}}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*start, header, r"\hline", *body, r"\end{tabular}", r"\end{table}"]) + "\n"
