"""Reading a table by its format. Every cell is read as text, even "1" or "NA"."""

from pathlib import Path

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.images import LFS_POINTER, LFS_REASON
from czsl_models.data.readers.columns import HeaderError, required_roles
from czsl_models.data.readers.delimited import read_delimited
from czsl_models.data.readers.json_lines import read_json_lines
from czsl_models.data.readers.parquet import read_parquet
from czsl_models.data.readers.records import Table
from czsl_models.data.readers.text import read_lines
from czsl_models.data.readers.workbook import read_workbook
from czsl_models.errors import InputError

FORMATS = "A table is CSV, TSV, JSON Lines, Parquet or an Excel workbook (.xlsx)"
NOT_READ = {".xml": "XML", ".xls": "the old Excel format", ".ods": "OpenDocument", ".numbers": "Numbers"}


def read_table(path: Path, config: SourceConfig, findings: Findings) -> Table:
    suffix = path.suffix.lower()
    if path.is_file():  # a pipe can be read only once
        _check_start(path)
    if suffix in (".parquet", ".pq"):
        return read_parquet(path, config, findings)
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, config, findings)
    lines = read_lines(path, findings)
    if not any(line.strip() for line in lines):
        raise HeaderError(f"it is empty. It needs the header {','.join(required_roles(config))} and some rows.")
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(lines, config, findings)
    return read_delimited(lines, config, findings)


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise InputError(f"{LFS_REASON}.")
    suffix = ".xml" if b"<?xml" in start else path.suffix.lower()
    if suffix == ".xml" or (suffix in NOT_READ and b"\0" in start):  # shops export text under the name .xls
        raise InputError(f"{NOT_READ[suffix]} is not read. {FORMATS}, with a row for each picture. Export it as one.")
