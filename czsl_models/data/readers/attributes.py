"""A table as a shop keeps it: with several attributes, empty cells, and two values for one picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from czsl_models.data.dataset import prompt_text
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Row
from czsl_models.data.readers.names import tidy

VALUE = re.compile(r"(?:&#?\w+;|[^;|])+")  # up to a semicolon or a bar. Shops export names such as `Black &amp; White`


def split_values(rows: list[Row]) -> list[Row]:
    """Give a row to each value of a cell such as `red; blue`. A comma separates only values that also stand alone."""
    alone = {(row.attribute, prompt_text(row.state)) for row in rows}

    def values(row: Row) -> list[str]:
        listed = [name for name in map(tidy, row.state.split(",")) if name]
        if len(listed) < 2 or not all((row.attribute, prompt_text(name)) in alone for name in listed):
            listed = [name for name in map(tidy, VALUE.findall(row.state)) if name]
        return listed or [""]

    return [row._replace(state=name) for row in rows for name in values(row)]


def one_row_each(rows: list[Row], headers: Sequence[str], findings: Findings) -> list[Row]:
    """Join each picture's rows into one, which has all its `tags`. A picture with no label at all is left out."""
    of_picture: dict[Path, list[Row]] = defaultdict(list)
    for row in rows:
        of_picture[row.path].append(row)
    joined = []
    for own in of_picture.values():
        states = (_distinct(row.state for row in own if row.attribute == at) for at in range(len(headers) - 1))
        tags = (*states, _distinct(row.object for row in own))
        groups, case = _distinct(row.group for row in own), f"{own[0].place} and {own[-1].where}"
        if len(tags[-1]) > 1 or len(groups) > 1:
            findings.faults.add("these pictures are listed twice, with different objects or groups. Keep one row", case)
        elif not any(tags):
            findings.warnings.add("these pictures have no label, and are left out", own[0].where)
        else:
            if any(len(names) > 1 for names in tags):
                findings.warnings.add("these pictures have two values of an attribute. Either counts", own[0].where)
            elif own[0].place != own[-1].place:
                findings.warnings.add("these pictures are listed twice, and counted once", case)
            state, obj, group = (next(iter(names), "") for names in (tags[0], tags[-1], groups))
            joined.append(own[0]._replace(state=state, object=obj, group=group, tags=tags))
    empty = Counter(header for row in joined for header, names in zip(headers, row.tags, strict=True) if not names)
    for header, count in empty.items():
        heading = "these columns have empty cells. Such a picture counts for the labels that it has"
        findings.warnings.add(heading, f"{header}: {count:,} of {len(joined):,}")
    is_plain = len(headers) == 2 and all(len(names) == 1 for row in joined for names in row.tags)
    return [row._replace(tags=()) for row in joined] if is_plain else joined


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names) - {""}))
