"""Roboflow exports altered copies of a photograph as NAME.rf.HASH.jpg. They must share a split."""

import re

from czsl_models.data.findings import Findings
from czsl_models.data.listing import Row
from czsl_models.data.readers.names import tidy

COPY = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{6}")


def group_copies(rows: list[Row], findings: Findings) -> list[Row]:
    """Give each copy that has no group the group of another copy, or else the photograph's name."""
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


def _original(row: Row) -> str:
    """The original's name and pair, or "" if it is no copy. A name such as 1.jpg can recur in other folders."""
    match = COPY.match(row.path.name)
    name = match[1].encode(errors="replace").decode() if match else ""
    return name and tidy(f"{name} of {' '.join(row.prompt)}")
