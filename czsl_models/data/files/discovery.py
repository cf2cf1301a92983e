"""Finding the pictures and tables in a user's folders, without system files and czsl's own output."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.spellings import SPLIT_SPELLINGS

PICTURE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
SYSTEM_FILES = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir"}
RUN_FILES = ("mlflow.db", "run.json")
MOST_FOLDERS = 2_000  # to search, since a table may lie at the top of a whole disk

TABLE_SUFFIXES = (".csv", ".jsonl", ".parquet", ".tsv", ".xlsx")  # of two tables with one stem, the earlier is read
OTHER_TABLE_SUFFIXES = (".json", ".ndjson", ".numbers", ".ods", ".pq", ".xls", ".xlsm", ".xml")
USUAL_STEMS = ("labels", "metadata")
ROBOFLOW_STEM = "_classes"  # Roboflow's table, which is read if there is none of a usual name
DEPTH = 2  # of the folders in which tables are looked for, as in data/train/metadata.csv

_WORD = "(?:labels|metadata|annotations)"
_SPLIT_STEM = re.compile(rf"(?:{_WORD}[_.-])?({'|'.join(SPLIT_SPELLINGS)})(?:[_.-]{_WORD}|-\d+-of-\d+.*)?")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def is_run_output(path: Path) -> bool:
    """Whether this is a run's or MLflow's folder, which users may keep beside their pictures."""
    return path.name == "mlartifacts" or any(os.path.lexists(path / mark) for mark in RUN_FILES)


def find_files(folder: Path, visited: set[Path] | None = None) -> Iterator[tuple[Path, bool]]:
    """Each file at any depth, and whether it is a picture by its name. A hidden folder is given as one file.

    A folder that cannot be listed is given as a picture, to be reported when it is read.
    """
    visited = set() if visited is None else visited
    visited.add(folder.resolve())
    try:
        children = sorted(folder.iterdir())
    except OSError:
        yield folder, True
        return
    for path in children:
        if path.name.lower() in SYSTEM_FILES or path.name.startswith("._"):
            continue
        if is_hidden(path.name) or not path.is_dir():
            yield path, path.suffix.lower() in PICTURE_SUFFIXES and not is_hidden(path.name)
        elif path.resolve() not in visited:  # links may form a cycle
            yield from find_files(path, visited)


def folders_below(root: Path, depth: int) -> list[Path]:
    """The root and its folders to a depth, the nearest first."""

    def walk() -> Iterator[Path]:
        waiting = deque([(root, 0)])
        while waiting:
            folder, level = waiting.popleft()
            if level and is_run_output(folder):
                continue
            yield folder
            if level < depth:
                names = sorted(entry.name for entry in entries(folder) if _is_folder(entry))
                waiting += [(folder / name, level + 1) for name in names if not is_hidden(name)]

    return list(islice(walk(), MOST_FOLDERS))


def entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """A folder's entries, or none if it cannot be listed."""
    try:
        with os.scandir(folder) as scanned:
            yield from scanned
    except (OSError, ValueError):
        return


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


class TableFile(NamedTuple):
    """One of a folder's tables of labels."""

    table: Path
    split: SplitName | None = None  # from the table's name or its folder's


def all_tables(folder: Path, depth: int = DEPTH) -> list[Path]:
    """Every table in and below a folder, sorted by depth and then by preferred format."""
    suffixes = (*TABLE_SUFFIXES, *OTHER_TABLE_SUFFIXES)
    tables = []
    for below in folders_below(folder, depth):
        names = [entry.name for entry in entries(below) if entry.name.lower().endswith(suffixes)]
        paths = [below / name for name in names if not is_hidden(name) and not name.startswith("~$")]  # Excel's lock
        tables += sorted(paths, key=lambda path: (suffixes.index(path.suffix.lower()), path))
    return [table for table in tables if not table.is_dir()]


def label_tables(folder: Path, tables: list[Path]) -> list[TableFile]:
    """Pick the tables of labels by their usual names: one at the top, or else one for each split."""
    readable = [table for table in tables if table.suffix.lower() in TABLE_SUFFIXES]
    by_name = [TableFile(table, split_in_name(table)) for table in readable if split_in_name(table)]
    return (
        _at_the_top(folder, readable, USUAL_STEMS)
        or one_set_of_tables(by_name)
        or _in_splits(folder, readable, USUAL_STEMS)
        or _at_the_top(folder, readable, (ROBOFLOW_STEM,))
        or _in_splits(folder, readable, (ROBOFLOW_STEM,))
    )


def _at_the_top(folder: Path, tables: list[Path], stems: tuple[str, ...]) -> list[TableFile]:
    for stem in stems:
        for table in tables:
            if table.parent == folder and table.stem.lower() == stem:
                return [TableFile(table)]
    return []


def _in_splits(folder: Path, tables: list[Path], stems: tuple[str, ...]) -> list[TableFile]:
    files = []
    for table in tables:
        split = SPLIT_SPELLINGS.get(table.parent.name.lower())
        if split and table.parent != folder and table.stem.lower() in stems:
            files.append(TableFile(table, split))
    return one_set_of_tables(files)


def split_of_table(table: Path) -> SplitName | None:
    return split_in_name(table) or SPLIT_SPELLINGS.get(table.parent.name.lower())


def split_in_name(table: Path) -> SplitName | None:
    match = _SPLIT_STEM.fullmatch(table.stem.lower())
    return SPLIT_SPELLINGS[match[1]] if match else None


def one_set_of_tables(files: list[TableFile]) -> list[TableFile]:
    """Keep the tables of the first one's data set, each in one format. Those of a single split count as unsplit."""

    def data_folder(file: TableFile) -> Path:
        is_in_a_split = file.table.parent.name.lower() in SPLIT_SPELLINGS
        return file.table.parents[1 if is_in_a_split else 0]

    by_stem: dict[Path, TableFile] = {}
    for file in files:
        if data_folder(file) == data_folder(files[0]):
            by_stem.setdefault(file.table.with_suffix(""), file)
    kept = by_stem.values()
    if len({file.split for file in kept}) == 1:
        return [TableFile(file.table) for file in kept]
    return sorted(kept, key=lambda file: (SPLITS.index(file.split), file.table))
