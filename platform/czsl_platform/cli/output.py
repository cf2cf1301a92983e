"""Where commands print. Results go to standard output; progress, warnings and errors go to standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tyro
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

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


def print_json(value: object) -> None:
    print(json.dumps(redacted(value), indent=2, allow_nan=False))


def parse_words(target: Any, words: list[str], **options: Any) -> Any:
    """`tyro.cli`. Its errors fold the words that they quote, so it first gets them without their credentials."""
    if redacted(words) != words:
        tyro.cli(target, args=redacted(words), **options)
    return tyro.cli(target, args=words, **options)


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
        text, is_warning = record.getMessage(), record.levelno >= logging.WARNING
        err.print(f"warning: {text}" if is_warning else text, style="yellow" if is_warning else "", soft_wrap=True)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(without_credentials(description), total=total)
        yield lambda amount: bar.advance(task, amount)
