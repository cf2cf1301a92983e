"""Telling from a table's header which column holds what."""

import re
from collections.abc import Sequence
from functools import cache

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import printable
from czsl_models.data.readers.names import tidy
from czsl_models.data.splits.export import FORMAT_COLUMN, KIND_COLUMN
from czsl_models.errors import InputError

SPELLINGS = {
    "path": ("path", "file", "file name", "file path", "image", "image file", "image path", "img", "picture", "photo"),
    "state": ("state", "attr", "attribute"),
    "object": ("object", "obj"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "group id"),
    KIND_COLUMN: (KIND_COLUMN,),
    FORMAT_COLUMN: (FORMAT_COLUMN,),
}


def find_columns(header: Sequence[str], config: SourceConfig) -> dict[str, int]:
    """The position of each role's column."""
    flags, matches = column_flags(config), match_columns(header, config)
    names = printable(", ".join(repr(name[:40]) for name in header[:30]))
    problems = []
    for role, positions in matches.items():
        if len(positions) > 1:
            matching = " and ".join(repr(header[position]) for position in positions)
            problems.append(f"the columns {matching} could each be the {role}. Rename one, or give --{role}-column.")
        elif not positions and role in flags:
            problems.append(f"there is no column {flags[role]!r}, which --{role}-column names.")
        elif not positions and role in config.required_columns:
            problems.append(f"there is no {role} column. Head one {role!r}, or name it with --{role}-column.")
    columns = {role: positions[0] for role, positions in matches.items() if len(positions) == 1}
    if len(set(columns.values())) < len(columns):
        problems.append("two flags name the same column.")
    if problems:
        raise InputError("\n  ".join([f"the header is {names or 'empty'}:", *problems]))
    return columns


def match_columns(header: Sequence[str], config: SourceConfig) -> dict[str, list[int]]:
    """The positions that could hold each role. A column that a flag names has no other role."""
    flagged = {role: _flagged(header, name) for role, name in column_flags(config).items()}
    taken = {position for positions in flagged.values() for position in positions}
    free = {position: _key(name) for position, name in enumerate(header) if position not in taken}
    usual = {role: [position for position, key in free.items() if key in _usual_keys(role)] for role in SPELLINGS}
    return usual | flagged


def column_flags(config: SourceConfig) -> dict[str, str]:
    flags = {
        "path": config.path_column,
        "state": config.state_column,
        "object": config.object_column,
        "split": config.split_column,
        "group": config.group_column,
    }
    return {role: name for role, name in flags.items() if name is not None}


def _flagged(header: Sequence[str], wanted: str) -> list[int]:
    exact = [position for position, name in enumerate(header) if name == wanted]
    return exact or [position for position, name in enumerate(header) if _key(name) == _key(wanted)]


@cache
def _usual_keys(role: str) -> set[str]:
    return {_key(spelling) for spelling in SPELLINGS[role]}


def _key(name: str) -> str:
    return re.sub(r"[\s_.:*-]", "", tidy(name).casefold())
