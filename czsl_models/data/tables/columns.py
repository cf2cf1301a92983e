"""Telling from a table's header which column holds what.

A column's role is what it holds: `path`, `state`, `label 2`, `split` and so on. The class of the config that a table is
read with, such as `LabelColumns` or `PictureColumns`, decides which roles are looked for.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from czsl_models.data.config import SourceConfig, TableConfig
from czsl_models.data.findings import first_few, printable
from czsl_models.data.spellings import tidy
from czsl_models.data.tables.cells import is_picture_name
from czsl_models.data.tables.raw_table import ANY_COLUMN
from czsl_models.data.tables.writing import (
    COLUMNS_COLUMN,
    DIGEST_COLUMN,
    DRAWN_COLUMN,
    FORMAT_COLUMN,
    KIND_COLUMN,
    column_title,
)
from czsl_models.errors import InputError

SPELLINGS = {
    "path": ("path", "file", "file name", "file path", "image", "image file", "image path", "img", "picture", "photo"),
    "state": ("state", "attr", "attribute"),
    "object": ("object", "obj"),
    "label": ("label", "labels", "class", "classes", "class name", "category", "categories", "tag", "tags", "choice"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "group id"),
    DIGEST_COLUMN: (DIGEST_COLUMN,),
    KIND_COLUMN: (KIND_COLUMN,),
    FORMAT_COLUMN: (FORMAT_COLUMN,),
    DRAWN_COLUMN: (DRAWN_COLUMN,),
}
LABEL_ROLES = ("state", "label", "object")  # in the order of their columns. A second one is `state 2` or `label 2`
OPTIONAL_ROLES = ("split", "group", DIGEST_COLUMN, KIND_COLUMN, FORMAT_COLUMN, DRAWN_COLUMN)
SHOP_HEADERS = {  # by which a shop's export is known: each of these, in one of its spellings. Its pictures come first
    "Shopify": (("Image Src", "Product image URL"), ("Handle", "URL handle")),
    "WooCommerce": (("Images",), ("Type",), ("Parent",)),
}
VARIANT_PICTURE = ("Variant Image", "Variant image URL")
BOX = re.compile(r"b(?:ounding)?box(?:e?s)?|box(?:es)?")
COORDINATE = re.compile(
    r"(?:b(?:ounding)?box|box|roi)?(?:[xy](?:min|max|cent(?:er|re)|[0-4])?|(?:min|max|cent(?:er|re)|c)[xy]|left|top|right|bottom)"
)
SIDE = re.compile(r"(?:b(?:ounding)?box|box|roi)?(?:w|h|width|height)")


class LabelColumns(TableConfig):
    """For a table of labels."""

    known: tuple[str, ...] = ()
    """The headers that a saved model remembers. The table may lack some of them."""
    finds_pictures: bool = True
    """Whether to look for a rule that corrects the paths, if most pictures are not at them."""


class PathColumn(SourceConfig):
    """For a table whose labels are not read."""

    required_columns: ClassVar[tuple[str, ...]] = ("path",)


class EveryColumn(PathColumn):
    """For reading the paths, and each other column under `role_of` its header."""


class PictureColumns(PathColumn):
    """For a table of pictures to label."""

    id_column: str | None = None


class NameColumns(SourceConfig):
    """For a table that lists each label's names. Its first row is its header, and every column is read."""

    required_columns: ClassVar[tuple[str, ...]] = ("colour", "product")


class HeaderError(InputError):
    """A table has no header that can be read, lacks a column, or has two for one role."""


class NoLabelsError(HeaderError):
    """A table has a column of paths, but none of labels."""

    header: Sequence[str] = ()


def role_of(header: str) -> str:
    """The role of a column that is read under its own header, whatever it holds."""
    return ANY_COLUMN + header


def label_roles(roles: Sequence[str] | dict[str, int]) -> list[str]:
    """The roles of columns of labels among these, in the columns' order."""
    return [role for kind in LABEL_ROLES for role in roles if role.split()[0] == kind]


def is_same_header(one: str, other: str) -> bool:
    """Whether two headers differ only in case and punctuation, or are usual ones for the state or for the object.

    A header is also the same as the title under which czsl writes it.
    """
    keys = {header_key(one), header_key(other)}
    titles = {header_key(column_title(one)), header_key(column_title(other))}
    return len(keys) == 1 or len(titles) == 1 or any(keys <= _usual_keys(role) for role in ("state", "object"))


def header_key(name: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\s_.:*-]", "", tidy(name).casefold())


def box_columns(names: Sequence[str]) -> list[str]:
    """The headers that give a box within a picture. A width and a height alone are the picture's own."""
    is_box = any(BOX.fullmatch(header_key(name)) for name in names)
    if not is_box and sum(bool(COORDINATE.fullmatch(header_key(name))) for name in names) < 2:
        return []
    return [name for name in names if any(kind.fullmatch(header_key(name)) for kind in (BOX, COORDINATE, SIDE))]


