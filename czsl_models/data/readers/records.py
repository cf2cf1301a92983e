"""What a table of any format is read into: the cells of the columns that have a role, as text."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from czsl_models.data.findings import Findings
from czsl_models.data.readers.names import trim

HEADER_WITHIN = 50  # rows from the top
ANY_COLUMN = "column "  # before a header, the role of a column that is read whatever it holds
BAD_ROWS = "these rows cannot be read. Repair or remove them"


class Record(NamedTuple):
    place: str
    cells: dict[str, str]  # by role


class Table(NamedTuple):
    header: list[str]
    columns: dict[str, int]  # each role's position in the header
    records: list[Record]
    has_cut_pairs: bool = False  # the states and objects come from headers such as `ripe tomato`


def as_records(rows: Iterable[tuple[str, Mapping[str, object]]], findings: Findings) -> Iterator[Record]:
    """Turn rows, each given as its place and its values by role, into records. Empty rows are dropped."""
    for place, values in rows:
        try:
            cells = {role: _as_text(value, role) for role, value in values.items()}
        except TypeError as error:
            findings.faults.add(BAD_ROWS, f"{place}: {error}")
            continue
        if any(cells.values()):
            yield Record(place, cells)


def _as_text(value: object, role: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict | bytes | bool) and not role.startswith(ANY_COLUMN):
        raise TypeError(f"the {role} is a {type(value).__name__}, where one piece of text belongs")
    if role in ("path", "id") and isinstance(value, float) and value.is_integer():
        return str(int(value))  # pandas stores ids as floats if some are missing
    return trim(str(value))
