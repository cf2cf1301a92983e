"""Finding the files that a table's paths name: as they are written, or else by one rule for all rows."""

import os
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from czsl_models.data.dataset import SplitName
from czsl_models.data.files.archive import held_folder, is_archive, unpacked
from czsl_models.data.files.discovery import SUFFIXES, entries, folders_below
from czsl_models.data.findings import Findings, printable
from czsl_models.data.spellings import SPLIT_SPELLINGS, split_of_folder
from czsl_models.errors import InputError

USUAL_FOLDERS = ("images", "img", "imgs", "photos", "pictures", "JPEGImages")  # also tried beside the table's folder
PLAIN_NAMES = {"data", "image", *map(str.lower, USUAL_FOLDERS)}  # these do not say which pictures a folder holds
MOST_PARTS = 32  # numbered folders that are searched as one
DEPTH = 4  # how many levels below the table's folder are tried
PROBES = 32  # a rule is tried on this many rows before it is tried on all
RULES_SHOWN = 3
UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-")  # what Label Studio puts before an uploaded file's name
FOREIGN = re.compile(r"[/~]|\w+:")  # how an absolute path or an address begins


def fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def fold_as_uploaded(name: str) -> str:
    """Label Studio turns the spaces of an uploaded file's name into underscores, and drops most punctuation."""
    return re.sub(r"[^\w.-]", "", fold(name).replace(" ", "_"))


class FileFinder:
    """Names match if `key` makes them equal. Each folder is listed once."""

    def __init__(self, key: Callable[[str], str] = fold) -> None:
        self._key = key
        self._folders: dict[str, tuple[str, dict[str, list[str]]]] = {}  # real path, and names by their key
        self._archives: dict[str, Path] = {}  # the folder of each that a path has led through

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
        return [f"{folder}/{match}" for match in names.get(self._key(name), ())]

    def expected_at(self, path: str) -> str:
        """Where a file that was not found would lie."""
        archive = next((name for name in self._archives if path.startswith(f"{name}/")), None)
        return f"{self._archives[archive]}{path.removeprefix(archive)}" if archive else path

    def _list(self, path: str) -> tuple[str, dict[str, list[str]]]:
        names: dict[str, list[str]] = {}
        is_shallow = path.count("/") < 100  # a cell may hold anything
        folder = path if os.path.isdir(f"{path}/") else self.find(path) if is_shallow else None  # noqa: PTH112
        if folder and is_archive(Path(folder)):
            self._archives[path] = unpacked(Path(folder))
            folder = str(self._archives[path])
        for entry in entries(f"{folder}/") if folder is not None else ():
            names.setdefault(self._key(entry.name), []).append(entry.name)
        return folder or "", names


class Search(NamedTuple):
    """Where a table's pictures are looked for."""

    folder: Path  # the table's
    pictures_in: str | None = None
    split: SplitName | None = None  # of all the rows. Other splits' folders are not searched
    likely: SplitName | None = None  # other splits' folders are searched, but lose a tie
    uses_rules: bool = True


class Rule(NamedTuple):
    folders: tuple[str, ...]  # one, or those of the splits, or numbered ones
    prefix: str = ""  # to drop
    suffix: str = ""  # to add
    is_upload: bool = False

    def apply(self, cell: str, files: FileFinder) -> str:
        """The cell's path. A name that is in two of the folders is found in neither."""
        paths = [self.within(folder, cell) for folder in self.folders]
        paths = list(filter(files.find, paths)) if len(paths) > 1 else paths
        return paths[0] if len(paths) == 1 else self.within(str(Path(self.folders[0]).parent), cell)

    def within(self, folder: str, cell: str) -> str:
        name = UPLOAD.sub("", cell, 1) if self.is_upload else cell.removeprefix(self.prefix)
        return f"{folder}/{name}{self.suffix}"

    def __str__(self) -> str:
        steps = [f"drop {self.prefix!r}"] * bool(self.prefix) + [f"add {self.suffix!r}"] * bool(self.suffix)
        steps += ["drop the prefix that Label Studio gives an upload"] * self.is_upload
        return ", ".join([*steps, f"look in {' and '.join(self.folders)}"])


