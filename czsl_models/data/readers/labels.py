"""A user's table of labels, or all those of a folder, as a listing of pictures."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

from czsl_models.data.dataset import Kind, SplitName
from czsl_models.data.files.discovery import TableFile, consistent, split_of_table
from czsl_models.data.files.locate import Search, locate
from czsl_models.data.findings import Findings, printable
from czsl_models.data.label_table import CHOSEN, RANDOM, ColumnInfo
from czsl_models.data.listing import Listing, NamedPair, PictureRow
from czsl_models.data.readers.split_folders import split_by_folders
from czsl_models.data.spellings import SPLIT_SPELLINGS, cut_names, tidy
from czsl_models.data.tables.cells import ADDRESSES, is_missing, read_paths
from czsl_models.data.tables.columns import (
    HeaderError,
    LabelColumns,
    NoLabelsError,
    box_columns,
    find_columns,
    label_roles,
    names_labels,
    role_of,
    shop_of,
)
from czsl_models.data.tables.one_hot import read_one_hot
from czsl_models.data.tables.raw_table import BAD_ROWS, RawRow, RawTable
from czsl_models.data.tables.reading import read_table
from czsl_models.data.tables.shops import read_shop
from czsl_models.data.tables.writing import (
    COLUMNS_COLUMN,
    DIGEST_COLUMN,
    DRAWN_COLUMN,
    FORMAT_COLUMN,
    FORMATS,
    KIND_COLUMN,
    column_title,
    unescape,
)
from czsl_models.errors import InputError

PAIR_MARKS = "/,;|:+"  # that may stand between a state and its object in one cell

UNLABELLED = "these tables have no labels, and are left out. `czsl predict MODEL TABLE` labels their pictures"


def read_labels(path: Path, config: LabelColumns, findings: Findings, *, keep_split: bool = True) -> Listing:
    """Read one table. Its split is that of its column, or else that of its pictures' folders."""
    return as_listing(TableFile(path), read_label_table(path, config, findings), config, findings, keep_split)


def read_label_table(path: Path, config: LabelColumns, findings: Findings) -> RawTable:
    """A table whose labels stand in columns of names or, if it has none of those, in columns of 0 and 1."""
    notes = Findings()
    try:
        table = read_table(path, config, notes)
    except NoLabelsError:
        notes = Findings()
        one_hot = read_one_hot(path, config, notes)
        if one_hot is None:
            raise
        table = one_hot
    findings.include(notes, "")
    if COLUMNS_COLUMN in table.header:
        return _read_fit_table(table, config)
    if shop := shop_of(table.header, config):
        table, labels = read_shop(shop, table)
        roles = {"path_column": "path", "group_column": config.group_column or "group"}
        return _select(table, labels, config.model_copy(update=roles))._replace(has_unread=False)
    return table


def _read_fit_table(table: RawTable, config: LabelColumns) -> RawTable:
    """A table from `write_labels`, which describes its own columns."""
    _check_format({record.cells.get(role_of(FORMAT_COLUMN), "") for record in table.records})
    description = max((record.cells[role_of(COLUMNS_COLUMN)] for record in table.records), default="")
    try:
        described = TypeAdapter(list[ColumnInfo]).validate_python(json.loads(description))
    except ValueError:
        raise InputError(
            f"its column {COLUMNS_COLUMN} no longer describes its labels. Delete that column, and give --label."
        ) from None
    by_title = {column_title(column.header): column for column in described}
    table = _select(table, list(by_title), config)
    titles = [table.header[table.columns[role]] for role in label_roles(table.columns)]
    columns = tuple(by_title[title] for title in titles if title in by_title)
    records = [record for record in table.records if any(record.cells.values())]  # but for the description
    return table._replace(records=records, described=columns if len(columns) == len(titles) else ())


def _select(table: RawTable, labels: list[str], config: LabelColumns) -> RawTable:
    """Give roles to the columns of a table that was read whole. `labels` are its own, unless the user names others."""
    if not (names_labels(config) or config.known):
        config = config.model_copy(update={"label": tuple(labels)})
    header = ["" if name == COLUMNS_COLUMN else name for name in table.header]
    columns = find_columns(header, config)
    records = [
        RawRow(place, {role: cells[role_of(header[position])] for role, position in columns.items()})
        for place, cells in table.records
    ]
    return RawTable(header, columns, records)


