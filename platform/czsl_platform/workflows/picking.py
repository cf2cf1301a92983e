"""`czsl pick` and `czsl search`. They start no run, and write nothing but the store and the table of picks."""

import csv
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl_models.backbones.load import keeping_backbones
from czsl_models.data.config import CollectionConfig
from czsl_models.data.dataset import WITH_COPIES
from czsl_models.data.findings import printable
from czsl_models.data.splits.export import DRAWN_COLUMN, check_new_table, column_title, escape
from czsl_models.data.store import leasing
from czsl_models.errors import InputError
from czsl_models.io.files import atomic
from czsl_models.io.origins import lasting_path
from czsl_models.outputs import new_file
from czsl_models.tagging.collection import Collection
from czsl_models.tagging.picking import Draft, Pick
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
    rows = _as_rows(collection, picks)
    if out:
        with new_file(out), atomic(out) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
            table = csv.DictWriter(file, list(rows[0]))
            table.writeheader()
            table.writerows(rows)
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


def _as_rows(collection: Collection, picks: list[Pick]) -> list[dict[str, str]]:
    """Paths are absolute, so that the rows can be pasted into any table. Any groups that the data gives go along."""
    pictures, rows = collection.pictures, []
    has_groups = any(group and not group.endswith(WITH_COPIES) for group in pictures.groups)
    for pick in picks:
        path = lasting_path(pictures.paths[pick.row])
        row = {"path": str(path) if str(path).isprintable() else path.as_uri()}
        row |= {column_title(column.header): "" for column in collection.columns}
        if has_groups:
            row["group"] = escape(pictures.groups[pick.row])
        rows.append(row | {DRAWN_COLUMN: pick.drawn})
    return rows
