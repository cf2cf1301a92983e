"""A table as text, Markdown, LaTeX or CSV. Users' labels stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from czsl_models.core.results import Interval
from czsl_models.data.tables.writing import escape
from czsl_platform.report.private_paths import cut_in_prose
from czsl_platform.runs.records import Figure

Cell = str | int | float | Figure | None

LATEX_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--",
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}
PAGE_ROWS = 45  # more need the package longtable


@dataclass(frozen=True)
class ReportTable:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # how many of the first columns are not figures
    notes: Sequence[str] = ()

    @property
    def parts(self) -> list[list[tuple[str, str]]]:
        """Each cell as its value and its interval, which are shown one above the other."""
        return [list(map(as_parts, row)) for row in self.rows]

    @property
    def texts(self) -> list[list[str]]:
        return [list(map(as_text, row)) for row in self.rows]

    def markdown(self) -> bytes:
        def escaped(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", cut_in_prose(" ".join(text.split())))

        header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (self.header, *self.texts))
        notes = (f"- {escaped(note)}" for note in self.notes)
        lines = [escaped(self.caption), "", header, "|---" * len(self.header) + "|", *body, "", *notes]
        return ("\n".join(lines).strip() + "\n").encode()

    def latex(self) -> bytes:
        header, *body = ([latex_text(cell) for cell in row] for row in (self.header, *self.texts))
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        return latex_table(" ".join([self.caption, *self.notes]), columns, [header], body)

    def csv(self) -> bytes:
        """Unrounded, with each deviation and bound in a column of its own. Each row ends with the caption."""
        with_figures = {column for row in self.rows for column, cell in enumerate(row) if isinstance(cell, Figure)}

        def line(cells: Sequence[Cell], about: str) -> list[Cell]:
            values: list[Cell] = []
            bounds: list[Cell] = []
            for column, cell in enumerate(cells):
                if column not in with_figures:
                    values.append(cell)
                elif isinstance(cell, str):
                    values += [cell, f"{cell} sd"]
                    bounds += [f"{cell} low", f"{cell} high"]
                else:
                    mean, sd, interval = cell if isinstance(cell, Figure) else (cell, None, None)
                    values += [mean, sd]
                    bounds += interval or (None, None)
            return [escape(cut_in_prose(cell)) if isinstance(cell, str) else cell for cell in (*values, *bounds, about)]

        about = " ".join([self.caption, *self.notes])
        text = io.StringIO()
        csv.writer(text).writerows([line(self.header, "about"), *(line(row, about) for row in self.rows)])
        return text.getvalue().encode("utf-8-sig")  # the mark tells spreadsheets that it is UTF-8


def as_parts(cell: Cell) -> tuple[str, str]:
    """A cell's value and its interval, as text."""
    if cell is None:
        return "", ""
    if isinstance(cell, float):
        return f"{cell:.1f}", ""
    if not isinstance(cell, Figure):
        return str(cell), ""
    spread = "" if cell.sd is None else f" ± {cell.sd:.1f}"
    interval = interval_text(cell.interval) if cell.interval else ""
    return f"{cell.mean:z.1f}{spread}", interval


def as_text(cell: Cell) -> str:
    value, interval = as_parts(cell)
    return f"{value} ({interval})" if interval else value


def interval_text(interval: Interval) -> str:
    low, high = (f"{bound:z.1f}".replace("100.0", "100") for bound in interval)
    return f"{low} to {high}" if low.startswith("-") else f"{low}\N{EN DASH}{high}"


def latex_text(text: str) -> str:
    """Text that LaTeX sets as it is."""
    return cut_in_prose(" ".join(text.split())).translate(str.maketrans(LATEX_COMMANDS))


def latex_table(caption: str, columns: str, head: Sequence[Sequence[str]], body: Sequence[Sequence[str]]) -> bytes:
    """A table's LaTeX source.

    Args:
        caption: Plain text, which is escaped here.
        columns: LaTeX's column specification, such as `l|cc`.
        head: The rows of headings, whose cells are LaTeX already.
        body: The other rows, whose cells are LaTeX already.
    """
    title = rf"\caption{{{latex_text(caption)}}}"
    lines = [r"\hline", *map(_latex_line, head), r"\hline", *map(_latex_line, body), r"\hline"]
    size = r"\scriptsize\setlength{\tabcolsep}{2.5pt}" if len(columns) > 6 else ""
    if len(body) > PAGE_ROWS:
        lines = ["{" + size, rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *lines, r"\end{longtable}}"]
    else:
        lines = [rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"]
        lines = [r"\begin{table*}", title, r"\centering" + size, *lines, r"\end{table*}"]
    return "\n".join([*lines, ""]).encode()


def _latex_line(cells: Sequence[str]) -> str:
    """The braces keep a label that starts with [ or * from being read as part of the line break before it."""
    return " & ".join([f"{{{cells[0]}}}", *cells[1:]]) + r" \\"
