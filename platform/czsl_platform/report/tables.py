"""A table of text as Markdown, LaTeX or CSV. Users' labels stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from czsl_models.data.splits.export import escape

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
PAGE_ROWS = 45  # more need LaTeX's package longtable

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # how many of the first columns are not figures
    notes: Sequence[str] = ()

    @property
    def texts(self) -> list[list[str]]:
        """The rows, with figures to one decimal."""
        return [list(map(_as_text, row)) for row in self.rows]

    def markdown(self) -> bytes:
        def plain(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))

        header, *body = (f"| {' | '.join(map(plain, row))} |" for row in (self.header, *self.texts))
        notes = (f"- {plain(note)}" for note in self.notes)
        lines = [plain(self.caption), "", header, "|---" * len(self.header) + "|", *body, "", *notes]
        return ("\n".join(lines).strip() + "\n").encode()

    def latex(self) -> bytes:
        def plain(text: str) -> str:
            words = " ".join(text.split())
            escaped = re.sub(r"[\\~^±&%$#_{}]", lambda found: LATEX.get(found[0], "\\" + found[0]), words)
            return re.sub(r"[<>|]", r"$\g<0>$", escaped)

        # The braces keep a label that starts with [ or * from being read as part of the line break before it.
        header, *body = (
            " & ".join(["{" + plain(row[0]) + "}", *map(plain, row[1:])]) + r" \\" for row in (self.header, *self.texts)
        )
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        title = plain(" ".join([self.caption, *self.notes]))
        caption, lines = rf"\caption{{{title}}}", [header, r"\hline", *body]
        if len(body) > PAGE_ROWS:
            lines = [rf"\begin{{longtable}}{{{columns}}}", rf"{caption} \\", *lines, r"\end{longtable}"]
        else:
            lines = [
                r"\begin{table}",
                caption,
                rf"\begin{{tabular}}{{{columns}}}",
                *lines,
                r"\end{tabular}",
                r"\end{table}",
            ]
        return "\n".join([*lines, ""]).encode()

    def csv(self) -> bytes:
        """The figures are unrounded. CSV has no place for a caption, so each row ends with it."""
        about = " ".join([self.caption, *self.notes])
        text = io.StringIO()
        rows: list[list[Cell]] = [[*self.header, "about"], *([*row, about] for row in self.rows)]
        csv.writer(text).writerows([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        return text.getvalue().encode("utf-8-sig")  # the mark tells spreadsheets that it is UTF-8


def _as_text(cell: Cell) -> str:
    return "" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
