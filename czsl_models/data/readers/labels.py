"""A user's table of labels as a listing of pictures."""

import os
from collections import defaultdict
from pathlib import Path
from typing import get_args

from czsl_models.data.config import SourceConfig
from czsl_models.data.dataset import Kind, SplitName
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, NamedPair, Row
from czsl_models.data.readers.names import SPLIT_SPELLINGS, name_faults, tidy, unify_case
from czsl_models.data.readers.tables import BAD_ROWS, Record, Table, read_table
from czsl_models.data.splits.export import FORMAT, FORMAT_COLUMN, KIND_COLUMN, unescape
from czsl_models.errors import InputError


def read_labels(path: Path, config: SourceConfig, findings: Findings, *, keep_split: bool = True) -> Listing:
    table = read_table(path, config, findings)
    folder, kind = path.parent.resolve(), _kind(table)
    has_split = keep_split and any(record.cells.get("split") for record in table.records)
    if not has_split:
        _warn_of_unread_columns(table, findings)
    rows = []
    pairs: dict[SplitName, set[NamedPair]] = defaultdict(set)
    for record in table.records:
        cells = _clean(record, kind)
        faults = _faults(cells, has_split, needs_path=kind != "benchmark")
        for fault in faults:
            findings.faults.add(BAD_ROWS, f"{record.place}: {fault}")
        if faults:
            continue
        state, obj = cells["state"], cells["object"]
        split = SPLIT_SPELLINGS[cells["split"].lower()] if has_split else None
        if cells["path"]:
            rows.append(Row(record.place, _locate(cells["path"], folder), state, obj, split, cells.get("group", "")))
        if split and kind == "benchmark":
            pairs[split].add((state, obj))
    name = folder.name if path.stem.lower() == "labels" else path.stem
    return Listing(name, rows if kind == "benchmark" else unify_case(rows, findings), kind, dict(pairs))


def _kind(table: Table) -> Kind:
    """What a table written by `write_table` says of its source. Rows added to it by hand may leave that empty."""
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


def _faults(cells: dict[str, str], has_split: bool, needs_path: bool) -> list[str]:
    faults = name_faults(cells["state"], cells["object"])
    if needs_path and not cells["path"]:
        faults.append("the path is empty")
    if cells["path"].startswith(("http://", "https://", "s3://", "gs://")):
        faults.append("the path is an address; download the picture and give its file")
    if has_split and cells["split"].lower() not in SPLIT_SPELLINGS:
        faults.append(f"the split is {cells['split'][:40]!r}; write train, val or test, or empty the whole column")
    return faults


def _locate(cell: str, folder: Path) -> Path:
    """A backslash separates folders, unless a file really has one in its name."""
    if "\\" in cell and not os.path.lexists(folder / cell):
        cell = cell.replace("\\", "/")
    return folder / cell


def _warn_of_unread_columns(table: Table, findings: Findings) -> None:
    heading = (
        "a split is made without these columns. If one holds splits or groups, give --split-column or --group-column"
    )
    for position, name in enumerate(table.header):
        if name and position not in table.columns.values():
            findings.warnings.add(heading, name)
