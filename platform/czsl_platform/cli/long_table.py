"""Printing a table of very many rows. It looks like rich's `SIMPLE_HEAD`, which takes a millisecond for each row."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

EDGE, GAP = "  ", "   "  # beside the table, and between its columns
BOLD, DIM = Style(bold=True), Style(dim=True)


class PrintedColumn(NamedTuple):
    heading: str
    cells: Sequence[str]  # printable text
    is_right_aligned: bool = False


def print_long_table(console: Console, columns: Sequence[PrintedColumn], is_dim: Sequence[bool]) -> None:
    """Print the columns, and dim the rows that `is_dim` marks. Text that does not fit is folded within its column."""
    distinct_texts = [{column.heading, *column.cells} for column in columns]
    widths = [max(map(cell_len, texts)) for texts in distinct_texts]
    margins = 2 * len(EDGE) + len(GAP) * (len(columns) - 1)
    while sum(widths) + margins > console.width and max(widths) > 2:  # a wide character takes two cells
        widths[widths.index(max(widths))] -= 1
    laid_out = [  # for each column, the lines of each of its texts
        {text: _lines(text, width, column.is_right_aligned) for text in texts}
        for column, texts, width in zip(columns, distinct_texts, widths, strict=True)
    ]

    def row(cells: Sequence[list[str]]) -> str:
        return "".join(
            f"{EDGE}{GAP.join([part or ' ' * width for part, width in zip(parts, widths, strict=True)])}{EDGE}\n"
            for parts in zip_longest(*cells)
        )

    blank = Segment(" " * (sum(widths) + margins) + "\n")
    rule = ("-" if console.options.ascii_only else "─") * (sum(widths) + margins - 2)
    headings = [lines[column.heading] for column, lines in zip(columns, laid_out, strict=True)]
    height = max(map(len, headings))
    head = row([[""] * (height - len(lines)) + lines for lines in headings])
    rows = zip(*(map(lines.get, column.cells) for column, lines in zip(columns, laid_out, strict=True)), strict=True)
    body = [Segment(row(cells), DIM if dim else None) for cells, dim in zip(rows, is_dim, strict=True)]
    console.print(Segments([blank, Segment(head, BOLD), Segment(f" {rule} \n"), *body, blank]), crop=False)


def _lines(text: str, width: int, is_right_aligned: bool) -> list[str]:
    """A cell's lines, each padded to the width."""
    lines = [text] if cell_len(text) <= width else _folded(text, width)
    pads = [" " * (width - cell_len(line)) for line in lines]
    return [pad + line if is_right_aligned else line + pad for line, pad in zip(lines, pads, strict=True)]


def _folded(text: str, width: int) -> list[str]:
    """Break between words, and inside a word that is longer than a line."""
    lines = [""]
    for word in re.findall(r" *[^ ]+ *", text):
        if cell_len(lines[-1] + word.rstrip()) <= width:
            lines[-1] += word
        else:
            lines += chop_cells(word.rstrip(), width)
            lines[-1] += word[len(word.rstrip()) :]
    return [line.rstrip() for line in lines if line]
