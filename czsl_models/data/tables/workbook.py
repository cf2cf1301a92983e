"""Excel workbooks (.xlsx), with each cell as the text that the sheet shows."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from czsl_models.data import size_limits
from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings, printable
from czsl_models.data.spellings import SPLIT_SPELLINGS, trim
from czsl_models.data.tables.columns import find_columns, header_score
from czsl_models.data.tables.raw_table import ANY_COLUMN, BAD_ROWS, HEADER_WITHIN, RawRow, RawTable
from czsl_models.errors import InputError

MERGED_CELLS = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
DATES = (datetime.date, datetime.time, datetime.timedelta)


def read_workbook(path: Path, config: SourceConfig, findings: Findings) -> RawTable:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of unread styles
        try:
            archive = zipfile.ZipFile(file)
            if len(archive.infolist()) > size_limits.ARCHIVE_ENTRIES:
                raise InputError(f"it has more than the limit of {size_limits.ARCHIVE_ENTRIES:,} parts.")
            size_limits.check_table_bytes(sum(part.file_size for part in archive.infolist()))
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            return _read_sheets([_Sheet(cells, archive, config) for cells in book.worksheets], config, findings)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl raises nearly every type on a damaged file
            raise InputError(
                f"it cannot be read as a workbook ({printable(str(error))}). "
                "Save it again as .xlsx with no password, or as CSV."
            ) from None


class _Sheet:
    """A worksheet, with the one of its first rows that looks most like a header."""

    def __init__(self, cells: Any, archive: zipfile.ZipFile, config: SourceConfig) -> None:
        cells.reset_dimensions()  # some programs state too small a size, which would cut rows off
        self.cells = cells
        self.archive = archive
        self.name = str(cells.title)
        top = [list(map(_shown, row)) for row in islice(cells.iter_rows(), HEADER_WITHIN)] or [[]]
        self.header = max(top, key=lambda row: header_score(row, config))
        self.header_row = top.index(self.header) + 1
        self.score = header_score(self.header, config)[0], cells.sheet_state == "visible"
        self.is_empty = not any(map(any, top))
        self.is_split = self.name.strip().lower() in SPLIT_SPELLINGS

    def records(self, columns: dict[str, int], findings: Findings) -> Iterator[RawRow]:
        titles = {role: self.header[position] for role, position in columns.items()}
        for number, row in self._rows(columns):
            place = f"{self.name} row {number}"
            cells = {role: _shown(cell) for role, cell in row.items()}
            dates = [role for role, cell in row.items() if _must_be_text(role) and isinstance(cell.value, DATES)]
            if dates:
                case = f"{place}: the {dates[0]} became the date {cells[dates[0]]}; format the column as text"
                findings.faults.add(BAD_ROWS, case)
            elif any(cells.values()) and cells != titles:
                yield RawRow(place, cells)

    def _rows(self, columns: dict[str, int]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The cells below the header, by role. A cell that is merged downwards stands in each of its rows."""
        ends = self._merged_ends(set(columns.values()))
        merged: dict[int, tuple[int, Any]] = {}  # by position: the last row of a merged cell, and the cell
        for number, row in enumerate(self.cells.iter_rows(max_col=max(columns.values()) + 1), 1):
            size_limits.check_row_count(number - self.header_row)
            if number <= self.header_row:
                continue
            merged = {position: cell for position, cell in merged.items() if cell[0] >= number}
            merged |= {position: (end, row[position]) for position, end in ends.get(number, {}).items()}
            yield (
                number,
                {
                    role: merged[position][1] if position in merged else row[position]
                    for role, position in columns.items()
                },
            )

    def _merged_ends(self, positions: set[int]) -> dict[int, dict[int, int]]:
        """The last row of each merged cell, by its first row and position. openpyxl omits them when it streams."""
        ends: dict[int, dict[int, int]] = {}
        for span in MERGED_CELLS.findall(self.archive.read(self.cells._worksheet_path)):
            left, top, _, bottom = range_boundaries(span.decode())
            if left - 1 in positions:
                ends.setdefault(top, {})[left - 1] = bottom
        return ends


def _read_sheets(sheets: list[_Sheet], config: SourceConfig, findings: Findings) -> RawTable:
    """Read the one sheet that has the columns, or one sheet for each split."""
    sheets = [sheet for sheet in sheets if not sheet.is_empty]
    if not sheets:
        raise InputError(f"it is empty. It needs a header such as {','.join(config.required_columns)}, and some rows.")
    best = max(sheets, key=lambda sheet: sheet.score)
    first_columns = find_columns(best.header, config)
    chosen = [sheet for sheet in sheets if sheet.score == best.score]
    if len(chosen) > 1 and not all(sheet.is_split for sheet in chosen):
        names = printable(" and ".join(repr(sheet.name) for sheet in chosen))
        raise InputError(f"the sheets {names} each hold labels. Hide all but one, or name them train, val and test.")
    records = []
    for sheet in sheets:
        if sheet not in chosen:
            findings.warnings.add("these sheets are not read", sheet.name)
            continue
        columns = find_columns(sheet.header, config)
        of_sheet = list(sheet.records(columns, findings))
        for role, position in columns.items():
            if not any(record.cells[role] for record in of_sheet):
                heading = "these columns are empty. If they hold formulas, open the workbook and save it again"
                findings.warnings.add(heading, f"{sheet.name}: {sheet.header[position]}")
        if len(chosen) > 1:
            for record in of_sheet:
                record.cells["split"] = record.cells.get("split") or sheet.name
        records += of_sheet
    return RawTable(best.header, first_columns, records)


def _must_be_text(role: str) -> bool:
    return role != "group" and not role.startswith(ANY_COLUMN)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return str(int(value)).zfill(digits)  # 007 is stored as 7, with the format 000
    return "" if value is None else trim(str(value))
