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
from czsl_models.data.files.discovery import TableFile, one_set_of_tables, split_of_table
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

NOT_LOCATED = Path()  # the path of a row whose file has not been looked for yet
PAIR_MARKS = "/,;|:+"  # that may stand between a state and its object in one cell

UNLABELLED = "these tables have no labels, and are left out. `czsl predict MODEL TABLE` labels their pictures"


def read_labels(path: Path, config: LabelColumns, findings: Findings, *, keep_split: bool = True) -> Listing:
    """Read one table. Its split is that of its column, or else that of its pictures' folders."""
    table = _read_label_table(path, config, findings)
    return _as_listing(TableFile(path), table, config, findings, keep_split)


def _read_label_table(path: Path, config: LabelColumns, findings: Findings) -> RawTable:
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
    findings.include(notes)
    if COLUMNS_COLUMN in table.header:
        return _read_fit_table(table, config)
    shop = shop_of(table.header, config)
    if shop:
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
    records = [record for record in table.records if any(record.cells.values())]  # one may hold only the description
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


def _as_listing(
    file: TableFile, table: RawTable, config: LabelColumns, findings: Findings, keep_split: bool
) -> Listing:
    """A row for each picture that a table names, with the path at which its file was found."""
    folder = file.table.parent.resolve()
    kind = _kind(table)
    has_split = keep_split and bool(file.split or any(record.cells.get("split") for record in table.records))
    records = [RawRow(record.place, _clean(record, kind)) for record in table.records]
    roles = label_roles(table.columns)
    headers = [table.header[table.columns[role]] for role in roles]
    if config.pair_column is not None:
        records = _cut_pairs(records, config, findings)
        roles = headers = ["state", "object"]

    rows: list[PictureRow] = []
    written: list[str] = []  # each row's path, as the table gives it
    pairs: dict[SplitName, set[NamedPair]] = defaultdict(set)
    for record in records:
        paths = read_paths(record.cells["path"])
        row = _row_without_file(record, roles, paths, findings)
        if has_split:
            row = _with_split(row, record.cells.get("split", ""), file.split)
        rows += [row] * len(paths)
        written += paths
        if kind == "benchmark" and row.split and len(roles) == 2:  # a row with no path lists a pair with no picture
            pairs[row.split].add(row.pair)
        if kind != "benchmark" and not paths:
            findings.faults.add(BAD_ROWS, f"{record.place}: the path is empty")

    likely_split = split_of_table(folder / file.table.name)
    search = Search(folder, config.pictures_in, file.split, likely_split, config.finds_pictures)
    rows = _with_paths(rows, written, locate(written, search, findings), findings)
    if keep_split and not has_split:
        rows = split_by_folders(rows, findings)
    if table.has_unread:
        needs_groups = not (config.known or has_split or any(row.split for row in rows))
        _warn_of_unread_columns(table, needs_groups, keep_split, findings)

    has_cut_pairs = config.pair_column is not None or table.has_cut_pairs
    return Listing(
        folder.name if file.table.stem.lower() == "labels" else file.table.stem,
        rows,
        kind,
        dict(pairs),
        is_exact=all(record.cells.get(FORMAT_COLUMN) for record in records),
        order=config.pair_order if has_cut_pairs else None,
        headers=tuple([column.header for column in table.described] or headers),
        columns=table.described,
    )


def _row_without_file(record: RawRow, roles: list[str], paths: tuple[str, ...], findings: Findings) -> PictureRow:
    """What a record says of its pictures. If it names several and no group, they are a group."""
    place, cells = record
    group = cells.get("group", "")
    if not group and len(paths) > 1:
        group = tidy(min(paths))
    drawn_cell = cells.get(DRAWN_COLUMN, "")
    drawn = drawn_cell.lower()
    if drawn not in (RANDOM, CHOSEN) and not is_missing(drawn_cell):
        findings.faults.add(BAD_ROWS, f"{place}: {DRAWN_COLUMN} is {drawn[:40]!r}, not {RANDOM} or {CHOSEN}")
    labels = tuple(cells[role] for role in roles)
    return PictureRow(place, NOT_LOCATED, labels, group=group, digest=cells.get(DIGEST_COLUMN, ""), drawn=drawn)


def _check_format(stated: set[str]) -> None:
    unknown = stated - {*FORMATS, ""}
    if unknown:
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
    """The cells without czsl's own escapes, and with tidy names."""
    cells = record.cells
    if cells.get(FORMAT_COLUMN):
        cells = {role: unescape(cell) for role, cell in cells.items()}
    if kind == "benchmark":  # its names are kept exactly
        return cells
    return {role: cell if role == "path" else tidy(cell) for role, cell in cells.items()}


def _cut_pairs(records: list[RawRow], config: LabelColumns, findings: Findings) -> list[RawRow]:
    """Give each record the state and the object of its pair."""
    roles = config.pair_order.split("/")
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


def _with_split(row: PictureRow, cell: str, of_table: SplitName | None) -> PictureRow:
    """Give a row the split of its table or of its cell, or else say why it has none."""
    of_cell = SPLIT_SPELLINGS.get(cell.lower())
    if of_table and of_cell not in (None, of_table):
        return row._replace(split_fault=f"the split is {cell[:40]!r} in the table of {of_table}")
    if not (of_table or of_cell):
        advice = "write train, val or test, or empty the whole column"
        return row._replace(split_fault=f"the split is {cell[:40]!r}; {advice}")
    return row._replace(split=of_table or of_cell)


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
    boxes = box_columns(unread)
    if boxes:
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


def read_label_files(
    folder: Path, files: list[TableFile], config: LabelColumns, findings: Findings, keep_split: bool
) -> tuple[Listing, list[TableFile]]:
    """A folder's tables as one listing, and those of them that it comes from.

    A table with no labels, such as a competition's test.csv, is left out. With several, each finding names its table.
    """
    names = {file.table: printable(str(file.table.relative_to(folder))) for file in files}
    findings_of = {file.table: Findings() for file in files}
    first = files[0]
    tables: dict[Path, RawTable] = {}
    for path, split in files:
        with _naming(names[path]):
            if split == first.split:
                tables[path] = _read_label_table(path, config, findings_of[path])
            elif table := _read_if_labelled(path, tables[first.table], config, findings_of[path]):
                tables[path] = table
    labelled = [file for file in files if file.table in tables]
    if len(labelled) < len(files):
        labelled = one_set_of_tables(labelled)

    listings = []
    for file in labelled:
        with _naming(names[file.table]):
            listing = _as_listing(file, tables[file.table], config, findings_of[file.table], keep_split)
        prefix = f"{names[file.table]}, " if len(files) > 1 else ""
        findings.include(findings_of[file.table], prefix)
        listings.append(replace(listing, rows=[row._replace(place=prefix + row.place) for row in listing.rows]))
    for path in sorted(names.keys() - tables.keys()):
        findings.warnings.add(UNLABELLED, names[path])

    name = folder.resolve().name
    if len(listings) == 1:
        return replace(listings[0], name=name), labelled
    rows = [row for listing in listings for row in listing.rows]
    return Listing(name, rows, order=listings[0].order, headers=listings[0].headers), labelled


def _read_if_labelled(path: Path, first: RawTable, config: LabelColumns, findings: Findings) -> RawTable | None:
    """The table, or None if it lacks the columns of labels that the `first` has, or leaves them empty."""
    labels = label_roles(first.columns) or ["pair"]
    try:
        table = _read_label_table(path, config, findings)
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
