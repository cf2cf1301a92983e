"""Pictures that a source has several times: rows that name one file, and the altered copies that Roboflow exports."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from czsl_models.data.findings import Findings
from czsl_models.data.label_table import CHOSEN, SET_SEPARATOR
from czsl_models.data.listing import Names, PictureRow
from czsl_models.data.spellings import tidy
from czsl_models.data.splits.components import linked

DISAGREEMENT = (
    "these pictures are listed twice with different labels, which count as unknown. Keep the right row; "
    "if both labels hold, write them in one cell"
)

# Roboflow exports altered copies of a photograph as NAME.rf.HASH.jpg.
COPY = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{6}")


def one_row_each(rows: list[PictureRow], headers: Sequence[str], findings: Findings) -> list[PictureRow]:
    """Join the rows that a picture has in one split. A label on which they disagree is unknown."""
    repeats: dict[tuple[Path, str | None], list[PictureRow]] = defaultdict(list)
    for row in _with_joined_groups(rows, findings):
        repeats[row.path, row.split].append(row)
    return [same[0] if len(same) == 1 else _joined(same, headers, findings) for same in repeats.values()]


def _joined(rows: list[PictureRow], headers: Sequence[str], findings: Findings) -> PictureRow:
    case = f"{rows[0].place} and {rows[-1].where}"
    labels: list[Names] = []
    disagreements = []
    for position, header in enumerate(headers):
        in_column = [row.labels[position] for row in rows]
        given = sorted({names for names in in_column if names is not None})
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


def _with_joined_groups(rows: list[PictureRow], findings: Findings) -> list[PictureRow]:
    """Groups that share a picture become one, since each must stay with it."""
    first: dict[Path, PictureRow] = {}
    in_a_second_group = []
    for row in rows:
        if row.group:
            first.setdefault(row.path, row)
            if first[row.path].group.lower() != row.group.lower():
                in_a_second_group.append(row)
    if not in_a_second_group:
        return rows
    for row in in_a_second_group:
        case = f"{first[row.path].place} and {row.where}"
        findings.warnings.add("these pictures are listed in two groups, which are joined", case)
    rows = rows.copy()
    for component in linked([str(row.path) for row in rows], [row.group for row in rows]):
        name = min((rows[position].group for position in component if rows[position].group), default="")
        for position in component:
            rows[position] = rows[position]._replace(group=name)
    return rows


def group_copies(rows: list[PictureRow], findings: Findings) -> list[PictureRow]:
    """Keep Roboflow's copies together. One with no group gets that of another copy, or else the photograph's name."""
    originals = list(map(_original, rows))
    if not any(originals):
        return rows
    stated = {name: row.group for name, row in zip(originals, rows, strict=True) if name and row.group}
    count = sum(map(bool, originals))
    names = set(originals) - {""}
    if len(names) < count:
        heading = "Roboflow's copies of one photograph (NAME.rf.HASH) are taken as a group"
        findings.warnings.add(heading, f"{count:,} files of {len(names):,} photographs")
    return [
        row._replace(group=row.group or stated.get(name, name)) if name else row
        for name, row in zip(originals, rows, strict=True)
    ]


def _original(row: PictureRow) -> str:
    """The original's name and pair, or "" if it is no copy. A name such as 1.jpg can recur in other folders."""
    match = COPY.match(row.path.name)
    if not match:
        return ""
    name = match[1].encode(errors="replace").decode()
    return tidy(f"{name} of {' '.join(row.prompt)}")
