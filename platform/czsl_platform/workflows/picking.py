"""`czsl pick` and `czsl search`. They start no run, and write nothing but the store and the table of picks."""

import csv
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl_models.backbones.load import keeping_backbones
from czsl_models.data.config import CollectionConfig
from czsl_models.data.dataset import WITH_COPIES
from czsl_models.data.files.discovery import TableFile, all_tables, label_tables
from czsl_models.data.findings import printable
from czsl_models.data.store import leasing
from czsl_models.data.tables.cells import label_cell
from czsl_models.data.tables.writing import (
    DRAWN_COLUMN,
    FORMAT_COLUMN,
    PAIRS_FORMAT,
    check_new_table,
    column_title,
    escape,
)
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import lasting_path
from czsl_models.io.files import atomic
from czsl_models.output_locks import new_file
from czsl_models.tagging.collection import Collection, GivenLabel
from czsl_models.tagging.picking import Draft
from czsl_platform.execution.trainer import same_torch_state

logger = logging.getLogger(__name__)


def pick_pictures(config: CollectionConfig, count: int, out: Path | None) -> list[dict[str, str]]:
    """The rows of a table to fill in, which is also written if there is an `out`."""
    _check_count(count)
    if out:
        check_new_table(out)
    with _using_the_store():
        collection = Collection.open(config)
        logger.info(f"Data: {len(collection.pictures):,} pictures, of which {len(collection.labels):,} have a label")
        draft = Draft(collection, collection.labels, seed=config.seed)
        picks = draft.next_batch(count)
        if not picks:
            raise InputError(
                f"every picture in {printable(config.data)} has a label. Add rows with no label; "
                "or save the table as labels.csv in the folder of all the pictures, and give that folder."
            )
        if not draft.can_suggest:
            lacking = "this backbone has no text, and needs labels" if draft.columns else "there are no --names"
            logger.warning(f"all the pictures are drawn at random, since {lacking} to choose by")
    unknown = (None,) * len(collection.columns)
    rows = _as_rows(collection, {pick.row: GivenLabel(unknown, pick.drawn) for pick in picks})
    if out and collection.labels and _becomes_the_table(out, Path(config.data).expanduser()):
        logger.info(printable(f"The folder's labels will be read from {out}, so it starts with those that it has now"))
        _write(out, [*_as_rows(collection, collection.labels), *rows])
    elif out:
        _write(out, rows)
    return rows


def search_pictures(config: CollectionConfig, text: str | None, like: Path | None, count: int) -> list[dict[str, Any]]:
    """The `path` and `score` of the pictures that suit a text or look `like` a picture, the best first."""
    _check_count(count)
    if (text is None) == (like is None):
        raise InputError("give either a text to search for, or --like PICTURE")
    with _using_the_store():
        collection = Collection.open_to_search(config)
        matches = collection.search_like(like.expanduser(), count) if like else collection.search(str(text), count)
    return [{"path": str(lasting_path(match.path)), "score": match.score} for match in matches]


@contextmanager
def _using_the_store() -> Iterator[None]:
    with same_torch_state(), leasing(), keeping_backbones():
        yield


def _check_count(count: object) -> None:
    if not isinstance(count, int) or count < 1:
        raise InputError(f"--count must be a whole number of at least 1, not {count!r}")


def _becomes_the_table(out: Path, folder: Path) -> bool:
    """Whether a new table would be read in place of the folder's present table, or of its folders' names."""
    out, folder = out.resolve(), folder.resolve()
    return folder.is_dir() and label_tables(folder, [out, *all_tables(folder)]) == [TableFile(out)]


def _as_rows(collection: Collection, labels: Mapping[int, GivenLabel]) -> list[dict[str, str]]:
    """Paths are absolute, so that the rows can be pasted into any table. Any groups that the data gives go along."""
    pictures = collection.pictures
    rows = []
    has_groups = any(group and not group.endswith(WITH_COPIES) for group in pictures.groups)
    for picture, label in labels.items():
        path = lasting_path(pictures.paths[picture])
        row = {"path": str(path) if str(path).isprintable() else path.as_uri()}
        for column, names in zip(collection.columns, label.values, strict=True):
            row[column_title(column.header)] = label_cell(names, is_set=column.kind == "set")
        if has_groups:
            row["group"] = pictures.groups[picture]
        rows.append(row | {DRAWN_COLUMN: label.drawn})
    return rows


def _write(out: Path, rows: list[dict[str, str]]) -> None:
    """A row with a cell that a spreadsheet would run is escaped, and marked so that a reader undoes that."""
    written = []
    for row in rows:
        escaped = {header: escape(cell) for header, cell in row.items()}
        written.append(row if escaped == row else escaped | {FORMAT_COLUMN: PAIRS_FORMAT})
    header = dict.fromkeys(name for row in written for name in row)
    with new_file(out), atomic(out) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, list(header))
        table.writeheader()
        table.writerows(written)
