"""The cells of a CSV, TSV, JSON Lines or Parquet file, as text. Nothing is taken for a number or a missing value."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.readers.columns import find_columns, match_columns
from czsl_models.data.readers.names import trim
from czsl_models.data.readers.text import check_row_count, read_lines
from czsl_models.errors import InputError

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # lines from the top
BAD_ROWS = "these rows cannot be read. Mend or remove them"


class Record(NamedTuple):
    place: str
    cells: dict[str, str]  # by role


class Table(NamedTuple):
    header: list[str]
    columns: dict[str, int]  # each role's position in the header
    records: list[Record]


def read_table(path: Path, config: SourceConfig, findings: Findings) -> Table:
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, config, findings)
    lines = read_lines(path, findings)
    if not any(line.strip() for line in lines):
        raise InputError(f"it is empty. It needs the header {','.join(config.required_columns)} and some rows.")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(lines, config, findings)
    return _read_delimited(lines, config, findings)


def _read_delimited(lines: list[str], config: SourceConfig, findings: Findings) -> Table:
    start, delimiter = _find_header(lines, config)
    header = _split_line(lines[start], delimiter)
    columns = find_columns(header, config)
    width = max(position for position, name in enumerate(header) if name) + 1
    records = []
    rows = list(_split_lines(lines, start + 1, delimiter, findings))
    usual = max(len(header), mode([len(cells) for _, cells in rows if any(cells)] or [0]))
    for place, cells in rows:
        if len(cells) > usual and cells[width - 1] and not any(cells[width:]):
            findings.warnings.add(
                f"these rows are longer than the rest. Quote any cell that holds {delimiter!r}", place
            )
        if any(cells[width:]):
            findings.faults.add(
                BAD_ROWS, f"{place}: more cells than the header has; quote a cell that holds {delimiter!r}"
            )
        elif any(cells) and cells != header:  # joined files repeat their header
            cells += [""] * (width - len(cells))
            records.append(Record(place, {role: cells[position] for role, position in columns.items()}))
    return Table(header, columns, records)


def _holds_a_row(cell: str, delimiter: str) -> bool:
    """Two lone quotes, such as ditto marks, enclose all that lies between them."""
    return any(line.count(delimiter) >= len(SourceConfig.required_columns) - 1 for line in cell.splitlines()[1:])


def _find_header(lines: list[str], config: SourceConfig) -> tuple[int, str]:
    """The first line, and the delimiter, that name the most required columns."""

    def header_score(guess: tuple[int, str]) -> tuple[int, bool]:
        cells = _split_line(lines[guess[0]], guess[1])
        matches = match_columns(cells, config)
        return sum(bool(matches[role]) for role in config.required_columns), len(cells) >= len(config.required_columns)

    numbers = range(min(HEADER_WITHIN, len(lines)))
    return max(((number, delimiter) for number in numbers for delimiter in DELIMITERS), key=header_score)


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [trim(cell) for cell in cells]


def _split_lines(lines: list[str], start: int, delimiter: str, findings: Findings) -> Iterator[tuple[str, list[str]]]:
    # Strict, because a lenient reader takes all the rows below one stray quote for a single cell.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while start + reader.line_num < len(lines):
        place = f"line {start + reader.line_num + 1}"
        try:
            cells = next(reader)
            if any(_holds_a_row(cell, delimiter) for cell in cells):
                raise csv.Error("one cell holds the rows below")
            yield place, [trim(cell) for cell in cells]
        except csv.Error as error:
            findings.faults.add(BAD_ROWS, f"{place}: a quote is out of place, or a cell is far too long ({error})")


def _read_json_lines(lines: list[str], config: SourceConfig, findings: Findings) -> Table:
    if "".join(lines[:HEADER_WITHIN]).lstrip().startswith("["):
        raise InputError("it holds a JSON list. Write JSON Lines: one object on each line.")
    objects = dict(_parse_json_lines(lines, findings))
    if not objects:
        raise InputError("no line of it is a JSON object. Write JSON Lines: one object on each line.")
    header = list(dict.fromkeys(key for values in objects.values() for key in values))
    columns = find_columns(header, config)
    return Table(header, columns, list(_records(objects.items(), header, columns, findings)))


def _parse_json_lines(lines: list[str], findings: Findings) -> Iterator[tuple[str, dict[str, object]]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    for number, line in enumerate(map(trim, lines), 1):
        if not line:
            continue
        try:
            values = decoder.decode(line)
            if not isinstance(values, dict):
                raise ValueError("it is another kind of value")
            yield f"line {number}", values
        except (ValueError, RecursionError) as error:
            findings.faults.add(BAD_ROWS, f"line {number}: not one JSON object ({getattr(error, 'msg', error)})")


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(items)
    if len(values) < len(items):
        raise ValueError("a key is repeated")
    return values


def _read_parquet(path: Path, config: SourceConfig, findings: Findings) -> Table:
    from pyarrow import ArrowException, parquet  # slow to import, and rarely needed

    try:
        with parquet.ParquetFile(path) as file:
            check_row_count(file.metadata.num_rows)
            header = file.schema_arrow.names
            columns = find_columns(header, config)
            values = file.read([header[position] for position in columns.values()]).to_pylist()
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Export it again.") from None
    rows = ((f"row {number}", row) for number, row in enumerate(values, 1))
    return Table(header, columns, list(_records(rows, header, columns, findings)))


def _records(
    rows: Iterable[tuple[str, Mapping[str, object]]], header: list[str], columns: dict[str, int], findings: Findings
) -> Iterator[Record]:
    for place, values in rows:
        try:
            cells = {role: _as_text(values.get(header[position]), role) for role, position in columns.items()}
        except TypeError as error:
            findings.faults.add(BAD_ROWS, f"{place}: {error}")
            continue
        if any(cells.values()):
            yield Record(place, cells)


def _as_text(value: object, role: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict | bytes | bool):
        raise TypeError(f"the {role} is a {type(value).__name__}, where one piece of text belongs")
    return trim(str(value))