def shop_of(header: Sequence[str], config: SourceConfig) -> str | None:
    """The shop whose export this is. With a column of paths that the user has added, it is a plain table."""
    keys = set(map(header_key, header))
    for shop, columns in SHOP_HEADERS.items():
        if all(keys.intersection(map(header_key, spellings)) for spellings in columns):
            if config.path_column is None:
                return None if keys & _usual_keys("path") else shop
            return shop if header_key(config.path_column) in map(header_key, columns[0] + VARIANT_PICTURE) else None
    return None


def header_score(cells: Sequence[str], config: SourceConfig) -> tuple[int, bool]:
    """How much a row looks like the header. The highest-scoring of a table's first rows is used.

    It is the number of needed columns that the row names, and then whether it has more cells than a title would.
    """
    filled = sum(map(bool, cells))
    if _is_read_whole(cells, config):
        return filled, True
    matches = _match_columns(cells, config)
    needed = [role for role in matches if role not in OPTIONAL_ROLES]
    return sum(bool(matches[role]) for role in needed), filled >= min(2, len(needed))


def find_columns(header: Sequence[str], config: SourceConfig) -> dict[str, int]:
    """The position of each role's column.

    Raises:
        HeaderError: If a role has several columns, or needs one and has none.
    """
    if _is_read_whole(header, config):
        return {role_of(name): position for position, name in enumerate(header) if name}
    matches = _match_columns(header, config)
    columns = {role: positions[0] for role, positions in matches.items() if len(positions) == 1}
    problems = _problems(header, config, matches)
    if len(set(columns.values())) < len(columns):
        problems.append("two flags name the same column.")
    if problems:
        raise _header_error(header, config, matches, problems)
    if isinstance(config, EveryColumn):
        columns |= _other_columns(header, columns["path"])
    elif isinstance(config, PictureColumns):
        ids = _flagged(header, config.id_column or "id")  # these may be its paths too
        if ids:
            columns["id"] = ids[0]
        elif config.id_column is not None:
            problem = f"there is no column {config.id_column!r}, which --id-column names."
            raise _header_error(header, config, matches, [problem])
    return columns


def _problems(header: Sequence[str], config: SourceConfig, matches: dict[str, list[int]]) -> list[str]:
    """A sentence for each role that has several columns, or needs one and has none."""
    flags = column_flags(config)
    problems = []
    for role, positions in matches.items():
        noun = role.split()[0]
        if len(positions) > 1:
            matching = " and ".join(repr(header[position]) for position in positions)
            problems.append(f"the columns {matching} could each be the {noun}. Rename one, or give {flag_of(role)}.")
        elif not positions and role in flags:
            problems.append(f"there is no column {flags[role]!r}, which {flag_of(role)} names.")
        elif not positions and role not in OPTIONAL_ROLES:
            problems.append(f"there is no {noun} column. Head one {noun!r}, or name it with {flag_of(role)}.")
    return problems


def column_flags(config: SourceConfig) -> dict[str, str]:
    """The header that a flag gives each role."""
    labels = config.label if isinstance(config, TableConfig) else ()
    if config.pair_column is not None and (labels or config.state_columns or config.object_column is not None):
        raise InputError("give either --pair-column, or --label, --state-column and --object-column.")
    flags = {
        "path": config.path_column,
        **_numbered("state", config.state_columns),
        **_numbered("label", labels),
        "object": config.object_column,
        "pair": config.pair_column,
        "split": config.split_column,
        "group": config.group_column,
    }
    return {role: name for role, name in flags.items() if name is not None}


def names_labels(config: SourceConfig) -> bool:
    """Whether a flag says which columns hold the labels."""
    return bool(label_roles(list(column_flags(config)))) or config.pair_column is not None


def flag_of(role: str) -> str:
    noun = role.split()[0]
    return "--label" if noun == "label" else f"--{noun}-column"


def _is_read_whole(header: Sequence[str], config: SourceConfig) -> bool:
    """Whether every column is read, as in a fit's table, a shop's export, or a list of names."""
    if isinstance(config, NameColumns):
        return True
    return isinstance(config, LabelColumns) and (COLUMNS_COLUMN in header or bool(shop_of(header, config)))


def _header_error(
    header: Sequence[str], config: SourceConfig, matches: dict[str, list[int]], problems: list[str]
) -> HeaderError:
    shown = printable(", ".join(repr(name[:40]) for name in header[:30]))
    words = [word for cell in header for word in cell.split()]
    if matches.get("path") == [] and any(map(is_picture_name, words)):
        return HeaderError(f"it has no header: its first row, {shown}, is data. {_advice_on_a_header(header, words)}")
    lacks_labels = False
    if isinstance(config, LabelColumns):
        lacks_labels = not any(matches.get(role) for role in (*label_roles(list(matches)), "pair"))
        problems = _with_advice_on_labels(problems, config, lacks_labels)
    message = "\n  ".join([f"the header is {shown or 'empty'}:", *problems])
    if lacks_labels and len(matches["path"]) == 1:
        error = NoLabelsError(message)
        error.header = header
        return error
    return HeaderError(message)


