"""Parquet, including Hugging Face's form with embedded pictures and integer class labels."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile

from czsl_models.data import size_limits
from czsl_models.data.cache import cache_folder
from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.tables.columns import find_columns
from czsl_models.data.tables.raw_table import BAD_ROWS, RawTable, as_records
from czsl_models.errors import InputError
from czsl_models.io.files import write_bytes

ROWS_AT_ONCE = 64  # few, since each may hold a picture
BUFFER_BYTES = 2**20

RowValues = Iterator[tuple[str, dict[str, Any]]]  # each row's place, and its values by role


def read_parquet(path: Path, config: SourceConfig, findings: Findings) -> RawTable:
    with path.open("rb") as source:  # pyarrow would refuse a path that is not UTF-8
        try:
            file = ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)
            header = file.schema_arrow.names
        except (ArrowException, OSError, UnicodeDecodeError) as error:
            raise _unreadable(error) from None
        size_limits.check_row_count(file.metadata.num_rows)
        columns = find_columns(header, config)
        names = {role: header[position] for role, position in columns.items()}
        if "path" in names and "binary" in str(file.schema_arrow.types[columns["path"]]):
            with cache_folder("embedded", hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]) as folder:
                rows = _with_files(_rows(file, names, size_limits.ARCHIVE_BYTES), folder, findings)
                return RawTable(header, columns, list(as_records(rows, findings)))
        return RawTable(header, columns, list(as_records(_rows(file, names, size_limits.TABLE_BYTES), findings)))


def _unreadable(error: Exception) -> InputError:
    return InputError(f"it cannot be read as Parquet ({error}). Export it again.")


def _rows(file: ParquetFile, names: dict[str, str], most_bytes: int) -> RowValues:
    """Yield the rows of the columns that `names` gives each role, unless they unpack to more than `most_bytes`."""
    class_names = {role: _class_names(file, name) for role, name in names.items()}
    too_large = InputError(f"it unpacks to more than the limit of {most_bytes:,} bytes. Use a part of it.")
    if _stated_size(file, set(names.values())) > most_bytes:
        raise too_large
    number = 0
    size = 0
    try:
        for batch in file.iter_batches(ROWS_AT_ONCE, columns=list(names.values())):
            size += batch.nbytes
            if size > most_bytes:  # the stated size counts a repeated value once
                raise too_large
            for row in batch.to_pylist():
                number += 1
                values = {role: row[name] for role, name in names.items()}
                named = {role: _named(values[role], classes) for role, classes in class_names.items() if classes}
                yield f"row {number}", values | named
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        raise _unreadable(error) from None


def _stated_size(file: ParquetFile, columns: set[str]) -> int:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(position) for group in groups for position in range(group.num_columns))
    wanted = {*columns, *(f"{name}.bytes" for name in columns)}
    return sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted)


def _class_names(file: ParquetFile, column: str) -> dict[int, object]:
    """The names that Hugging Face stores for a column of numbers, or of lists of them."""
    try:
        feature = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"][column]
        return dict(enumerate(feature.get("feature", feature)["names"]))
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}


def _named(value: object, names: dict[int, object]) -> object:
    """A number that has no name, such as -1, means no label."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return names.get(value) if isinstance(value, int) else value


def _with_files(rows: RowValues, folder: Path, findings: Findings) -> RowValues:
    """Put each embedded picture in a file, and its path in the row."""
    for number, (place, values) in enumerate(rows, 1):
        cell = values["path"]
        content, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if not isinstance(content, bytes):
            yield place, values | {"path": name}
        elif len(content) > size_limits.PICTURE_BYTES:
            case = f"{place}: the picture is larger than the limit of {size_limits.PICTURE_BYTES:,} bytes"
            findings.faults.add(BAD_ROWS, case)
        else:
            # The digest keeps the pictures that earlier runs used, if the table is replaced.
            file = folder / f"{_safe_name(name)}.{number}.{hashlib.sha256(content).hexdigest()[:12]}"
            if not file.is_file() or file.read_bytes() != content:
                write_bytes(file, content)
            yield place, values | {"path": file}


def _safe_name(name: object) -> str:
    """Reduce a picture's name to a plain file name, so that it cannot point into another folder."""
    return re.sub(r"[^\w.-]", "_", PurePosixPath(str(name or "")).name, flags=re.ASCII)[-180:].lstrip(".") or "picture"
