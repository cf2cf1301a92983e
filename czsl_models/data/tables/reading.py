"""Reading a table by its format. Every cell is read as text, even "1" or "NA"."""

import re
from pathlib import Path

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.images import LFS_POINTER, LFS_REASON
from czsl_models.data.tables.columns import HeaderError
from czsl_models.data.tables.parquet import read_parquet
from czsl_models.data.tables.raw_table import HEADER_WITHIN, RawTable
from czsl_models.data.tables.text import read_delimited, read_json_lines, read_lines
from czsl_models.errors import InputError

FORMATS = "A table is CSV, TSV, JSON Lines, Parquet or an Excel workbook (.xlsx)"
OTHER_FORMATS = {".xml": "XML", ".xls": "the old Excel format", ".ods": "OpenDocument", ".numbers": "Numbers"}
NOT_READ = "That layout is not read. List the pictures in a labels.csv, headed path,label or path,state,object."
LAYOUTS = {  # how each begins
    "a list of attributes as CelebA and DeepFashion have it, with a count, names, and rows of 1 and -1": re.compile(
        r"\d+\s*\n.*\n\S+(?:[ \t]+-?[01])+\s"
    ),
    "a COCO file of annotations": re.compile(
        r'\{\s*"(?:info"\s*:\s*\{|(?:licenses|images|annotations|categories)"\s*:\s*\[\s*\{)(?s:.*)"(?:id|version|year)"'
    ),
}


def read_table(path: Path, config: SourceConfig, findings: Findings) -> RawTable:
    """Read the columns that have a role.

    Args:
        path: A table, whose extension gives its format.
        config: Its class says which columns are needed, and its fields give any unusual headers.
        findings: Receives the rows that cannot be read, and any warnings.

    Raises:
        InputError: If the file is no table in a known format. A `HeaderError`, if it lacks a needed column.
    """
    suffix = path.suffix.lower()
    if path.is_file():  # a pipe can be read only once
        _check_start(path)
    if suffix in (".parquet", ".pq"):
        return read_parquet(path, config, findings)
    if suffix in (".xlsx", ".xlsm"):
        from czsl_models.data.tables.workbook import read_workbook  # here, since openpyxl is slow to import

        return read_workbook(path, config, findings)
    lines = read_lines(path, findings)
    if not any(line.strip() for line in lines):
        raise HeaderError(f"it is empty. It needs a header such as {','.join(config.required_columns)}, and some rows.")
    start = "".join(line[:10_000] for line in lines[:HEADER_WITHIN])
    for layout, pattern in LAYOUTS.items():
        if suffix in (".txt", ".json") and pattern.match(start):
            raise InputError(f"it is {layout}. {NOT_READ}")
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(lines, config, findings)
    return read_delimited(lines, config, findings)


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise InputError(f"{LFS_REASON}.")
    suffix = ".xml" if b"<?xml" in start else path.suffix.lower()
    if suffix == ".xml" or (suffix in OTHER_FORMATS and b"\0" in start):  # shops export text under the name .xls
        raise InputError(
            f"{OTHER_FORMATS[suffix]} is not read. {FORMATS}, with a row for each picture. Export it as one."
        )
