"""A user's tables of labels as a listing of pictures."""

from collections import defaultdict
from pathlib import Path
from typing import get_args

from czsl_models.data.config import SourceConfig
from czsl_models.data.dataset import Kind, SplitName
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, NamedPair, Row
from czsl_models.data.readers.attributes import split_values
from czsl_models.data.readers.columns import NoLabelsError, box_columns
from czsl_models.data.readers.discovery import Part, split_of_table
from czsl_models.data.readers.locate import Search, locate
from czsl_models.data.readers.names import EMPTY, SPLIT_SPELLINGS, cut_names, name_faults, tidy
from czsl_models.data.readers.one_hot import read_one_hot
from czsl_models.data.readers.records import BAD_ROWS, Record, Table
from czsl_models.data.readers.split_folders import split_by_folders
from czsl_models.data.readers.tables import read_table
from czsl_models.data.splits.export import DIGEST_COLUMN, FORMAT, FORMAT_COLUMN, KIND_COLUMN, state_roles, unescape
from czsl_models.errors import InputError
from czsl_models.upgrade import TODAY, Reading

PAIR_MARKS = "/,;|:+"  # that may stand between a state and its object in one cell
ADDRESSES = ("http://", "https://", "s3://", "gs://")


def read_labels(
    path: Path, config: SourceConfig, findings: Findings, *, keep_split: bool = True, reading: Reading = TODAY
) -> Listing:
    """Read one table. Its split is that of its column, or else that of its pictures' folders."""
    return as_listing(Part(path), read_label_table(path, config, findings), config, findings, keep_split, reading)


def read_label_table(path: Path, config: SourceConfig, findings: Findings) -> Table:
    """A table whose labels stand in columns of names or, if it has none of those, in columns of 0 and 1."""
    own = Findings()
    try:
        table = read_table(path, config, own)
    except NoLabelsError:
        own = Findings()
        has_other_form = config.pair_column is not None or len(config.state_columns) > 1
        if has_other_form or not (one_hot := read_one_hot(path, config, own)):
            raise
        table = one_hot
    findings.include(own, "")
    return table


def as_listing(
    part: Part, table: Table, config: SourceConfig, findings: Findings, keep_split: bool, reading: Reading
) -> Listing:
    path, split = part
    folder, kind = path.parent.resolve(), _kind(table)
    has_split = keep_split and bool(split or any(record.cells.get("split") for record in table.records))
    records = [Record(record.place, _clean(record, kind)) for record in table.records]
    if config.pair_column is not None:
        _cut_pairs(records, config)
    rows, written, roles = [], [], state_roles(len(config.state_columns))
    may_be_empty = config.takes_partial_labels and (len(roles) > 1 or not config.skip_bad_rows)
    pairs: dict[SplitName, set[NamedPair]] = defaultdict(set)
    for place, cells in records:
        faults = _faults(cells, roles, may_be_empty, needs_path=kind != "benchmark")
        if faults := faults + (_split_faults(cells, split) if has_split else []):
            findings.faults.add(BAD_ROWS, f"{place}: {', and '.join(faults)}")
            continue
        name = (split or SPLIT_SPELLINGS[cells["split"].lower()]) if has_split else None
        pair = cells["state"], cells["object"]
        if cells["path"]:
            row = Row(place, folder, *pair, name, cells.get("group", ""), cells.get(DIGEST_COLUMN, ""))
            rows += [row._replace(state=cells[role], attribute=at) for at, role in enumerate(roles)]
            written += [cells["path"]] * len(roles)
        if name and kind == "benchmark":
            pairs[name].add(pair)
    search = Search(folder, config.pictures_in, split, split_of_table(Path(folder, path.name)), reading)
    rows = _with_paths(rows, written, locate(written, search, findings), findings)
    if config.takes_partial_labels and not any(cells.get(FORMAT_COLUMN) for _, cells in records):
        rows = split_values(rows)
    if keep_split and not has_split and not reading.ignored_split_folders:
        rows = split_by_folders(rows, config.skip_bad_rows, findings)
    _warn_of_unread_columns(table, has_split or any(row.split for row in rows), findings)
    if config.skip_bad_rows:
        findings.warnings.take(findings.faults, BAD_ROWS, "bad rows were skipped")
    else:
        findings.faults.take(findings.faults, BAD_ROWS, f"{BAD_ROWS}, or leave them out with --skip-bad-rows")
    headers = (table.header[table.columns[role]] if role in table.columns else role for role in (*roles, "object"))
    return Listing(
        folder.name if path.stem.lower() == "labels" else path.stem,
        rows,
        kind,
        dict(pairs),
        is_exact=keep_split and all(cells.get(FORMAT_COLUMN) for _, cells in records),
        order=(config.folder_order or "state/object")
        if config.pair_column is not None or table.has_cut_pairs
        else None,
        headers=tuple(headers),
    )


