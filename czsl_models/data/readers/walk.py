"""Walking users' folders, skipping system files and czsl's own output."""

import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
SYSTEM_FILES = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir"}
RUN_FILES = ("mlflow.db", "run.json")
MOST_FOLDERS = 2_000  # to search, since a table may lie at the top of a whole disk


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
            yield path, path.suffix.lower() in SUFFIXES and not is_hidden(path.name)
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
