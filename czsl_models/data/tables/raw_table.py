"""What a table of any format is read into: the cells of the columns that have a role, as text."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from czsl_models.data.findings import Findings
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.spellings import trim
from czsl_models.data.tables.cells import as_cell

HEADER_WITHIN = 50  # rows from the top
ANY_COLUMN = "column "  # before a header, the role of a column that is read whatever it holds
BAD_ROWS = "these rows cannot be read. Repair or remove them"
SKIPPED_ROWS = "bad rows were skipped"


class RawRow(NamedTuple):
    place: str  # in its file, such as "line 7"
    cells: dict[str, str]  # by role


class RawTable(NamedTuple):
    header: list[str]
    columns: dict[str, int]  # each role's position in the header
    records: list[RawRow]
    has_cut_pairs: bool = False  # the states and objects come from headers such as `ripe tomato`
    has_unread: bool = True  # whether columns without a role are worth a warning
    described: tuple[ColumnInfo, ...] = ()  # its columns of labels, if it says what they are


def as_records(rows: Iterable[tuple[str, Mapping[str, object]]], findings: Findings) -> Iterator[RawRow]:
    """Turn rows, each given as its place and its values by role, into records. Empty rows are dropped."""
    for place, values in rows:
        try:
            cells = {role: _as_text(value, role) for role, value in values.items()}
        except TypeError as error:
            findings.faults.add(BAD_ROWS, f"{place}: {error}")
            continue
        if any(cells.values()):
            yield RawRow(place, cells)


def _as_text(value: object, role: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict) and "choices" in value:  # Label Studio's
        value = value["choices"]
    if isinstance(value, list) and not any(isinstance(item, list | dict | bytes) for item in value):
        return as_cell(_as_text(item, role) for item in value)
    if isinstance(value, list | dict | bytes) and not role.startswith(ANY_COLUMN):
        raise TypeError(f"the {role} is a {type(value).__name__}, where text or a list of names belongs")
    if role in ("path", "id") and isinstance(value, float) and value.is_integer():
        return str(int(value))  # pandas stores ids as floats if some are missing
    return trim(str(value))
