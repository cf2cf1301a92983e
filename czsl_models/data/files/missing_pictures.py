"""Telling the user why listed pictures are not found, and what can help."""

import os
import re
import shlex
from collections import Counter
from itertools import islice
from pathlib import Path

from czsl_models.data.files.archive import is_archive
from czsl_models.data.files.discovery import SUFFIXES, entries, folders_below, is_hidden
from czsl_models.data.findings import printable
from czsl_models.data.listing import PictureRow
from czsl_models.io.archive_paths import with_origins

PROBES = 16  # missing pictures whose cause is looked for
DEPTH = 3  # levels of folders that are searched
MOST_FILES = 200_000  # to search


def advice_on_missing(missing: list[PictureRow], listed: int) -> str:
    """The heading of the fault, given the rows whose files are missing and the number of all rows."""
    probes = [row.path for row in missing[:: len(missing) // PROBES + 1]]
    is_all = len(missing) == listed
    cause = _cause(probes, is_all)
    if is_all:
        return printable(with_origins(f"every picture is missing. {cause}"))
    return printable(with_origins(f"these pictures are missing. {cause}, or leave them out with --skip-bad-pictures"))


def _cause(paths: list[Path], is_all: bool) -> str:
    """What holds for most of the paths, and its remedy."""
    links = list(filter(os.path.islink, paths))
    if 2 * len(links) > len(paths):
        return f"They are links to files that are gone, such as {links[0].readlink()}. Restore those"
    (home, absent), _ = Counter(map(_nearest_folder, paths)).most_common(1)[0]
    # A path from another machine may share only /home with this one, and all of that must not be searched.
    is_near = absent is None or len(home.parts) > 2
    files = _files_below(home) if is_near else []
    pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
    if likeness := _likeness(paths, pictures, is_all):
        return likeness
    if is_all and (archive := next(filter(is_archive, files), None)):
        return f"If they are in {archive.name}, unpack it, or give --pictures-in {shlex.quote(str(archive))}"
    if absent:
        remedy = "Give the folder that holds them with --pictures-in" if is_all else "Restore it, correct the paths"
        return f"There is no folder {absent}. {remedy}"
    if not is_all:
        return "Restore them"
    if pictures:
        example = pictures[0].relative_to(home)
        return (
            f"The pictures in {home} have other names, such as {example}. "
            "Give the column of their names with --path-column, or the right folder with --pictures-in"
        )
    return f"{home} holds no pictures. Give the folder that does with --pictures-in"


def _nearest_folder(path: Path) -> tuple[Path, Path | None]:
    """The deepest folder of the path that exists, and the first that does not."""
    home = next(filter(os.path.isdir, path.parents), path.parent)
    return home, None if home == path.parent else home / path.relative_to(home).parts[0]


def _files_below(folder: Path) -> list[Path]:
    paths = (Path(entry.path) for below in folders_below(folder, DEPTH) for entry in entries(below))
    return sorted(path for path in islice(paths, MOST_FILES) if not is_hidden(path.name))


def _likeness(paths: list[Path], pictures: list[Path], is_all: bool) -> str | None:
    """How the files that are there differ from the paths, if most paths have such a file."""
    by_name = {file.name.casefold(): file for file in pictures}
    by_stem = {file.stem.casefold(): file for file in pictures}

    def example(matches: list[Path | None]) -> tuple[Path, Path] | None:
        matched = [(path, file) for path, file in zip(paths, matches, strict=True) if file]
        return matched[0] if 2 * len(matched) > len(paths) else None

    if match := example([by_name.get(path.name.casefold()) for path in paths]):
        return f"Files of these names lie in other folders, such as {match[1]}. If they are meant, write those paths"
    if match := example([by_stem.get(_stem(path)) for path in paths]):
        return f"The files have another extension: {match[0].name} is {match[1].name}. Correct the table"
    if not is_all:  # a few missing files may well be named like others, as 1_back.jpg is like 1.jpg
        return None
    by_part = {part: file for stem, file in by_stem.items() for part in _shortened(stem)}
    if match := example([next(filter(None, map(by_stem.get, _shortened(_stem(path)))), None) for path in paths]):
        return f"The table's names have a part that the files' lack: {match[0].name} for {match[1].name}. Remove it"
    if match := example([by_part.get(_stem(path)) for path in paths]):
        return f"The files' names have a part that the table's lack: {match[1].name} for {match[0].name}. Add it"
    return None


def _stem(path: Path) -> str:
    return (path.stem if path.suffix.lower() in SUFFIXES else path.name).casefold()


def _shortened(stem: str) -> list[str]:
    """The stem without its first or last words, or without its leading zeros; the longest first."""
    cuts = list(re.finditer(r"[-_. ]+|^0+(?=\d)", stem[:255]))
    return sorted([*(stem[cut.end() :] for cut in cuts), *(stem[: cut.start()] for cut in cuts)], key=len, reverse=True)