def _kind(table: Table) -> Kind:
    """The kind of data that a table from `write_table` records. Rows that a user added may leave it empty."""
    if unknown := {record.cells.get(FORMAT_COLUMN, "") for record in table.records} - {FORMAT, ""}:
        raise InputError(f"its {FORMAT_COLUMN} is {min(unknown)!r}, and this version reads {FORMAT}. Upgrade czsl.")
    stated = {record.cells.get(KIND_COLUMN, "") for record in table.records} - {""}
    kinds: tuple[Kind, ...] = get_args(Kind)
    return next((kind for kind in kinds if stated == {kind}), "own")


def _clean(record: Record, kind: Kind) -> dict[str, str]:
    cells = record.cells
    if cells.get(FORMAT_COLUMN):
        cells = {role: unescape(cell) for role, cell in cells.items()}
    if kind == "benchmark":  # its names are kept exactly
        return cells
    return {role: cell if role == "path" else tidy(cell) for role, cell in cells.items()}


def _cut_pairs(records: list[Record], config: SourceConfig) -> None:
    """Give a state and an object to each record whose pair can be cut in two."""
    roles = (config.folder_order or "state/object").split("/")
    parts = cut_names({cells["pair"] for _, cells in records} - {""}, PAIR_MARKS)
    for _, cells in records:
        if len(names := parts.get(cells["pair"], ())) == 2:
            cells.update(zip(roles, names, strict=True))


def _faults(cells: dict[str, str], roles: list[str], may_be_empty: bool, needs_path: bool) -> list[str]:
    if "state" in cells:
        faults = list(dict.fromkeys(fault for role in roles for fault in name_faults(cells[role], cells["object"])))
        if may_be_empty:
            faults = [fault for fault in faults if not fault.endswith(EMPTY)]
        elif bool(cells["state"]) != bool(cells["object"]):
            faults[-1] += ", which only `czsl fit` with stack allows"
    elif cells["pair"]:
        faults = [f"the pair {cells['pair'][:80]!r} is not one state and one object; write it as 'dark red/tea cup'"]
    else:
        faults = ["the pair is empty"]
    return [*faults, "the path is empty"] if needs_path and not cells["path"] else faults


def _split_faults(cells: dict[str, str], of_table: SplitName | None) -> list[str]:
    cell = cells.get("split", "")
    name = SPLIT_SPELLINGS.get(cell.lower())
    if of_table:
        return [f"the split is {cell[:40]!r} in the table of {of_table}"] if name not in (None, of_table) else []
    return [] if name else [f"the split is {cell[:40]!r}; write train, val or test, or empty the whole column"]


def _with_paths(rows: list[Row], written: list[str], paths: list[Path], findings: Findings) -> list[Row]:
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


def _warn_of_unread_columns(table: Table, has_split: bool, findings: Findings) -> None:
    unread = [name for position, name in enumerate(table.header) if name and position not in table.columns.values()]
    if boxes := box_columns(unread):
        heading = (
            "these columns are boxes, which are not used: each picture is read whole. To use them, crop the pictures"
        )
        findings.warnings.add(heading, ", ".join(boxes))
    heading = (
        "a split is made without these columns. If one holds splits or groups, give --split-column or --group-column"
    )
    for name in unread:
        if not has_split and name not in boxes:
            findings.warnings.add(heading, name)
