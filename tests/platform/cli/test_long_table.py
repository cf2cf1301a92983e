import io

import pytest
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from czsl_platform.cli.long_table import PrintedColumn, print_long_table

COLUMNS = [
    PrintedColumn("picture", ["new/a.png", "", "a folder/with spaces/" + "long" * 12 + " name.png", "写真/" * 12]),
    PrintedColumn("state", ["[red]", "dark blue", "café", "赤"]),
    PrintedColumn("probability", ["100.0%", "0.1%", "55.5%", "3.0%"], is_right_aligned=True),
]
IS_DIM = [False, True, False, False]


def printed(draw, width, is_terminal):
    """Each character with its style."""
    console = Console(
        file=io.StringIO(), width=width, force_terminal=is_terminal, color_system="standard" if is_terminal else None
    )
    draw(console)
    text = Text.from_ansi(console.file.getvalue())
    return [(mark, mark.strip() and text.get_style_at_offset(console, at)) for at, mark in enumerate(text.plain)]


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("width", [200, 80, 51])
def test_it_looks_like_richs_table(width, is_terminal):
    table = Table(box=box.SIMPLE_HEAD)
    for column in COLUMNS:
        table.add_column(column.heading, overflow="fold", justify="right" if column.is_right_aligned else "left")
    for at, is_dim in enumerate(IS_DIM):
        table.add_row(*(Text(column.cells[at]) for column in COLUMNS), style="dim" if is_dim else "")
    fast = printed(lambda console: print_long_table(console, COLUMNS, IS_DIM), width, is_terminal)
    assert fast == printed(lambda console: console.print(table), width, is_terminal)
