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
from czsl_models.data.files.archive import content_folder, is_archive, unpacked
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, entries, folders_below
from czsl_models.data.findings import Findings, printable
from czsl_models.data.spellings import SPLIT_SPELLINGS, split_of_folder
from czsl_models.errors import InputError

USUAL_FOLDERS = ("images", "img", "imgs", "photos", "pictures", "JPEGImages")  # also tried beside the table's folder
PLAIN_NAMES = {"data", "image", *map(str.lower, USUAL_FOLDERS)}  # these do not say which pictures a folder holds
MOST_PARTS = 32  # numbered folders that are searched as one
DEPTH = 4  # how many levels below the table's folder are tried
PROBES = 32  # a rule is tried on this many rows before it is tried on all
RULES_SHOWN = 3
MOST_LEVELS = 100  # of a path that is followed, since a cell may hold anything
UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-")  # what Label Studio puts before an uploaded file's name
FOREIGN = re.compile(r"[/~]|\w+:")  # how an absolute path or an address begins


def name_key(name: str) -> str:
    """What is left of a file's name without its case and the form of its accents."""
    return unicodedata.normalize("NFD", name).casefold()


def uploaded_name_key(name: str) -> str:
    """Label Studio turns the spaces of an uploaded file's name into underscores, and drops most punctuation."""
    return re.sub(r"[^\w.-]", "", name_key(name).replace(" ", "_"))


class FileFinder:
    """Finds files, also inside archives, by names that `key` makes equal. Each folder is listed once."""

    def __init__(self, key: Callable[[str], str] = name_key) -> None:
        self._key = key
        self._folders: dict[str, tuple[str, dict[str, list[str]]]] = {}  # real path, and names by their key
        self._archives: dict[str, Path] = {}  # the folder of each that a path has led through

    def find(self, path: str) -> str | None:
        """The one file that matches. Of several, only one with exactly this name is taken."""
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
        folder: str | None = None
        if os.path.isdir(f"{path}/"):  # noqa: PTH112
            folder = path
        elif path.count("/") < MOST_LEVELS:
            folder = self.find(path)
        if folder is None:
            return "", names
        if folder and is_archive(Path(folder)):
            self._archives[path] = unpacked(Path(folder))
            folder = str(self._archives[path])
        for entry in entries(f"{folder}/"):
            names.setdefault(self._key(entry.name), []).append(entry.name)
        return folder, names


class Search(NamedTuple):
    """Where a table's pictures are looked for."""

    folder: Path  # the table's
    pictures_in: str | None = None
    split: SplitName | None = None  # of all the rows. Other splits' folders are not searched
    likely: SplitName | None = None  # the split that the table's name suggests, whose folder wins a tie
    uses_rules: bool = True  # otherwise the paths are taken only as they are written


class Rule(NamedTuple):
    """A way to turn every cell of a table into a path."""

    folders: tuple[str, ...]  # one, or those of the splits, or numbered ones
    prefix: str = ""  # to drop
    suffix: str = ""  # to add
    is_upload: bool = False

    def apply(self, cell: str, files: FileFinder) -> str:
        """The cell's path. A name that is in two of the folders is found in neither."""
        paths = [self.within(folder, cell) for folder in self.folders]
        if len(paths) > 1:
            paths = list(filter(files.find, paths))
        if len(paths) == 1:
            return paths[0]
        return self.within(str(Path(self.folders[0]).parent), cell)  # where it is reported as missing

    def within(self, folder: str, cell: str) -> str:
        name = UPLOAD.sub("", cell, 1) if self.is_upload else cell.removeprefix(self.prefix)
        return f"{folder}/{name}{self.suffix}"

    def __str__(self) -> str:
        steps = []
        if self.prefix:
            steps.append(f"drop {self.prefix!r}")
        if self.suffix:
            steps.append(f"add {self.suffix!r}")
        if self.is_upload:
            steps.append("drop the prefix that Label Studio gives an upload")
        steps.append(f"look in {' and '.join(self.folders)}")
        return ", ".join(steps)


