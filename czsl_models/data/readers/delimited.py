"""CSV and TSV, with any usual delimiter and with a title above the header."""

import csv
from collections.abc import Iterator
from statistics import mode

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.readers.columns import NameColumns, find_columns, header_score, shop_of
from czsl_models.data.readers.names import trim
from czsl_models.data.readers.records import BAD_ROWS, HEADER_WITHIN, Record, Table

DELIMITERS = ",;\t|"


def read_delimited(lines: list[str], config: SourceConfig, findings: Findings) -> Table:
    start, delimiter = _find_header(lines, config)
    header = _split_line(lines[start], delimiter)
    columns = find_columns(header, config)
    width = max(position for position, name in enumerate(header) if name) + 1
    has_prose = bool(shop_of(header, config))  # its descriptions have line breaks and commas
    records = []
    rows = list(_split_lines(lines, start + 1, delimiter, width, has_prose, findings))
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


def _find_header(lines: list[str], config: SourceConfig) -> tuple[int, str]:
    """The first line, and the delimiter, that name the most required columns."""
    numbers = list(range(min(HEADER_WITHIN, len(lines))))
    if isinstance(config, NameColumns):  # any text can be its header
        filled = [number for number in numbers if trim(lines[number]).strip(DELIMITERS) not in ("", "sep=")]
        numbers = filled[:1] or numbers
    guesses = ((number, delimiter) for number in numbers for delimiter in DELIMITERS)
    return max(guesses, key=lambda guess: header_score(_split_line(lines[guess[0]], guess[1]), config))


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [trim(cell) for cell in cells]


def _split_lines(
    lines: list[str], start: int, delimiter: str, width: int, has_prose: bool, findings: Findings
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's place and cells. A row with a stray quote is reported, and reading goes on after it."""
    while start < len(lines):
        # Strict, because a lenient reader takes all the rows below one stray quote for a single cell.
        below = map(lines.__getitem__, range(start, len(lines)))
        reader, done = csv.reader(below, delimiter=delimiter, skipinitialspace=True, strict=True), 0
        try:
            for cells in reader:
                is_suspect = reader.line_num > done + 1 and not has_prose
                if is_suspect and any(_holds_a_row(cell, delimiter, width) for cell in cells):
                    raise csv.Error("one cell holds the rows below")
                yield f"line {start + done + 1}", [trim(cell) for cell in cells]
                done = reader.line_num
        except csv.Error as error:
            case = f"line {start + done + 1}: a quote is out of place, or a cell is far too long ({error})"
            findings.faults.add(BAD_ROWS, case)
        start += done + 1


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    """Whether a quoted cell contains whole rows, as happens between two stray quotes such as ditto marks."""
    return any(line.count(delimiter) >= min(2, width - 1) for line in cell.splitlines()[1:])
