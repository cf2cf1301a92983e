"""Reading a cell that may hold several names, or several pictures' paths."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from czsl_models.data.dataset import prompt_text
from czsl_models.data.files.discovery import PICTURE_SUFFIXES
from czsl_models.data.listing import Names
from czsl_models.data.spellings import tidy, trim

USUAL_SEPARATORS = (";", "|", "\n")  # which are rarely part of a name
OTHER_SEPARATORS = (",", "/", "+")
SURE_SHARE = 0.75  # of a column's pieces that must recur, for one of the other separators to be taken unasked
ADDRESSES = ("http://", "https://", "s3://", "gs://")

_MISSING = re.compile(r"NA|nan|NaN|\\N|(?i:#?n/a|null|<na>)")  # as R, pandas, spreadsheets and databases write it
_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*)'|\"((?:[^\"\\]|\\.)*)\"")
_PRINTED_LIST = re.compile(rf"(?:[\[{{(]|c\()\s*(?:(?:{_QUOTED.pattern})[\s,]*)+[\]}})]")  # by Python, NumPy or R
_MAY_BE_SEVERAL = re.compile(r"[,;|\s\]})]")
_ONE_NUMBER = re.compile(r"[-+]?\d+[,/]\d+")  # with a decimal comma, or a fraction; but it may also list two ids
_ENTITY = r"&#?\w+;"  # shops export names such as `Black &amp; White`


def read_cell(cell: str, separators: Sequence[str] = ()) -> Names:
    """The values in a cell, or None if it is empty or marks a missing value.

    A cell that is written as a list, as in `["red", "blue"]`, has that list's values. Any other is divided at
    the `separators`.
    """
    if is_missing(cell):
        return None
    values = written_list(cell)
    if values is None:
        values = [piece for piece in _pieces(cell, tuple(separators)) if not is_missing(trim(piece))]
        if not values:
            return None
    return tuple(dict.fromkeys(filter(None, map(trim, values))))


def is_missing(cell: str) -> bool:
    return not cell or bool(_MISSING.fullmatch(cell))


def as_cell(values: Iterable[object]) -> str:
    """The cell that `read_cell` reads as just these values."""
    return json.dumps(list(values), ensure_ascii=False, default=str)


def label_cell(names: Names, is_set: bool) -> str:
    """A picture's label as a cell. An unknown label is an empty one."""
    if names is None:
        return ""
    return as_cell(names) if is_set else names[0]


def read_paths(cell: str) -> tuple[str, ...]:
    """The pictures that a cell names. A file's name may hold a separator, so every piece must look like a picture."""
    if not _MAY_BE_SEVERAL.search(cell):
        return (cell,) if cell else ()
    for separators in ((",", *USUAL_SEPARATORS), (" ",)):
        paths = read_cell(cell, separators) or ()
        are_addresses = all(path.startswith(ADDRESSES) for path in paths)
        are_files = " " not in separators and all(map(is_picture_name, paths))
        if len(paths) > 1 and (are_addresses or are_files):
            return paths
    listed = written_list(cell)
    return tuple(filter(None, [cell] if listed is None else listed))


def is_picture_name(text: str) -> bool:
    """Whether a path or an address, which may have a query, ends in a picture's extension."""
    extension = text.partition("?")[0].rpartition(".")[2]
    return "." in text and f".{extension.lower()}" in PICTURE_SUFFIXES


def written_list(cell: str) -> list[str] | None:
    """The values of a JSON list, of Label Studio's `{"choices": [...]}` or of a printed list; None for other text."""
    if not cell.endswith(("]", "}", ")")):
        return None
    try:
        value = json.loads(cell, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if not _PRINTED_LIST.fullmatch(cell):
            return None
        return [re.sub(r"\\(.)", r"\1", single or double) for single, double in _QUOTED.findall(cell)]
    if isinstance(value, dict):
        value = value.get("choices")
    if isinstance(value, list) and all(isinstance(item, str | None) for item in value):
        return [item for item in value if item]
    return None


def _pieces(cell: str, separators: tuple[str, ...]) -> list[str]:
    if not any(separator in cell for separator in separators):
        return [cell]
    return _piece_pattern(separators).findall(cell)


@cache
def _piece_pattern(separators: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"(?:{_ENTITY}|(?!{'|'.join(map(re.escape, separators))}).)+", re.DOTALL)


class SeparatorDoubtError(Exception):
    """A mark divides some cells into names of the column, and seems part of the name in others."""

    def __init__(self, mark: str, example: str) -> None:
        self.mark, self.example = mark, example


def find_separators(cells: Collection[str], known: Collection[str], may_be_words: bool) -> list[str]:
    """The marks that stand between names in a column: those whose pieces also occur alone, or beside other pieces.

    Args:
        cells: The column's distinct cells.
        known: Names that stand alone elsewhere, such as those of a saved model.
        may_be_words: Whether spaces may separate names, if nothing else does.

    Raises:
        SeparatorDoubtError: If a mark could be read either way.
    """
    separators: list[str] = []
    for mark in (*USUAL_SEPARATORS, *OTHER_SEPARATORS):
        if _separates(mark, cells, known, separators):
            separators.append(mark)
    if may_be_words and not separators and _separates(" ", cells, known, []):
        return [" "]
    return separators


def _separates(mark: str, cells: Collection[str], known: Collection[str], taken: list[str]) -> bool:
    """Whether a mark stands between names, beside the separators that are `taken` already."""
    if not any(mark in cell for cell in cells):
        return False
    alone = {prompt_text(name) for name in known}  # the names that fill a whole cell
    divided: dict[tuple[str, ...], str] = {}  # the pieces of each cell that the mark divides, and that cell
    sets_with: dict[str, set[frozenset[str]]] = defaultdict(set)  # the different cells that have each piece
    for cell in sorted(cells):
        pieces = _prompts(read_cell(cell, [*taken, mark]))
        for piece in pieces:
            sets_with[piece].add(frozenset(pieces))
        if len(pieces) == 1:
            alone.add(pieces[0])
        elif pieces != _prompts(read_cell(cell, taken)):
            divided[pieces] = cell

    recurring = {piece for piece, sets in sets_with.items() if piece in alone or len(sets) > 1}
    all_pieces = [piece for pieces in divided for piece in pieces]
    recurring_count = sum(piece in recurring for piece in all_pieces)
    if mark in USUAL_SEPARATORS:
        return recurring_count > 0
    examples = [cell for pieces, cell in divided.items() if recurring.issuperset(pieces)]
    if not examples or _are_levels(divided, alone):
        return False
    may_be_numbers = all(_ONE_NUMBER.fullmatch(cell) for cell in divided.values())
    if may_be_numbers or recurring_count < SURE_SHARE * len(all_pieces):
        raise SeparatorDoubtError(mark, examples[0])
    return True


def _are_levels(divided: Collection[tuple[str, ...]], alone: set[str]) -> bool:
    """Whether each piece keeps its place and none stands alone, as in `Men/Shirts` beside `Women/Shirts`."""
    places = {(piece, place) for pieces in divided for place, piece in enumerate(pieces)}
    pieces = {piece for piece, _ in places}
    return len(places) == len(pieces) and pieces.isdisjoint(alone)


def _prompts(names: Names) -> tuple[str, ...]:
    return tuple(prompt_text(tidy(name)) for name in names or ())