def locate(cells: list[str], search: Search, findings: Findings) -> list[Path]:
    """The file of each cell of a table, or the path at which it is missing.

    A rule fits if it finds most of the pictures, since large tables always lack a few.
    """
    files, is_stated = FileFinder(), search.pictures_in is not None
    roots = [search.folder] if search.pictures_in is None else _stated_folders(search.pictures_in, search.folder)
    paths = [_as_written(cell, roots[0], files, is_stated) for cell in cells]
    located = list(map(files.find, paths))
    if cells and search.uses_rules and (len(roots) > 1 or not _is_most(located)):
        plain = list(map(_plain, cells))
        folders = roots if is_stated else _likely_folders(search.folder, search.split)
        if fit := _find_rule(plain, folders, search, files, findings):
            rule, by_rule = fit
            paths = [
                old if hit and not files.find(new) else new
                for old, hit, new in zip(paths, located, by_rule, strict=True)
            ]
            located = list(map(files.find, paths))
            if not is_stated or rule.prefix or rule.suffix or rule.is_upload:
                heading = "the pictures were found by a rule. If it is wrong, give --pictures-in FOLDER"
                findings.warnings.add(heading, f"{rule}: {cells[0]} is {located[0] or paths[0]}")
            missed = [cell for cell, file in zip(plain, located, strict=True) if not file]
            _warn_of_namesakes(missed, rule, folders, files, findings)
    for cell, path, file in zip(cells, paths, located, strict=True):
        if file and file != path and fold(file) == fold(path):
            findings.warnings.add("these files' names differ from the table's in case or accents", f"{cell} is {file}")
        elif not file and (matches := files.matches(path)):
            findings.warnings.add("these paths fit several files, so none is taken", f"{cell}: {' and '.join(matches)}")
    return [Path(file or files.expected_at(path)) for path, file in zip(paths, located, strict=True)]


def _is_most(located: Sequence[object]) -> bool:
    return 2 * located.count(None) < len(located)


def _as_written(cell: str, folder: Path, files: FileFinder, is_stated: bool) -> str:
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
        if existing := [(start / path).resolve() for start in starts if os.path.isdir(start / path)]:  # noqa: PTH112
            return list(dict.fromkeys(existing))
        if archive := next(filter(is_archive, (start / path for start in starts)), None):
            return folders_below(held_folder(unpacked(archive)), 1)
    raise InputError(f"--pictures-in {stated!r} is not a folder or an archive, here or beside the table.")


def _likely_folders(folder: Path, split: SplitName | None) -> list[Path]:
    """The folders to search. Most siblings of the table's are left out, since they may hold other data sets."""
    beside = [folder.parent / name for name in USUAL_FOLDERS if os.path.isdir(folder.parent / name)]  # noqa: PTH112
    below = [
        below
        for top in (folder, *beside)
        for below in folders_below(top, DEPTH)
        if not _is_of_another_split(below.relative_to(top), split)
    ]
    return list(dict.fromkeys([*below, *folder.parents[:2]]))


def _is_of_another_split(folder: Path, split: SplitName | None) -> bool:
    named = {SPLIT_SPELLINGS[word] for word in re.findall("[a-z]+", str(folder).lower()) if word in SPLIT_SPELLINGS}
    return bool(split and named and split not in named)


