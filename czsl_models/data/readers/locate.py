"""Finding the files that a table's paths name: as they are written, or else by one rule for all rows."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from czsl_models.data.dataset import SplitName
from czsl_models.data.findings import Findings, printable
from czsl_models.data.readers.names import SPLIT_SPELLINGS
from czsl_models.data.readers.walk import SUFFIXES, entries, folders_below
from czsl_models.errors import InputError

USUAL_FOLDERS = ("images", "img", "imgs", "photos", "pictures", "JPEGImages")  # also tried beside the table's folder
DEPTH = 4  # how many levels below the table's folder are tried
PROBES = 32  # a rule is tried on this many rows before it is tried on all
RULES_SHOWN = 3


class Rule(NamedTuple):
    folder: str
    prefix: str = ""  # to drop
    suffix: str = ""  # to add

    def apply(self, cell: str) -> str:
        return f"{self.folder}/{cell.removeprefix(self.prefix)}{self.suffix}"

    def __str__(self) -> str:
        steps = [f"drop {self.prefix!r}"] * bool(self.prefix) + [f"add {self.suffix!r}"] * bool(self.suffix)
        return ", ".join([*steps, f"look in {self.folder}"])


def locate(
    cells: list[str], folder: Path, pictures_in: str | None, split: SplitName | None, findings: Findings
) -> list[Path]:
    """The file of each cell of a table in `folder`, or the path at which it is missing.

    A rule fits if it finds most of the pictures, since large tables always lack a few.
    """
    files = _Files()
    roots = [folder] if pictures_in is None else _stated_folders(pictures_in, folder)
    paths = [_as_written(cell, roots[0], files, is_stated=pictures_in is not None) for cell in cells]
    found = list(map(files.find, paths))
    if len(roots) > 1 or not _is_most(found):
        plain = list(map(_plain, cells))
        folders = _likely_folders(folder, split) if pictures_in is None else roots
        if rule := _only_rule(plain, folders, files):
            by_rule = [rule.apply(cell) for cell in plain]
            paths = [
                old if hit and not files.find(new) else new for old, hit, new in zip(paths, found, by_rule, strict=True)
            ]
            found = list(map(files.find, paths))
            if pictures_in is None or rule.prefix or rule.suffix:
                heading = "the pictures were found by a rule. If it is wrong, give --pictures-in FOLDER"
                findings.warnings.add(heading, f"{rule}: {cells[0]} is {found[0] or paths[0]}")
    for cell, path, file in zip(cells, paths, found, strict=True):
        if file and file != path:
            findings.warnings.add("these files' names differ from the table's in case or accents", f"{cell} is {file}")
        elif not file and (matches := files.matches(path)):
            findings.warnings.add("these paths fit several files, so none is taken", f"{cell}: {' and '.join(matches)}")
    return [Path(file or path) for path, file in zip(paths, found, strict=True)]


class _Files:
    """Finds files whatever their case and the form of their accents. Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[str, dict[str, list[str]]]] = {}  # real path, and names by folded name

    def find(self, path: str) -> str | None:
        matches = self.matches(path)
        if len(matches) == 1:
            return matches[0]
        return next((match for match in matches if match.rpartition("/")[2] == path.rpartition("/")[2]), None)

    def matches(self, path: str) -> list[str]:
        parent, _, name = path.rpartition("/")
        if parent not in self._folders:
            self._folders[parent] = self._list(parent)
        folder, names = self._folders[parent]
        return [f"{folder}/{match}" for match in names.get(_fold(name), ())]

    def _list(self, path: str) -> tuple[str, dict[str, list[str]]]:
        names: dict[str, list[str]] = {}
        is_shallow = path.count("/") < 100  # a cell may hold anything
        folder = path if os.path.isdir(f"{path}/") else self.find(path) if is_shallow else None  # noqa: PTH112
        for entry in entries(f"{folder}/") if folder is not None else ():
            names.setdefault(_fold(entry.name), []).append(entry.name)
        return folder or "", names


def _fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _is_most(found: list[str | None]) -> bool:
    return 2 * found.count(None) < len(found)


