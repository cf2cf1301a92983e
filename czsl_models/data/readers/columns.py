"""Telling from a table's header which column holds what."""

import re
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import printable
from czsl_models.data.readers.names import tidy
from czsl_models.data.readers.records import ANY_COLUMN
from czsl_models.data.splits.export import DIGEST_COLUMN, FORMAT_COLUMN, KIND_COLUMN, state_roles
from czsl_models.errors import InputError

SPELLINGS = {
    "path": ("path", "file", "file name", "file path", "image", "image file", "image path", "img", "picture", "photo"),
    "state": ("state", "attr", "attribute"),
    "object": ("object", "obj"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "group id"),
    DIGEST_COLUMN: (DIGEST_COLUMN,),
    KIND_COLUMN: (KIND_COLUMN,),
    FORMAT_COLUMN: (FORMAT_COLUMN,),
}
BOX = re.compile(r"b(?:ounding)?box(?:e?s)?|box(?:es)?")
COORDINATE = re.compile(
    r"(?:b(?:ounding)?box|box|roi)?(?:[xy](?:min|max|cent(?:er|re)|[0-4])?|(?:min|max|cent(?:er|re)|c)[xy]|left|top|right|bottom)"
)
SIDE = re.compile(r"(?:b(?:ounding)?box|box|roi)?(?:w|h|width|height)")


class PathColumn(SourceConfig):
    """For a table whose labels are not read."""

    required_columns: ClassVar[tuple[str, ...]] = ("path",)


class EveryColumn(PathColumn):
    """For reading the paths, and each other column under `role_of` its header."""


class PictureColumns(PathColumn):
    """For a table of pictures to label."""

    id_column: str | None = None


class HeaderError(InputError):
    """A table has no header that can be read, lacks a column, or has two for one role."""


class NoLabelsError(HeaderError):
    """A table has a column of paths, but none of labels."""

    header: Sequence[str] = ()


def role_of(header: str) -> str:
    return ANY_COLUMN + header


def box_columns(names: Sequence[str]) -> list[str]:
    """The headers that give a box within a picture. A width and a height alone are the picture's own."""
    is_box = any(BOX.fullmatch(_key(name)) for name in names)
    if not is_box and sum(bool(COORDINATE.fullmatch(_key(name))) for name in names) < 2:
        return []
    return [name for name in names if any(kind.fullmatch(_key(name)) for kind in (BOX, COORDINATE, SIDE))]


def required_roles(config: SourceConfig) -> tuple[str, ...]:
    return config.required_columns if config.pair_column is None else ("path", "pair")


def header_score(cells: Sequence[str], config: SourceConfig) -> tuple[int, bool]:
    """How much a row looks like the header. The highest-scoring of a table's first rows is used."""
    matches, required = match_columns(cells, config), required_roles(config)
    return sum(bool(matches[role]) for role in required), sum(map(bool, cells)) >= len(required)


def find_columns(header: Sequence[str], config: SourceConfig) -> dict[str, int]:
    """The position of each role's column."""
    flags, matches = column_flags(config), match_columns(header, config)
    names = printable(", ".join(repr(name[:40]) for name in header[:30]))
    problems = []
    for role, positions in matches.items():
        flag = f"--{role.split()[0]}-column"
        if len(positions) > 1:
            matching = " and ".join(repr(header[position]) for position in positions)
            problems.append(f"the columns {matching} could each be the {role}. Rename one, or give {flag}.")
        elif not positions and role in flags:
            problems.append(f"there is no column {flags[role]!r}, which {flag} names.")
        elif not positions and role in required_roles(config):
            problems.append(f"there is no {role} column. Head one {role!r}, or name it with {flag}.")
    columns = {role: positions[0] for role, positions in matches.items() if len(positions) == 1}
    if len(set(columns.values())) < len(columns):
        problems.append("two flags name the same column.")
    is_labelled = any(matches.get(role) for role in ("state", "object", "pair"))
    lacks_labels = {"path", "state"} <= set(config.required_columns) and not is_labelled
    if lacks_labels and "pair" not in flags:
        problems.append("if one column holds both, as in 'ripe tomato', name it with --pair-column.")
    message = "\n  ".join([f"the header is {names or 'empty'}:", *problems])
    if lacks_labels and "path" in columns:
        error = NoLabelsError(message)
        error.header = header
        raise error
    if problems:
        raise HeaderError(message)
    if isinstance(config, PictureColumns):  # its ids may be its paths too
        ids = _flagged(header, config.id_column or "id")
        if config.id_column is not None and not ids:
            raise HeaderError(f"{message}\n  there is no column {config.id_column!r}, which --id-column names.")
        return columns | ({"id": ids[0]} if ids else {})
    return columns | (_other_columns(header, columns["path"]) if isinstance(config, EveryColumn) else {})


def _other_columns(header: Sequence[str], path_at: int) -> dict[str, int]:
    return {role_of(name): position for position, name in enumerate(header) if name and position != path_at}


def match_columns(header: Sequence[str], config: SourceConfig) -> dict[str, list[int]]:
    """The positions that could hold each role. A column that a flag names has no other role."""
    flagged = {role: _flagged(header, name) for role, name in column_flags(config).items()}
    taken = {position for positions in flagged.values() for position in positions}
    free = {position: _key(name) for position, name in enumerate(header) if position not in taken}
    roles = [role for role in SPELLINGS if role in required_roles(config) or role not in ("state", "object")]
    roles = ["path"] if isinstance(config, EveryColumn) else roles
    roles = ["path", FORMAT_COLUMN] if isinstance(config, PictureColumns) else roles
    usual = {role: [position for position, key in free.items() if key in _usual_keys(role)] for role in roles}
    return usual | flagged


def column_flags(config: SourceConfig) -> dict[str, str]:
    if config.pair_column is not None and {*config.state_columns, config.object_column} != {None}:
        raise InputError("give either --pair-column, or --state-column and --object-column.")
    flags = {
        "path": config.path_column,
        **dict(zip(state_roles(len(config.state_columns)), config.state_columns, strict=True)),
        "object": config.object_column,
        "pair": config.pair_column,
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
