"""Finding files whatever their case and the form of their accents, and inside archives."""

import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from czsl_models.data.readers.archive import is_archive, unpacked
from czsl_models.data.readers.walk import entries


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