def _as_written(cell: str, folder: Path, files: _Files, is_stated: bool) -> str:
    """The path as the table gives it. A backslash separates folders, unless a file has one in its name."""
    if cell.startswith("file://"):
        cell = _plain(cell).removeprefix("file://")
    path = cell if cell.startswith("/") and not is_stated else f"{folder}/{cell}"
    if "\\" in cell and not files.find(path):
        return _as_written(cell.replace("\\", "/"), folder, files, is_stated)
    return path


def _plain(cell: str) -> str:
    """Normalise a cell: use forward slashes, drop an id's ".0", and drop a URL's escapes and query."""
    if "?d=" in cell:  # Label Studio's local files
        cell = unquote(cell)
    elif "://" in cell:
        cell = unquote(cell.partition("?")[0], errors="surrogateescape")
    elif cell.endswith(".0") and cell[:-2].isdecimal():  # pandas writes ids as floats if some are missing
        cell = cell[:-2]
    return cell.replace("\\", "/")


def _stated_folders(stated: str, folder: Path) -> list[Path]:
    """Resolve --pictures-in against the table's folder and the working folder, or else the table's parents."""
    path = os.path.expanduser(stated)  # noqa: PTH111 (pathlib's raises on an unknown user)
    for starts in ([folder, Path.cwd()], *([parent] for parent in folder.parents)):
        if found := [(start / path).resolve() for start in starts if os.path.isdir(start / path)]:  # noqa: PTH112
            return list(dict.fromkeys(found))
    raise InputError(f"--pictures-in {stated!r} is not a folder, here or beside the table.")


def _likely_folders(folder: Path, split: SplitName | None) -> list[Path]:
    """The folders to search. Most siblings of the table's are left out, since they may hold other data sets."""
    beside = [folder.parent / name for name in USUAL_FOLDERS if os.path.isdir(folder.parent / name)]  # noqa: PTH112
    below = [
        each
        for top in (folder, *beside)
        for each in folders_below(top, DEPTH)
        if not _is_of_another_split(each.relative_to(top), split)
    ]
    return list(dict.fromkeys([*below, *folder.parents[:2]]))


def _is_of_another_split(folder: Path, split: SplitName | None) -> bool:
    named = {SPLIT_SPELLINGS[word] for word in re.findall("[a-z]+", str(folder).lower()) if word in SPLIT_SPELLINGS}
    return bool(split and named and split not in named)


def _only_rule(cells: list[str], folders: list[Path], files: _Files) -> Rule | None:
    probes = cells[:: len(cells) // PROBES + 1]
    fitting: dict[frozenset[tuple[str, str]], Rule] = {}  # by the files found, as two rules may find the same
    for rule in _rules(probes, folders):
        hits = {probe: file for probe in probes if (file := files.find(rule.apply(probe)))}
        reached = frozenset((probe, os.path.realpath(file)) for probe, file in hits.items() if not os.path.isdir(file))  # noqa: PTH112
        is_worth_a_try = 4 * len(reached) >= len(set(probes)) and not any(reached <= other for other in fitting)
        if is_worth_a_try and _is_most([files.find(rule.apply(cell)) for cell in cells]):
            fitting = {other: each for other, each in fitting.items() if not other < reached} | {reached: rule}
            if len(fitting) == RULES_SHOWN:
                break
    if len(fitting) > 1:
        advice = "Give --pictures-in FOLDER, or write the paths in full."
        raise InputError(
            "\n  ".join([f"its paths fit several rules. {advice}", *map(printable, map(str, fitting.values()))])
        )
    return next(iter(fitting.values()), None)


def _rules(probes: list[str], folders: list[Path]) -> Iterator[Rule]:
    """Yield every rule worth trying, the simplest first."""
    starts = Counter(probe[: cut.end()] for probe in probes for cut in re.finditer(r"/|\?d=", probe[:1000]))
    prefixes = ["", *(start for start, count in starts.items() if 2 * count > len(probes))]
    named = sum(f".{probe.rpartition('.')[2].lower()}" in SUFFIXES for probe in probes)
    suffixes = [""] if 2 * named > len(probes) else ["", *sorted(SUFFIXES)]
    for folder, prefix, suffix in product(folders, prefixes, suffixes):
        yield Rule(str(folder), prefix, suffix)
