"""Labelling files, folders, archives and tables of paths, where one that cannot be read does not stop the rest."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

import czsl_models
from czsl_models.data.dataset import World
from czsl_models.data.findings import Findings, Notes
from czsl_models.data.images import DIM, PictureError, is_dim, read_picture
from czsl_models.data.readers.archive import archive_of, unpacked
from czsl_models.data.readers.columns import PathColumn
from czsl_models.data.readers.discovery import READ
from czsl_models.data.readers.pair_list import PairColumns, read_pairs
from czsl_models.data.readers.picture_list import read_picture_list
from czsl_models.data.readers.walk import find_files
from czsl_models.errors import InputError
from czsl_models.io.origins import with_origins
from czsl_models.io.progress import progress

if TYPE_CHECKING:
    from czsl_models.prediction import Prediction


@dataclass
class Labelled:
    path: str
    predictions: "list[Prediction]" = field(default_factory=list)
    error: str | None = None  # why it could not be read


def label_files(
    model: Path,
    paths: list[Path],
    path_column: PathColumn,
    top: int,
    among: World | Path | None,
    columns: PairColumns,
    backbone: str | None,
    device: str | None,
) -> list[Labelled]:
    """`among` is a world, a table of candidates with these `columns`, or None for the model's default world."""
    notes = Notes()
    files = [file for path in paths for file in _pictures(path, path_column, notes)]
    if not files:
        raise InputError("name some pictures, or folders, archives or tables of pictures, after the model")
    predictor, entries = (
        czsl_models.load(model, device=device, backbone=backbone),
        [Labelled(name) for name, _ in files],
    )
    candidates = read_pairs(among, columns, predictor.states, predictor.objects) if isinstance(among, Path) else among
    found = predictor.predict(_readable(entries, [file for _, file in files], notes), top, candidates)
    for entry, predictions in zip((entry for entry in entries if not entry.error), found, strict=True):
        entry.predictions = predictions
    for paragraph in notes.paragraphs():
        logging.getLogger(__name__).warning(paragraph)
    return entries


def _pictures(given: Path, path_column: PathColumn, notes: Notes) -> list[tuple[str, Path]]:
    """The pictures that an argument stands for: the name to show for each, and its file."""
    archive = archive_of(given)
    try:
        path = unpacked(archive) / given.relative_to(archive) if archive else given
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if path.suffix.lower() in READ and path.is_file():
        findings = Findings()
        listed = read_picture_list(path, path_column, findings)
        for heading in list(findings.warnings.cases):
            notes.take(findings.warnings, heading, heading)
        return listed
    return [(str(given / file.relative_to(path) if archive else file), file) for file in _files(path, notes)]


def _files(path: Path, notes: Notes) -> list[Path]:
    """A folder's pictures. A file is returned whatever its name; so is an empty folder, to be reported as an error."""
    pictures = []
    for file, is_picture in find_files(path) if path.is_dir() else ():
        if is_picture:
            pictures.append(file)
        else:
            notes.add("these are hidden or not named as pictures, and are left out. To label one, name it", str(file))
    return pictures or [path]


def _readable(entries: list[Labelled], files: list[Path], notes: Notes) -> Iterator[Image]:
    with progress("Labelling pictures", len(entries)) as advance:
        for entry, path in zip(entries, files, strict=True):
            try:
                if path.is_dir():
                    raise PictureError(path, "no picture was found in this folder")
                picture = read_picture(path)
                if is_dim(path, picture):
                    notes.add(DIM, entry.path)
                yield picture
            except PictureError as error:
                entry.error = error.reason
                logging.getLogger(__name__).warning(with_origins(str(error)))
            advance(1)
