"""`czsl compare OLD NEW --data LATER`, for two saved models."""

from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from rich import box
from rich.table import Column, Table

from czsl_models.data.config import SourceName
from czsl_models.data.findings import printable
from czsl_models.errors import InputError
from czsl_models.saved.files import DESCRIPTION
from czsl_platform.cli.output import out, parse_words, print_json
from czsl_platform.cli.table_flags import TableFlags
from czsl_platform.report.tables import interval_text

if TYPE_CHECKING:
    from czsl_platform.workflows.saved_model.compare import PairedResult, SavedComparison

USAGE = "czsl compare OLD/best NEW/best --data LATER"
SHOWN = 10  # of the answers that differ
VERDICTS = {"new": "new is better", "old": "old is better", None: "cannot tell"}


class CompareSaved(TableFlags):
    """Compare two saved models on labelled pictures that neither was trained on."""

    data: SourceName
    """The labelled pictures. Each model reads them with the columns and flags that it was fitted with."""
    device: str | None = None
    """cpu, cuda or cuda:N. None is a GPU if there is one that works."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as JSON, with every answer that differs."""


def is_saved_model(word: str) -> bool:
    try:
        return Path(word, DESCRIPTION).is_file()
    except OSError:  # such as a name that is too long for a file
        return False


def main(argv: list[str]) -> None:
    """`argv` has the words after `compare`: the two models, and then the flags."""
    words = list(takewhile(lambda word: not word.startswith("-"), argv))
    if not {"-h", "--help"} & set(argv):
        _check_models(words)
    options = {"prog": "czsl compare OLD NEW", "config": [tyro.conf.FlagCreatePairsOff]}
    flags = parse_words(CompareSaved, argv[len(words) :], **options)

    from czsl_platform.workflows.saved_model.compare import compare_models

    old, new = map(Path, words)
    comparison = compare_models(old, new, flags.table_config(), flags.device)
    if flags.as_json:
        print_json(comparison.model_dump(mode="json"))
    else:
        _print_comparison(comparison)


def _check_models(words: list[str]) -> None:
    for word in words:
        if not is_saved_model(word):
            raise InputError(
                f"{word!r} is not a saved model: it is no folder with a {DESCRIPTION}. A run keeps its model in "
                f"RUN/best. Give two saved models, as in `{USAGE}`, or only the names of models to train."
            )
    if len(words) != 2:
        raise InputError(f"give two saved models, not {len(words)}: {USAGE}. `czsl evaluate` checks one.")


def _print_comparison(comparison: "SavedComparison") -> None:
    out.print(f"{comparison.data}: {comparison.pictures:,} pictures", style="bold", soft_wrap=True)
    out.print(f"old: {comparison.old}\nnew: {comparison.new}", soft_wrap=True)
    results = dict(comparison.labels)
    if len(comparison.overall_labels) > 1:
        results = {" + ".join(comparison.overall_labels): comparison.overall} | results
    header = ("percent right", "pictures", "old", "new", "new - old", "95% interval", "verdict")
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for name, result in results.items():
        if result:
            table.add_row(printable(name), *_cells(result))
    out.print(table)
    if comparison.not_compared:
        out.print(printable(f"Only one model has: {', '.join(comparison.not_compared)}."), soft_wrap=True)
    _print_disagreements(comparison)
    out.print(_verdict(comparison), style="bold", soft_wrap=True)


def _cells(result: "PairedResult") -> list[str]:
    difference = result.difference
    interval = interval_text(difference.interval) if difference.interval else ""
    accuracies = [f"{rate.value:.1f}" for rate in (result.old, result.new)]
    return [f"{result.new.pictures:,}", *accuracies, f"{difference.mean:+z.1f}", interval, VERDICTS[result.better]]


def _print_disagreements(comparison: "SavedComparison") -> None:
    disagreements = comparison.disagreements
    pictures = len({item.path for item in disagreements})
    more = ". The old model's wins come first, and --json lists all." if len(disagreements) > SHOWN else ""
    out.print(f"Pictures on which they differ: {pictures:,}{more}", soft_wrap=True)
    header = ("picture", "column", "label", "old", "new")
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for item in disagreements[:SHOWN]:
        table.add_row(*map(printable, (item.path, item.column, item.label, item.old or "", item.new or "")))
    if disagreements:
        out.print(table)


def _verdict(comparison: "SavedComparison") -> str:
    if comparison.all_trained_on:
        return "Each of these pictures was trained on, so the figures do not say which model is better."
    sentences = []
    for side in ("new", "old"):
        headers = [header for header, result in comparison.labels.items() if result and result.better == side]
        if len(comparison.overall_labels) > 1 and comparison.overall and comparison.overall.better == side:
            headers.insert(0, "the overall answer")
        if headers:
            sentences.append(printable(f"The {side} model is better for {', '.join(headers)}."))
    return " ".join(sentences) or "These pictures do not show that either model is better."