def as_listing(part: TableFile, table: RawTable, config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    path, table_split = part
    folder, kind = path.parent.resolve(), _kind(table)
    has_split = keep_split and bool(table_split or any(record.cells.get("split") for record in table.records))
    records = [RawRow(record.place, _clean(record, kind)) for record in table.records]
    roles = label_roles(table.columns)
    headers = [table.header[table.columns[role]] for role in roles]
    if config.pair_column is not None:
        records = _cut_pairs(records, config, findings)
        roles = headers = ["state", "object"]
    rows: list[PictureRow] = []
    written: list[str] = []  # each row's path, as the table gives it
    pairs: dict[SplitName, set[NamedPair]] = defaultdict(set)
    for place, cells in records:
        split, split_fault = _split(cells, table_split) if has_split else (None, "")
        paths = read_paths(cells["path"])
        group = cells.get("group") or (tidy(min(paths)) if len(paths) > 1 else "")
        labels, digest = tuple(cells[role] for role in roles), cells.get(DIGEST_COLUMN, "")
        drawn = cells.get(DRAWN_COLUMN, "").lower()
        if drawn not in (RANDOM, CHOSEN) and not is_missing(cells.get(DRAWN_COLUMN, "")):
            findings.faults.add(BAD_ROWS, f"{place}: {DRAWN_COLUMN} is {drawn[:40]!r}, not {RANDOM} or {CHOSEN}")
        row = PictureRow(place, folder, labels, split, group, digest, split_fault=split_fault, drawn=drawn)
        rows += [row] * len(paths)
        written += paths
        if kind == "benchmark" and split and len(labels) == 2:
            pairs[split].add(row.pair)
        if kind != "benchmark" and not paths:
            findings.faults.add(BAD_ROWS, f"{place}: the path is empty")
    search = Search(
        folder, config.pictures_in, table_split, split_of_table(Path(folder, path.name)), config.finds_pictures
    )
    rows = _with_paths(rows, written, locate(written, search, findings), findings)
    if keep_split and not has_split:
        rows = split_by_folders(rows, findings)
    if table.has_unread:
        needs_groups = not (config.known or has_split or any(row.split for row in rows))
        _warn_of_unread_columns(table, needs_groups, keep_split, findings)
    is_cut = config.pair_column is not None or table.has_cut_pairs
    return Listing(
        folder.name if path.stem.lower() == "labels" else path.stem,
        rows,
        kind,
        dict(pairs),
        is_exact=all(cells.get(FORMAT_COLUMN) for _, cells in records),
        order=(config.folder_order or "state/object") if is_cut else None,
        headers=tuple([column.header for column in table.described] or headers),
        columns=table.described,
    )


def _check_format(stated: set[str]) -> None:
    if unknown := stated - {*FORMATS, ""}:
        raise InputError(
            f"its {FORMAT_COLUMN} is {min(unknown)!r}, and this version reads {FORMATS[-1]}. Upgrade czsl."
        )


def _kind(table: RawTable) -> Kind:
    """The kind of data that a table from `write_table` records. Rows that a user added may leave it empty."""
    _check_format({record.cells.get(FORMAT_COLUMN, "") for record in table.records})
    stated = {record.cells.get(KIND_COLUMN, "") for record in table.records} - {""}
    kinds: tuple[Kind, ...] = get_args(Kind)
    return next((kind for kind in kinds if stated == {kind}), "own")


def _clean(record: RawRow, kind: Kind) -> dict[str, str]:
    cells = record.cells
    if cells.get(FORMAT_COLUMN):
        cells = {role: unescape(cell) for role, cell in cells.items()}
    if kind == "benchmark":  # its names are kept exactly
        return cells
    return {role: cell if role == "path" else tidy(cell) for role, cell in cells.items()}


def _cut_pairs(records: list[RawRow], config: LabelColumns, findings: Findings) -> list[RawRow]:
    """Give each record the state and the object of its pair."""
    roles = (config.folder_order or "state/object").split("/")
    unlabelled = {name.lower() for name in config.unlabelled}
    pairs = {cells["pair"] for _, cells in records}
    parts = cut_names({pair for pair in pairs if not is_missing(pair) and pair.lower() not in unlabelled}, PAIR_MARKS)
    cut = []
    for place, cells in records:
        names = parts.get(cells["pair"], ["", ""])
        if len(names) == 2:
            cut.append(RawRow(place, cells | dict(zip(roles, names, strict=True))))
        else:
            fault = f"the pair {cells['pair'][:80]!r} is not one state and one object; write it as 'dark red/tea cup'"
            findings.faults.add(BAD_ROWS, f"{place}: {fault}")
    return cut


def _split(cells: dict[str, str], of_table: SplitName | None) -> tuple[SplitName | None, str]:
    """A row's split, or else what is wrong with it."""
    cell = cells.get("split", "")
    name = SPLIT_SPELLINGS.get(cell.lower())
    if of_table and name not in (None, of_table):
        return None, f"the split is {cell[:40]!r} in the table of {of_table}"
    if not (of_table or name):
        return None, f"the split is {cell[:40]!r}; write train, val or test, or empty the whole column"
    return of_table or name, ""


def _with_paths(rows: list[PictureRow], written: list[str], paths: list[Path], findings: Findings) -> list[PictureRow]:
    """Give each row its file. A URL is a fault, unless a rule has mapped it to a local file."""
    located = []
    for row, cell, path in zip(rows, written, paths, strict=True):
        if cell.startswith(ADDRESSES) and cell.partition("//")[0] in path.parts:
            findings.faults.add(
                BAD_ROWS, f"{row.place}: the path is an address; download the picture and give its file"
            )
        else:
            located.append(row._replace(path=path))
    if rows and not located:
        raise InputError("its paths are addresses. Download the pictures, and give their folder with --pictures-in.")
    return located


def _warn_of_unread_columns(table: RawTable, needs_groups: bool, keep_split: bool, findings: Findings) -> None:
    unread = [name for position, name in enumerate(table.header) if name and position not in table.columns.values()]
    unread = [name for name in unread if not name.startswith("czsl_")]
    if boxes := box_columns(unread):
        heading = (
            "these columns are boxes, which are not used: each picture is read whole. To use them, crop the pictures"
        )
        findings.warnings.add(heading, ", ".join(boxes))
    heading = "these columns are not used. If one says which pictures belong together, give --group-column"
    if keep_split:
        heading += "; if one holds a split, give --split-column"
    for name in unread:
        if needs_groups and name not in boxes:
            findings.warnings.add(heading, name)


def read_parts(
    folder: Path, parts: list[TableFile], config: LabelColumns, findings: Findings, keep_split: bool
) -> tuple[Listing, list[TableFile]]:
    """The listing, and the parts that it comes from. If there are several, each finding names its table."""
    names = {part.table: printable(str(part.table.relative_to(folder))) for part in parts}
    notes = {part.table: Findings() for part in parts}
    tables: dict[Path, RawTable] = {}
    for path, split in parts:
        with _naming(names[path]):
            if split == parts[0].split:
                tables[path] = read_label_table(path, config, notes[path])
            elif table := _read_if_labelled(path, tables[parts[0].table], config, notes[path]):
                tables[path] = table
    labelled = parts if len(tables) == len(parts) else consistent([part for part in parts if part.table in tables])
    listings = []
    for part in labelled:
        with _naming(names[part.table]):
            listing = as_listing(part, tables[part.table], config, notes[part.table], keep_split)
        prefix = f"{names[part.table]}, " if len(parts) > 1 else ""
        findings.include(notes[part.table], prefix)
        listings.append(replace(listing, rows=[row._replace(place=prefix + row.place) for row in listing.rows]))
    for path in sorted(names.keys() - tables.keys()):
        findings.warnings.add(UNLABELLED, names[path])
    if len(listings) == 1:
        return replace(listings[0], name=folder.resolve().name), labelled
    rows = [row for listing in listings for row in listing.rows]
    return Listing(folder.resolve().name, rows, order=listings[0].order, headers=listings[0].headers), labelled


def _read_if_labelled(path: Path, first: RawTable, config: LabelColumns, findings: Findings) -> RawTable | None:
    """The table, or None if it lacks the columns of labels that the `first` has, or leaves them empty."""
    labels = label_roles(first.columns) or ["pair"]
    try:
        table = read_label_table(path, config, findings)
    except NoLabelsError as error:
        if len(set(error.header) - {"", *first.header}) >= len(labels):  # these may be labels under other headers
            raise
        return None
    if label_roles(table.columns) != label_roles(first.columns):
        raise HeaderError("its columns of labels are not those of the first table. Give them the same headers.")
    is_empty = table.records and not any(record.cells[role] for record in table.records for role in labels)
    return None if is_empty else table


@contextmanager
def _naming(table: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{table}: {error}") from None