def locate(cells: list[str], search: Search, findings: Findings) -> list[Path]:
    """The file of each cell of a table, or the path at which it is missing.

    If most files are not where the cells say, a `Rule` is looked for. One fits if it finds most of the pictures, since
    large tables always lack a few.

    Raises:
        InputError: If several rules fit, or `--pictures-in` names nothing.
    """
    files = FileFinder()
    is_stated = search.pictures_in is not None
    roots = [search.folder] if search.pictures_in is None else _stated_folders(search.pictures_in, search.folder)
    paths = [_as_written(cell, roots[0], files, is_stated) for cell in cells]
    located = list(map(files.find, paths))
    if cells and search.uses_rules and (len(roots) > 1 or not _is_most(located)):
        folders = roots if is_stated else _likely_folders(search.folder, search.split)
        paths = _by_a_rule(cells, paths, folders, search, files, findings)
        located = list(map(files.find, paths))
    for cell, path, file in zip(cells, paths, located, strict=True):
        if file and file != path and name_key(file) == name_key(path):
            findings.warnings.add("these files' names differ from the table's in case or accents", f"{cell} is {file}")
        elif not file and files.matches(path):
            matches = " and ".join(files.matches(path))
            findings.warnings.add("these paths fit several files, so none is taken", f"{cell}: {matches}")
    return [Path(file or files.expected_at(path)) for path, file in zip(paths, located, strict=True)]


def _by_a_rule(
    cells: list[str], as_written: list[str], folders: list[Path], search: Search, files: FileFinder, findings: Findings
) -> list[str]:
    """The cells' paths by the rule that fits, if any does. A file that is found only as it is written stays."""
    plain = list(map(_plain, cells))
    fit = _find_rule(plain, folders, search, files, findings)
    if not fit:
        return as_written
    rule, by_rule = fit
    paths = [
        written if files.find(written) and not files.find(path) else path
        for written, path in zip(as_written, by_rule, strict=True)
    ]
    if search.pictures_in is None or rule.prefix or rule.suffix or rule.is_upload:
        heading = "the pictures were found by a rule. If it is wrong, give --pictures-in FOLDER"
        findings.warnings.add(heading, f"{rule}: {cells[0]} is {files.find(paths[0]) or paths[0]}")
    missed = [cell for cell, path in zip(plain, paths, strict=True) if not files.find(path)]
    _warn_of_namesakes(missed, rule, folders, files, findings)
    return paths


def _is_most(located: Sequence[object]) -> bool:
    """Whether over half are not None."""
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
        existing = [(start / path).resolve() for start in starts if os.path.isdir(start / path)]  # noqa: PTH112
        if existing:
            return list(dict.fromkeys(existing))
        archive = next(filter(is_archive, (start / path for start in starts)), None)
        if archive:
            return folders_below(content_folder(unpacked(archive)), 1)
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
    probes = _probes(cells)
    folder_sets: list[tuple[str, ...]] = [(str(folder),) for folder in folders]
    if not (search.split or search.likely):
        folder_sets += _splits_together(folders)
    # Numbered folders come first, since the probes may all lie in one. A prefix may name one, so none is dropped.
    over_numbered = (rule for rule in _rules(probes, _numbered_together(folders)) if not rule.prefix)
    rules = _fitting(chain(over_numbered, _rules(probes, folder_sets)), cells, probes, files)
    if not rules and _is_most(list(map(UPLOAD.match, probes))):
        files = FileFinder(uploaded_name_key)
        rules = _fitting((Rule(folder_set, is_upload=True) for folder_set in folder_sets), cells, probes, files)
    if not rules:
        return None
    if search.pictures_in is None and all(_replaces_a_folder(rule, probes, search) for rule in rules):
        _offer(rules, probes, files, findings)
        return None
    rule = _only_rule(rules, search)
    paths = [rule.apply(cell, files) for cell in cells]
    if rule.is_upload:  # the caller's finder does not know the uploaded names
        paths = [files.find(path) or path for path in paths]
    return rule, paths


