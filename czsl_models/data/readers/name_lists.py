"""A user's lists of candidates: the names of each label (`--names`), and pairs (`--pairs`)."""

import csv
import io
import logging
import re
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import ClassVar

from czsl_models.data import size_limits
from czsl_models.data.config import PairConfig
from czsl_models.data.dataset import prompt_text
from czsl_models.data.files.mirror import mirror
from czsl_models.data.findings import Findings, printable
from czsl_models.data.label_table import ColumnInfo, ColumnKind
from czsl_models.data.listing import NamedPair
from czsl_models.data.spellings import KnownSpellings, name_faults, name_flaw, tidy
from czsl_models.data.tables.cells import as_cell, is_missing
from czsl_models.data.tables.columns import SPELLINGS, NameColumns, header_key, role_of
from czsl_models.data.tables.raw_table import BAD_ROWS, RawTable
from czsl_models.data.tables.reading import read_table
from czsl_models.data.tables.writing import COLUMNS_FORMAT, FORMAT_COLUMN, escape, unescape
from czsl_models.errors import InputError
from czsl_models.io.uris import is_uri, without_credentials

EMPTY_SET = as_cell([])
KINDS: dict[str, ColumnKind] = {"set": "set", "ordered": "ordered", "one": "one"}
WITH_KIND = re.compile(rf"(.+?)\s*[(\[\uff08]\s*({'|'.join(KINDS)})\s*[)\]\uff09]", re.IGNORECASE)
USUAL_TITLES = (  # words that head a column of labels, and are hardly ever one of its names
    *SPELLINGS["label"],
    *SPELLINGS["state"],
    *SPELLINGS["object"],
    *("name", "names", "kind", "type", "thing", "item", "product", "garment", "species", "breed", "variety", "brand"),
    *("colour", "color", "size", "shape", "material", "pattern", "style", "condition", "grade", "severity"),
)
FAULTS_SHOWN = 10

logger = logging.getLogger(__name__)


class AmbiguousHeaderError(InputError):
    """Nothing shows that the first row of a file of names is its header, and not its first names."""


def read_names(source: str | Path, data_headers: Collection[str] = ()) -> tuple[ColumnInfo, ...]:
    """The columns that a file lists, with their names in its order.

    A header that ends in `(set)` is a set, and one that ends in `(ordered)` is a scale from low to high.

    Args:
        source: A table, as a path or a URI.
        data_headers: The headers of the data that the names are for. One of them in the first row makes it a header.

    Raises:
        AmbiguousHeaderError: If the file has one column, whose first cell could be a name.
        InputError: If the file cannot be read, or a column has too few names. Warnings are logged.
    """
    source = str(source)
    flag = f"--names {printable(without_credentials(source))}"
    findings = Findings()
    try:
        table = read_table(mirror(source) if is_uri(source) else Path(source).expanduser(), NameColumns(), findings)
        titles = [title for title in table.header if title and title != FORMAT_COLUMN]
        columns = tuple(_read_column(table, title, findings) for title in titles)
        _check_headers(columns)
    except (InputError, OSError) as error:
        raise InputError(f"{flag}: {getattr(error, 'strerror', None) or error}") from None
    is_one_list = len(columns) == 1  # people type a list without a header, but give a table's columns theirs
    if is_one_list and not (_is_plainly_a_header(table.header) or _is_a_header_of_the_data(columns[0], data_headers)):
        raise AmbiguousHeaderError(
            f"{flag}: its first cell, {titles[0]!r}, could be a header or a name. If the file has no header, add a "
            "first row that says what it lists, such as `label`. If the cell is a header, "
            f"write it as {titles[0] + ' (one)'!r}. If it is a title above the header, remove it."
        )
    findings.report(source)
    return columns


def _is_plainly_a_header(cells: Sequence[str]) -> bool:
    """Whether czsl wrote this row, or a cell of it gives a kind, such as `(set)`, or is a usual word for a label."""
    usual_keys = set(map(header_key, USUAL_TITLES))
    return any(
        cell == FORMAT_COLUMN or WITH_KIND.fullmatch(tidy(cell)) or header_key(cell) in usual_keys for cell in cells
    )


