"""`czsl compare OLD NEW --data LATER`, for two saved models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from czsl_models.data.config import SourceName
from czsl_models.data.findings import printable
from czsl_models.errors import InputError
from czsl_models.saved.files import DESCRIPTION
from czsl_platform.cli.output import print_json, print_rows, print_text
from czsl_platform.cli.table_flags import TableFlags
from czsl_platform.cli.words import parse_words, split_at_first_flag, wants_help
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
    words, flag_words = split_at_first_flag(argv)
    if not wants_help(argv):
        _check_models(words)
    options = {"prog": "czsl compare OLD NEW", "config": [tyro.conf.FlagCreatePairsOff]}
    flags = parse_words(CompareSaved, flag_words, **options)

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
    print_text(f"{comparison.data}: {comparison.pictures:,} pictures", style="bold")
    print_text(f"old: {comparison.old}\nnew: {comparison.new}")
    results = dict(comparison.labels)
    if len(comparison.overall_labels) > 1:
        results = {" + ".join(comparison.overall_labels): comparison.overall} | results
    header = ("percent right", "pictures", "old", "new", "new - old", "95% interval", "verdict")
    rows = [[name, *_cells(result)] for name, result in results.items() if result]
    print_rows(header, rows, is_compact=True)
    if comparison.not_compared:
        print_text(printable(f"Only one model has: {', '.join(comparison.not_compared)}."))
    _print_disagreements(comparison)
    print_text(_verdict(comparison), style="bold")


def _cells(result: "PairedResult") -> list[str]:
    difference = result.difference
    interval = interval_text(difference.interval) if difference.interval else ""
    accuracies = [f"{rate.value:.1f}" for rate in (result.old, result.new)]
    return [f"{result.new.pictures:,}", *accuracies, f"{difference.mean:+z.1f}", interval, VERDICTS[result.better]]


def _print_disagreements(comparison: "SavedComparison") -> None:
    disagreements = comparison.disagreements
    pictures = len({disagreement.path for disagreement in disagreements})
    more = ". The old model's wins come first, and --json lists all." if len(disagreements) > SHOWN else ""
    print_text(f"Pictures on which they differ: {pictures:,}{more}")
    rows = [(row.path, row.column, row.label, row.old or "", row.new or "") for row in disagreements[:SHOWN]]
    if rows:
        print_rows(("picture", "column", "label", "old", "new"), rows)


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
