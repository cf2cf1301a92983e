"""Writing a split or a fit's labels as a table that reads back the same, and is safe to open in a spreadsheet."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from czsl_models.data.dataset import SPLITS, USUAL_HEADERS, Dataset
from czsl_models.data.label_table import CHOSEN, RANDOM, Column, ColumnInfo, LabelTable, Values
from czsl_models.errors import InputError, check_is_new
from czsl_models.io.archive_paths import lasting_path
from czsl_models.io.files import atomic

PAIRS_FORMAT = "1"  # a state and an object
COLUMNS_FORMAT = "2"  # any columns, which the table describes
FORMATS = (PAIRS_FORMAT, COLUMNS_FORMAT)
FORMAT_COLUMN = "czsl_format"
KIND_COLUMN = "czsl_kind"
DIGEST_COLUMN = "czsl_sha256"  # by which `--keep` knows a picture that has moved
COLUMNS_COLUMN = "czsl_columns"
DRAWN_COLUMN = "czsl_drawn"
MISSING = "NA"  # the cell of an unknown set
AFTER_LABELS = ("group", "split", KIND_COLUMN, FORMAT_COLUMN, DIGEST_COLUMN)

# A spreadsheet runs a cell that starts with one of the first four; a reader trims the space; the last is the escape.
ESCAPED = ("=", "+", "-", "@", " ", "'")


def write_table(dataset: Dataset, path: Path) -> None:
    """Write an experiment's split."""
    rows = ([*cells, dataset.kind, PAIRS_FORMAT, digest] for *cells, digest in _rows(dataset, path.parent.resolve()))
    _write(path, ["path", *USUAL_HEADERS, *AFTER_LABELS], rows)


def write_labels(table: LabelTable, path: Path) -> None:
    """Write a fit's pictures. Unless its columns are a plain state and object, the first row describes them."""
    columns = table.columns
    pictures = table.pictures
    folder = path.parent.resolve()
    plain = [ColumnInfo(header=header, kind="one", names=()) for header in USUAL_HEADERS]
    described = list(map(_described, columns))
    is_plain = described == plain
    header = ["path", *(column_title(column.header) for column in columns), *AFTER_LABELS]
    kind = "synthetic" if table.synthetic else "own"
    version = PAIRS_FORMAT if is_plain else COLUMNS_FORMAT
    rows = []
    for row, group in enumerate(pictures.groups or ("",) * len(table)):
        labels = [_label_cell(column, column.values[row]) for column in columns]
        rows.append(
            [path_cell(pictures.paths[row], folder), *labels, group, "train", kind, version, pictures.digests[row]]
        )
    if table.chosen:
        header.append(DRAWN_COLUMN)
        for row, cells in enumerate(rows):
            cells.append(CHOSEN if row in table.chosen else RANDOM)
    if not is_plain:
        rows = rows or [[""] * len(header)]
        header.append(COLUMNS_COLUMN)
        for cells in rows:
            cells.append("")
        rows[0][-1] = json.dumps(list(map(asdict, described)), ensure_ascii=False)
    _write(path, header, rows)


def column_title(header: str) -> str:
    """The header under which a column of labels is written, so that it is not taken for one of the table's own."""
    is_taken = re.sub(r"\W", "", header.lower()) in ("path", *AFTER_LABELS, COLUMNS_COLUMN, DRAWN_COLUMN)
    return f"label {header}" if is_taken or header.startswith(ESCAPED) else header


def _described(column: Column) -> ColumnInfo:
    """What the table must say of a column. The cells give its names, unless their order matters or some are unused."""
    return replace(column.info, names=column.names if column.kind == "ordered" or column.is_listed else ())


def _label_cell(column: Column, values: Values) -> str:
    if column.kind != "set":
        return column.text(values)
    return MISSING if values is None else json.dumps([column.names[value] for value in values], ensure_ascii=False)


def _write(path: Path, header: list[str], rows: Iterable[list[str]]) -> None:
    # The byte-order mark tells spreadsheets that the text is UTF-8.
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        table.writerows(map(escape, cells) for cells in rows)


def escape(cell: str) -> str:
    """The cell in a form that a spreadsheet keeps as text."""
    return f"'{cell}" if cell.startswith(ESCAPED) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(ESCAPED) else cell


def _rows(dataset: Dataset, folder: Path) -> Iterator[list[str]]:
    states, objects = dataset.vocabulary.states, dataset.vocabulary.objects
    for name in SPLITS:
        split = dataset.splits[name]
        groups = split.groups or ("",) * len(split)
        for path, (state, obj), group, digest in zip(split.paths, split.labels, groups, split.digests, strict=True):
            yield [path_cell(path, folder), states[state], objects[obj], group, name, digest]
        for state, obj in sorted(set(split.pairs).difference(split.labels)):
            yield ["", states[state], objects[obj], "", name, ""]


def path_cell(path: Path, folder: Path) -> str:
    """Pictures below the table's folder get relative paths, so that the two can move together.

    A path that is not UTF-8 can be written only as a URI, whose escapes stand for bytes.
    """
    path = lasting_path(path)
    cell = (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
    return cell if cell.encode(errors="replace").decode() == cell else path.as_uri()


def check_new_table(path: Path) -> None:
    check_is_new(path)
    if path.suffix.lower() != ".csv":
        raise InputError(f"--out {str(path)!r} must end in .csv.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {str(folder)!r}. Give another --out.")