def _find_rule(
    cells: list[str], folders: list[Path], search: Search, files: FileFinder, findings: Findings
) -> tuple[Rule, list[str]] | None:
    """The one rule that fits, and the path that it gives each cell."""
    probes = cells[:: len(cells) // PROBES + 1]
    places: list[tuple[str, ...]] = [(str(folder),) for folder in folders]
    if not (search.split or search.likely):
        places += _splits_together(folders)
    parts = _numbered_together(folders)
    # These come first, since the probes may all lie in one part. A prefix may name a part, so they drop none.
    over_parts = (rule for rule in _rules(probes, parts) if not rule.prefix)
    rules = _fitting(chain(over_parts, _rules(probes, places)), cells, probes, files)
    if not rules and _is_most(list(map(UPLOAD.match, probes))):
        files = FileFinder(fold_as_uploaded)
        rules = _fitting((Rule(place, is_upload=True) for place in places), cells, probes, files)
    if search.pictures_in is None and all(_replaces_a_folder(rule, probes, search) for rule in rules):
        _offer(rules, probes, files, findings)
        return None
    shared = len(Path(os.path.commonpath([rule.folders[0] for rule in rules] or ["/"])).parts)
    likely = [
        rule for rule in rules if not _is_of_another_split(Path(*Path(rule.folders[0]).parts[shared:]), search.likely)
    ]
    rules = likely or rules
    if len(rules) > 1:
        advice = "Give --pictures-in FOLDER, or write the paths in full."
        raise InputError("\n  ".join([f"its paths fit several rules. {advice}", *map(printable, map(str, rules))]))
    if not rules:
        return None
    found_in = Path(os.path.relpath(rules[0].folders[0], search.folder))
    if search.pictures_in is None and search.likely == "test" and _is_of_another_split(found_in, "test"):
        raise InputError(
            f"its pictures' names are found only in {printable(str(found_in))}, which is another split's folder. "
            "Give the folder or archive that holds them with --pictures-in."
        )
    paths = [rules[0].apply(cell, files) for cell in cells]
    return rules[0], [files.find(path) or path for path in paths] if rules[0].is_upload else paths


def _replaces_a_folder(rule: Rule, probes: list[str], search: Search) -> bool:
    """Whether the rule takes another folder than the paths name, such as batch-1 for batch-2.

    Cameras and exports use the same file names again and again, so these are likely to be other pictures.
    """
    dropped = [name for name in map(fold, re.split(r"/|\?d=", rule.prefix)) if name.strip(".")]
    folder = Path(rule.folders[0])
    added = [fold(name) for name in Path(os.path.relpath(folder, search.folder)).parts if name.strip(".")]
    splits = set(SPLIT_SPELLINGS.values()) if len(rule.folders) > 1 else {search.split or search.likely} - {None}
    lost = set(dropped) - set(map(fold, folder.parts))
    gained = {name for name in added if name not in dropped and split_of_folder(name) not in splits}
    if lost and gained - PLAIN_NAMES:
        return True
    if FOREIGN.match(rule.prefix):  # a folder of another machine may be copied to one such as `images`
        return False
    drops_every_folder = all("/" not in probe.removeprefix(rule.prefix) for probe in probes)
    return bool(lost - PLAIN_NAMES) and (bool(gained) or (drops_every_folder and dropped[-1] in lost))


def _offer(rules: list[Rule], probes: list[str], files: FileFinder, findings: Findings) -> None:
    """Say which --pictures-in would give what each rule finds."""
    heading = "files of the same names lie in another folder than the table says, and are not taken"
    for rule in rules:
        probe, file = next((probe, file) for probe in probes if (file := files.find(rule.apply(probe, files))))
        remedy = f"give --pictures-in {shlex.quote(rule.folders[0])}" if len(rule.folders) == 1 else "write their paths"
        findings.warnings.add(heading, f"{file} for {probe}. If they are meant, {remedy}")


def _warn_of_namesakes(
    missed: list[str], rule: Rule, folders: list[Path], files: FileFinder, findings: Findings
) -> None:
    """Name the other folders that hold files of the names that the rule has missed."""
    heading = "the rule misses pictures whose names are in these folders. If those are meant, write the paths in full"
    probes = missed[:: len(missed) // PROBES + 1]
    for folder in map(str, folders):
        if namesakes := [file for probe in probes if (file := files.find(rule.within(folder, probe)))]:
            findings.warnings.add(heading, f"{folder}, such as {Path(namesakes[0]).name}")


def _numbered_together(folders: list[Path]) -> list[tuple[str, ...]]:
    """Each set of folders that differ only in a number, such as Images1 and Images2, which may be parts of one."""
    alike = defaultdict(list)
    for folder in map(str, folders):
        alike[re.sub(r"\d+", "0", folder)].append(folder)
    return [tuple(parts) for parts in alike.values() if 1 < len(parts) <= MOST_PARTS]


def _splits_together(folders: list[Path]) -> list[tuple[str, ...]]:
    """Each set of neighbouring folders such as train, val and test, over which a table's names may be spread."""
    beside: dict[Path, list[str]] = {}
    for folder in folders:
        if split_of_folder(folder.name):
            beside.setdefault(folder.parent, []).append(str(folder))
    return [tuple(group) for group in beside.values() if len(group) > 1]


def _fitting(rules: Iterable[Rule], cells: list[str], probes: list[str], files: FileFinder) -> list[Rule]:
    fitting: dict[frozenset[tuple[str, str]], Rule] = {}  # by the files found, as two rules may find the same
    for rule in rules:
        hits = {probe: file for probe in probes if (file := files.find(rule.apply(probe, files)))}
        reached = frozenset((probe, os.path.realpath(file)) for probe, file in hits.items() if not os.path.isdir(file))  # noqa: PTH112
        is_worth_a_try = 4 * len(reached) >= len(set(probes)) and not any(reached <= other for other in fitting)
        if is_worth_a_try and _is_most([files.find(rule.apply(cell, files)) for cell in cells]):
            fitting = {other: earlier for other, earlier in fitting.items() if not other < reached} | {reached: rule}
            if len(fitting) == RULES_SHOWN:
                break
    return list(fitting.values())


def _rules(probes: list[str], places: list[tuple[str, ...]]) -> Iterator[Rule]:
    """Yield every rule worth trying, the simplest first."""
    starts = Counter(probe[: cut.end()] for probe in probes for cut in re.finditer(r"/|\?d=", probe[:1000]))
    prefixes = ["", *(start for start, count in starts.items() if 2 * count > len(probes))]
    named = sum(f".{probe.rpartition('.')[2].lower()}" in SUFFIXES for probe in probes)
    suffixes = [""] if 2 * named > len(probes) else ["", *sorted(SUFFIXES)]
    for place, prefix, suffix in product(places, prefixes, suffixes):
        yield Rule(place, prefix, suffix)
