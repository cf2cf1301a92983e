"""A user's list of candidates: a table with a state and an object in each row."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from czsl_models.data.config import PairConfig
from czsl_models.data.findings import Findings
from czsl_models.data.listing import NamedPair
from czsl_models.data.readers.names import name_faults, tidy
from czsl_models.data.readers.records import BAD_ROWS
from czsl_models.data.readers.spellings import KnownSpellings
from czsl_models.data.readers.tables import read_table
from czsl_models.data.splits.export import FORMAT_COLUMN, unescape
from czsl_models.errors import InputError

SHOWN = 10


class PairColumns(PairConfig):
    required_columns: ClassVar[tuple[str, ...]] = ("state", "object")


def read_pairs(path: Path, columns: PairColumns, states: Sequence[str], objects: Sequence[str]) -> list[NamedPair]:
    findings, pairs = Findings(), []
    try:
        table = read_table(path, columns, findings)
    except (InputError, OSError) as error:
        raise InputError(f"--pairs {path}: {getattr(error, 'strerror', error)}") from None
    known_states, known_objects = KnownSpellings(states), KnownSpellings(objects)
    for place, cells in table.records:
        state, obj = (
            unescape(cells[role]) if cells.get(FORMAT_COLUMN) else cells[role] for role in ("state", "object")
        )
        for fault in name_faults(tidy(state), tidy(obj)):
            findings.faults.add(BAD_ROWS, f"{place}: {fault}")
        pairs.append((known_states[state], known_objects[obj]))
    for paragraph in findings.warnings.paragraphs(SHOWN):
        logging.getLogger(__name__).warning(paragraph)
    if findings.faults or not pairs:
        raise InputError(f"--pairs {path}: " + ("\n".join(findings.faults.paragraphs(SHOWN)) or "it lists no pair"))
    return pairs