def _advice_on_a_header(first_row: Sequence[str], words: Sequence[str]) -> str:
    width = len(first_row) if len(first_row) > 1 else len(words)
    example = {1: "path", 2: "path,label", 3: "path,state,object"}.get(width, "path,colour,size,product")
    advice = f"Add one such as {example}."
    if len(first_row) == 1 and len(words) > 1:
        advice += " Put commas between its cells."
    return advice


def _with_advice_on_labels(problems: list[str], config: LabelColumns, lacks_labels: bool) -> list[str]:
    if config.known and lacks_labels and not names_labels(config):
        return [f"it has none of the model's columns, {first_few(config.known)}. Name them with --label."]
    if config.label or config.pair_column is not None:
        return problems
    advice = ["for any other columns of labels, give --label once for each."]
    if lacks_labels:
        advice.append("if one column holds both, as in 'ripe tomato', name it with --pair-column.")
    return [*problems, *advice]


def _other_columns(header: Sequence[str], path_at: int) -> dict[str, int]:
    return {role_of(name): position for position, name in enumerate(header) if name and position != path_at}


def _match_columns(header: Sequence[str], config: SourceConfig) -> dict[str, list[int]]:
    """The positions that could hold each role. A column that a flag or a saved model names has no other role."""
    named = {role: _flagged(header, name) for role, name in column_flags(config).items()}
    if isinstance(config, LabelColumns) and not config.label and config.pair_column is None:
        named = _known_columns(header, config, named) | named
    taken = {position for positions in named.values() for position in positions}
    free = {position: header_key(name) for position, name in enumerate(header) if position not in taken and name}

    if isinstance(config, EveryColumn):
        usual = _with_usual_headers(["path"], free)
    elif isinstance(config, PictureColumns):
        usual = _with_usual_headers(["path", FORMAT_COLUMN], free)
    elif isinstance(config, LabelColumns):
        usual = _with_usual_headers(["path", *OPTIONAL_ROLES], free)
        has_all_labels = config.label or config.pair_column is not None or (config.known and label_roles(list(named)))
        if not has_all_labels:
            unread = free.keys() - {position for positions in usual.values() for position in positions}
            usual |= _likely_labels(config, free, unread)
    else:
        usual = _with_usual_headers([*config.required_columns, *OPTIONAL_ROLES], free)
    return usual | named


def _with_usual_headers(roles: Sequence[str], keys: dict[int, str]) -> dict[str, list[int]]:
    """The positions that have a usual header for each role. `keys` has the `header_key` at each position."""
    return {role: [position for position, key in keys.items() if key in _usual_keys(role)] for role in roles}


def _likely_labels(config: LabelColumns, keys: dict[int, str], unread: set[int]) -> dict[str, list[int]]:
    """The columns of labels that no flag names: a state and an object, or else a single label.

    A role with no positions is one that the table lacks. `unread` are the positions that have no other role.
    """
    pair = _with_usual_headers(["state", "object"], keys)
    if names_labels(config) or all(pair.values()):
        return pair
    if config.known:
        return {"label": []}
    has_half_a_pair = any(pair.values())
    if has_half_a_pair:
        return {"label": list(unread)} if len(unread) == 1 else pair
    label = _with_usual_headers(["label"], keys)
    return label if label["label"] else pair


def _known_columns(header: Sequence[str], config: LabelColumns, flagged: dict[str, list[int]]) -> dict[str, list[int]]:
    """The model's columns that the table has, but for those that a flag replaces."""
    taken = {position for positions in flagged.values() for position in positions}
    wanted = config.known[len(config.state_column) :]
    if config.object_column is not None:
        wanted = wanted[:-1]
    columns = {}
    for role, name in _numbered("label", wanted).items():
        alike = [position for position, other in enumerate(header) if is_same_header(other, name)]
        named = _flagged(header, column_title(name)) or _flagged(header, name)
        positions = [position for position in named or alike if position not in taken]
        if positions:
            columns[role] = positions
    return columns


def _numbered(role: str, names: Sequence[str]) -> dict[str, str]:
    return {f"{role} {number}" if number > 1 else role: name for number, name in enumerate(names, 1)}


def _flagged(header: Sequence[str], wanted: str) -> list[int]:
    """The positions of the header that a flag gives: exactly, or else whatever its case and punctuation."""
    exact = [position for position, name in enumerate(header) if name == wanted]
    return exact or [position for position, name in enumerate(header) if header_key(name) == header_key(wanted)]


@cache
def _usual_keys(role: str) -> set[str]:
    return {header_key(spelling) for spelling in SPELLINGS[role]}
