"""Writing a split as a table that reads back to the same data set, and is safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from czsl_models.data.dataset import SPLITS, Dataset, pairs_of
from czsl_models.errors import InputError, check_is_new
from czsl_models.io.files import atomic
from czsl_models.io.origins import lasting_path

FORMAT = "1"
FORMAT_COLUMN = "czsl_format"
KIND_COLUMN = "czsl_kind"
DIGEST_COLUMN = "czsl_sha256"  # by which `--keep` knows a picture that has moved

# A spreadsheet runs a cell that starts with one of the first four; a reader trims the space; the last is the escape.
ESCAPED = ("=", "+", "-", "@", " ", "'")


def write_table(dataset: Dataset, path: Path) -> None:
    # The byte-order mark tells spreadsheets that the text is UTF-8.
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        labels = [*state_roles(len(dataset.headers) - 1), "object"]
        table.writerow(["path", *labels, "group", "split", KIND_COLUMN, FORMAT_COLUMN, DIGEST_COLUMN])
        rows = _rows(dataset, path.parent.resolve())
        table.writerows([*map(escape, cells), dataset.kind, FORMAT, digest] for *cells, digest in rows)


def state_roles(count: int) -> list[str]:
    """What the columns of so many attributes are called while they are read, and in a table that czsl writes."""
    return ["state", *(f"state {number}" for number in range(2, count + 1))]


def escape(cell: str) -> str:
    return f"'{cell}" if cell.startswith(ESCAPED) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(ESCAPED) else cell


def _rows(dataset: Dataset, folder: Path) -> Iterator[list[str]]:
    """Pictures below the table's folder get relative paths, so that the two can move together."""
    states, objects = dataset.vocabulary.states, dataset.vocabulary.objects
    for name in SPLITS:
        split = dataset.splits[name]
        groups = split.groups or ("",) * len(split)
        for path, tags, group, digest in zip(split.paths, split.all_tags(), groups, split.digests, strict=True):
            for labels in zip_longest(*dataset.named(tags), fillvalue=""):  # a second value takes a second row
                yield [_path_cell(lasting_path(path), folder), *labels, group, name, digest]
        for state, obj in sorted(set(split.pairs).difference(pairs_of(split.all_tags()))):
            yield ["", states[state], objects[obj], "", name, ""]


def _path_cell(path: Path, folder: Path) -> str:
    """A path that is not UTF-8 can be written only as a URI, whose escapes stand for bytes."""
    cell = (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
    return cell if cell.encode(errors="replace").decode() == cell else path.as_uri()


def check_new_table(path: Path) -> None:
    check_is_new(path)
    if path.suffix.lower() != ".csv":
        raise InputError(f"--out {str(path)!r} must end in .csv.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {str(folder)!r}. Give another --out.")
