"""Telling the user why listed pictures are not found, and what can help."""

import os
import re
import shlex
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import mode

from czsl_models.data.files.archive import is_archive
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, entries, folders_below, is_hidden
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
    existing, absent = mode(map(_nearest_folder, paths))
    # A path from another machine may share only /home with this one, and all of that must not be searched.
    is_near = absent is None or len(existing.parts) > 2
    files = _files_below(existing) if is_near else []
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    if difference := _how_names_differ(paths, pictures, is_all):
        return difference
    archive = next(filter(is_archive, files), None)
    if is_all and archive:
        return f"If they are in {archive.name}, unpack it, or give --pictures-in {shlex.quote(str(archive))}"
    if absent:
        remedy = "Give the folder that holds them with --pictures-in" if is_all else "Restore it, correct the paths"
        return f"There is no folder {absent}. {remedy}"
    if not is_all:
        return "Restore them"
    if pictures:
        example = pictures[0].relative_to(existing)
        return (
            f"The pictures in {existing} have other names, such as {example}. "
            "Give the column of their names with --path-column, or the right folder with --pictures-in"
        )
    return f"{existing} holds no pictures. Give the folder that does with --pictures-in"


def _nearest_folder(path: Path) -> tuple[Path, Path | None]:
    """The deepest folder of the path that exists, and the first that does not."""
    existing = next(filter(os.path.isdir, path.parents), path.parent)
    return existing, None if existing == path.parent else existing / path.relative_to(existing).parts[0]


def _files_below(folder: Path) -> list[Path]:
    paths = (Path(entry.path) for below in folders_below(folder, DEPTH) for entry in entries(below))
    return sorted(path for path in islice(paths, MOST_FILES) if not is_hidden(path.name))


def _how_names_differ(paths: list[Path], pictures: list[Path], is_all: bool) -> str | None:
    """How the files that are there differ from the paths, if most paths have such a file."""
    by_name = {file.name.casefold(): file for file in pictures}
    by_stem = {file.stem.casefold(): file for file in pictures}

    if example := _example(paths, lambda path: by_name.get(path.name.casefold())):
        _, file = example
        return f"Files of these names lie in other folders, such as {file}. If they are meant, write those paths"
    if example := _example(paths, lambda path: by_stem.get(_stem(path))):
        path, file = example
        return f"The files have another extension: {path.name} is {file.name}. Correct the table"
    if not is_all:  # a few missing files may well be named like others, as 1_back.jpg is like 1.jpg
        return None

    def with_a_shorter_name(path: Path) -> Path | None:
        return next((by_stem[stem] for stem in _shortened(_stem(path)) if stem in by_stem), None)

    if example := _example(paths, with_a_shorter_name):
        path, file = example
        return f"The table's names have a part that the files' lack: {path.name} for {file.name}. Remove it"
    by_shortened_stem = {shortened: file for stem, file in by_stem.items() for shortened in _shortened(stem)}
    if example := _example(paths, lambda path: by_shortened_stem.get(_stem(path))):
        path, file = example
        return f"The files' names have a part that the table's lack: {file.name} for {path.name}. Add it"
    return None


def _example(paths: list[Path], file_for: Callable[[Path], Path | None]) -> tuple[Path, Path] | None:
    """The first path with its file, if most of them have one."""
    matched = [(path, file) for path, file in zip(paths, map(file_for, paths), strict=True) if file]
    return matched[0] if 2 * len(matched) > len(paths) else None


def _stem(path: Path) -> str:
    return (path.stem if path.suffix.lower() in PICTURE_SUFFIXES else path.name).casefold()


def _shortened(stem: str) -> list[str]:
    """The stem without its first or last words, or without its leading zeros; the longest first."""
    cuts = list(re.finditer(r"[-_. ]+|^0+(?=\d)", stem[:255]))
    return sorted([*(stem[cut.end() :] for cut in cuts), *(stem[: cut.start()] for cut in cuts)], key=len, reverse=True)