def _is_a_header_of_the_data(column: ColumnInfo, data_headers: Collection[str]) -> bool:
    """A table of 0 and 1 has the names themselves as its headers, so a column counts only if its names are not."""
    keys = set(map(header_key, data_headers))
    return header_key(column.header) in keys and keys.isdisjoint(map(header_key, column.names))


def names_csv(columns: Sequence[ColumnInfo]) -> bytes:
    """A file that `read_names` reads as these columns. A spreadsheet opens it, and runs nothing."""
    header = [f"{column.header} ({column.kind})" for column in columns]
    rows = zip_longest(*(column.names for column in columns), fillvalue="")
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([*map(escape, header), FORMAT_COLUMN])
    table.writerows([*map(escape, names), COLUMNS_FORMAT] for names in rows)
    return text.getvalue().encode("utf-8-sig")


def _read_column(table: RawTable, title: str, findings: Findings) -> ColumnInfo:
    cells = [record.cells[role_of(title)] for record in table.records]
    if FORMAT_COLUMN in table.header:
        title, cells = unescape(title), list(map(unescape, cells))
    header, kind = _header_and_kind(title)
    names: dict[str, str] = {}  # by the text that a model reads
    for name in map(tidy, cells):
        if is_missing(name):
            continue
        flaw = name_flaw(name)
        if flaw:
            raise InputError(printable(f"a name under {header!r} {flaw}."))
        if kind == "set" and name == EMPTY_SET:
            raise InputError(printable(f"{EMPTY_SET} stands for a set with no name. Remove it from under {header!r}."))
        if prompt_text(name) in names:
            findings.warnings.add("these names are listed twice, and counted once", f"{header}: {name}")
        names.setdefault(prompt_text(name), name)
    if not names:
        raise InputError(
            printable(f"the column {header!r} lists no name. The first row must be the header, with the names below.")
        )
    if kind == "set" and len(names) > size_limits.SET_NAMES:
        raise InputError(printable(f"the set {header!r} has more than the limit of {size_limits.SET_NAMES:,} names."))
    return ColumnInfo(header=header, kind=kind, names=tuple(names.values()), is_listed=True)


def _header_and_kind(title: str) -> tuple[str, ColumnKind]:
    with_kind = WITH_KIND.fullmatch(tidy(title))
    if with_kind:
        return with_kind[1], KINDS[with_kind[2].lower()]
    return tidy(title), "one"


def _check_headers(columns: Sequence[ColumnInfo]) -> None:
    keys = [header_key(column.header) for column in columns]
    if not keys:
        raise InputError("it has no header. It needs one such as colour,product, with the names below.")
    if "path" in keys:
        raise InputError("it has a column of paths, as a table of labels does. It should list only the names.")
    for column, key in zip(columns, keys, strict=True):
        if keys.count(key) > 1:
            raise InputError(printable(f"two columns have the header {column.header!r}. Rename one."))


class PairColumns(PairConfig):
    required_columns: ClassVar[tuple[str, ...]] = ("state", "object")


def read_pairs(path: Path, columns: PairColumns, states: Sequence[str], objects: Sequence[str]) -> list[NamedPair]:
    """The pairs that a table lists.

    Args:
        path: A table with a state and an object in each row.
        columns: Its headers, if they are not usual ones.
        states: A model's states. A name that differs from one only in its spelling is read as that one.
        objects: Its objects, likewise.
    """
    findings = Findings()
    try:
        table = read_table(path, columns, findings)
    except (InputError, OSError) as error:
        raise InputError(f"--pairs {path}: {getattr(error, 'strerror', error)}") from None
    known_states, known_objects = KnownSpellings(states), KnownSpellings(objects)
    pairs = []
    for place, cells in table.records:
        state, obj = cells["state"], cells["object"]
        if cells.get(FORMAT_COLUMN):
            state, obj = unescape(state), unescape(obj)
        for fault in name_faults(tidy(state), tidy(obj)):
            findings.faults.add(BAD_ROWS, f"{place}: {fault}")
        pairs.append((known_states[state], known_objects[obj]))
    for paragraph in findings.warnings.paragraphs(FAULTS_SHOWN):
        logger.warning(paragraph)
    if findings.faults:
        raise InputError(f"--pairs {path}: " + "\n".join(findings.faults.paragraphs(FAULTS_SHOWN)))
    if not pairs:
        raise InputError(f"--pairs {path}: it lists no pair")
    return pairs
