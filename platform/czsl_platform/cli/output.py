"""Where commands print. Results go to standard output; progress, warnings and errors go to standard error."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from czsl_models.data.findings import printable
from czsl_models.io.progress import Advance, showing
from czsl_models.io.uris import redacted, without_credentials
from czsl_platform.logs import logging_to


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every line and every cell of a table passes here, before it is folded."""
        return super().render_str(without_credentials(text), **options)


# Users' names and paths are text: rich must find neither markup nor emoji codes in them.
out = _Console(markup=False, emoji=False, highlight=False)
err = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_text(text: str, style: str = "") -> None:
    """Print a result with no line breaks added, so that a path or a command in it can be copied whole."""
    out.print(text, style=style, soft_wrap=True)


def print_rows(header: Sequence[str], rows: Iterable[Sequence[str]], is_compact: bool = False) -> None:
    """Print a table of texts. A cell that is too wide is folded, and never cut."""
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1) if is_compact else (0, 1))
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    out.print(table)


def print_json(value: object) -> None:
    print(json.dumps(redacted(value), indent=2, allow_nan=False))


@contextmanager
def showing_progress() -> Iterator[None]:
    """Print czsl's log, and in a terminal show long jobs as bars."""
    with ExitStack() as stack:
        stack.enter_context(logging_to(_Printer()))
        if err.is_terminal:
            stack.enter_context(showing(_bar))
        yield


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            err.print(f"warning: {record.getMessage()}", style="yellow", soft_wrap=True)
        else:
            err.print(record.getMessage(), soft_wrap=True)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(without_credentials(description), total=total)
        yield lambda amount: bar.advance(task, amount)
