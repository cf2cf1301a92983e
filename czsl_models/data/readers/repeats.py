"""Making one row of a picture that is listed several times, as by two labellers."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from czsl_models.data.findings import Findings
from czsl_models.data.listing import Names, Row
from czsl_models.data.splits.components import linked
from czsl_models.data.table import CHOSEN, SET_SEPARATOR

DISAGREEMENT = (
    "these pictures are listed twice with different labels, which count as unknown. Keep the right row; "
    "if both labels hold, write them in one cell"
)


def one_row_each(rows: list[Row], headers: Sequence[str], findings: Findings) -> list[Row]:
    """Join the rows that a picture has in one split. A label on which they disagree is unknown."""
    repeats: dict[tuple[Path, str | None], list[Row]] = defaultdict(list)
    for row in _with_joined_groups(rows, findings):
        repeats[row.path, row.split].append(row)
    return [same[0] if len(same) == 1 else _joined(same, headers, findings) for same in repeats.values()]


def _joined(rows: list[Row], headers: Sequence[str], findings: Findings) -> Row:
    case = f"{rows[0].place} and {rows[-1].where}"
    labels: list[Names] = []
    disagreements = []
    for place, header in enumerate(headers):
        given = sorted({names for row in rows if (names := row.labels[place]) is not None})
        labels.append(given[0] if len(given) == 1 else None)
        if len(given) > 1:
            disagreements.append(f"the {header} is " + " or ".join(repr(SET_SEPARATOR.join(names)) for names in given))
    if disagreements:
        findings.warnings.add(DISAGREEMENT, f"{case}: {', and '.join(disagreements)}")
    else:
        findings.warnings.add("these pictures are listed twice, and counted once", case)
    group = max(row.group for row in rows)
    drawn = CHOSEN if any(row.drawn == CHOSEN for row in rows) else max(row.drawn for row in rows)
    return rows[0].labelled(tuple(labels))._replace(group=group, drawn=drawn)


def _with_joined_groups(rows: list[Row], findings: Findings) -> list[Row]:
    """Groups that share a picture become one, since each must stay with it."""
    first: dict[Path, Row] = {}
    shared = [row for row in rows if row.group and first.setdefault(row.path, row).group.lower() != row.group.lower()]
    if not shared:
        return rows
    for row in shared:
        case = f"{first[row.path].place} and {row.where}"
        findings.warnings.add("these pictures are listed in two groups, which are joined", case)
    rows = rows.copy()
    for component in linked([str(row.path) for row in rows], [row.group for row in rows]):
        name = min((rows[position].group for position in component if rows[position].group), default="")
        for position in component:
            rows[position] = rows[position]._replace(group=name)
    return rows