def _probes(cells: list[str]) -> list[str]:
    """At most `PROBES` of the cells, evenly spread."""
    return cells[:: len(cells) // PROBES + 1]


def _only_rule(rules: list[Rule], search: Search) -> Rule:
    """Choose among rules that all fit, by the table's likely split. Raise an error if that leaves any doubt."""
    common = os.path.commonpath([rule.folders[0] for rule in rules])
    likely = [
        rule for rule in rules if not _is_of_another_split(Path(rule.folders[0]).relative_to(common), search.likely)
    ]
    rules = likely or rules
    if len(rules) > 1:
        advice = "Give --pictures-in FOLDER, or write the paths in full."
        raise InputError("\n  ".join([f"its paths fit several rules. {advice}", *map(printable, map(str, rules))]))
    found_in = Path(os.path.relpath(rules[0].folders[0], search.folder))
    if search.pictures_in is None and search.likely == "test" and _is_of_another_split(found_in, "test"):
        raise InputError(
            f"its pictures' names are found only in {printable(str(found_in))}, which is another split's folder. "
            "Give the folder or archive that holds them with --pictures-in."
        )
    return rules[0]


def _replaces_a_folder(rule: Rule, probes: list[str], search: Search) -> bool:
    """Whether the rule takes another folder than the paths name, such as batch-1 for batch-2.

    Cameras and exports use the same file names again and again, so these are likely to be other pictures.
    """
    dropped = [name for name in map(name_key, re.split(r"/|\?d=", rule.prefix)) if name.strip(".")]
    folder = Path(rule.folders[0])
    added = [name_key(name) for name in Path(os.path.relpath(folder, search.folder)).parts if name.strip(".")]
    table_splits = set(SPLIT_SPELLINGS.values()) if len(rule.folders) > 1 else {search.split or search.likely} - {None}
    # The folders that the paths name and the rule's folder lacks, and the other way round.
    lost = set(dropped) - set(map(name_key, folder.parts))
    gained = {name for name in added if name not in dropped and split_of_folder(name) not in table_splits}
    if lost and gained - PLAIN_NAMES:
        return True
    if FOREIGN.match(rule.prefix):  # a folder of another machine may be copied to one such as `images`
        return False
    if not lost - PLAIN_NAMES:
        return False
    drops_every_folder = all("/" not in probe.removeprefix(rule.prefix) for probe in probes)
    return bool(gained) or (drops_every_folder and dropped[-1] in lost)


def _offer(rules: list[Rule], probes: list[str], files: FileFinder, findings: Findings) -> None:
    """Say which --pictures-in would give what each rule finds."""
    heading = "files of the same names lie in another folder than the table says, and are not taken"
    for rule in rules:
        probe, file = next(iter(_hits(rule, probes, files).items()))
        remedy = f"give --pictures-in {shlex.quote(rule.folders[0])}" if len(rule.folders) == 1 else "write their paths"
        findings.warnings.add(heading, f"{file} for {probe}. If they are meant, {remedy}")


def _hits(rule: Rule, probes: list[str], files: FileFinder) -> dict[str, str]:
    """The file of each probe that the rule finds."""
    located = {probe: files.find(rule.apply(probe, files)) for probe in probes}
    return {probe: file for probe, file in located.items() if file}


def _warn_of_namesakes(
    missed: list[str], rule: Rule, folders: list[Path], files: FileFinder, findings: Findings
) -> None:
    """Name the other folders that hold files of the names that the rule has missed."""
    heading = "the rule misses pictures whose names are in these folders. If those are meant, write the paths in full"
    probes = _probes(missed)
    for folder in map(str, folders):
        namesakes = list(filter(None, (files.find(rule.within(folder, probe)) for probe in probes)))
        if namesakes:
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
    """The rules that find most of the cells. One that finds only what another does is left out."""
    fitting: dict[frozenset[tuple[str, str]], Rule] = {}  # by the probes that each finds, with their real paths
    for rule in rules:
        hits = _hits(rule, probes, files)
        reached = frozenset((probe, os.path.realpath(file)) for probe, file in hits.items() if not os.path.isdir(file))  # noqa: PTH112
        finds_a_quarter = 4 * len(reached) >= len(set(probes))
        if not finds_a_quarter or any(reached <= other for other in fitting):
            continue
        if _is_most([files.find(rule.apply(cell, files)) for cell in cells]):
            fitting = {other: earlier for other, earlier in fitting.items() if not other < reached}
            fitting[reached] = rule
            if len(fitting) == RULES_SHOWN:
                break
    return list(fitting.values())


def _rules(probes: list[str], folder_sets: list[tuple[str, ...]]) -> Iterator[Rule]:
    """Yield every rule worth trying, the simplest first."""
    starts = Counter(probe[: cut.end()] for probe in probes for cut in re.finditer(r"/|\?d=", probe[:1000]))
    prefixes = ["", *(start for start, count in starts.items() if 2 * count > len(probes))]
    with_a_suffix = sum(f".{probe.rpartition('.')[2].lower()}" in PICTURE_SUFFIXES for probe in probes)
    suffixes = [""] if 2 * with_a_suffix > len(probes) else ["", *sorted(PICTURE_SUFFIXES)]
    for folders, prefix, suffix in product(folder_sets, prefixes, suffixes):
        yield Rule(folders, prefix, suffix)
