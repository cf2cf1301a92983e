"""A user's zip or tar archive, read as a folder: it is unpacked into the cache once."""

import hashlib
import logging
import os
import shutil
from pathlib import Path, PurePath

from czsl_models.data.cache import cache_folder
from czsl_models.data.findings import printable, some
from czsl_models.data.readers.unpacking import guessed_names, unpack
from czsl_models.data.readers.walk import SUFFIXES, is_hidden
from czsl_models.errors import InputError
from czsl_models.io.files import atomic, write_bytes
from czsl_models.io.origins import AREA, FILES, ORIGIN

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
INVENTORY = "inventory"  # a digest of the unpacked files' names and sizes

logger = logging.getLogger(__name__)


def has_archive_name(path: PurePath) -> bool:
    return path.name.lower().endswith(ENDINGS)


def is_archive(path: Path) -> bool:
    return has_archive_name(path) and os.path.isfile(path)  # noqa: PTH113 (pathlib's raises on a name that is too long)


def archive_of(path: Path) -> Path | None:
    """The archive that a path names, or that it leads through, as photos.zip/labels.csv does."""
    return next(filter(is_archive, (path, *path.parents)), None)


def archive_stem(archive: Path) -> str:
    return next(archive.name[: -len(ending)] for ending in ENDINGS if archive.name.lower().endswith(ending))


def unpacked(archive: Path, uri: str | None = None) -> Path:
    """The folder of an archive's files. `uri` is where the archive was fetched from.

    A changed archive gets a new folder, so a command that is still reading the old one is not disturbed.
    """
    origin = os.fsencode(uri or archive.parent.resolve() / archive.name)
    with archive.open("rb") as file:
        key = hashlib.sha256(origin + hashlib.file_digest(file, "sha256").digest()).hexdigest()[:24]
    with cache_folder(AREA, key) as place:
        files, inventory = place / FILES, place / INVENTORY
        if not (inventory.is_file() and inventory.read_bytes() == _inventory(files)):
            shutil.rmtree(files, ignore_errors=True)
            with atomic(files) as temporary:
                temporary.mkdir()
                try:
                    unpack(archive, temporary)
                except InputError as error:
                    raise InputError(f"cannot unpack {printable(uri or str(archive))}: {error}.") from None
            write_bytes(place / ORIGIN, origin)
            write_bytes(inventory, _inventory(files))
    if guessed := guessed_names(archive):
        logger.warning(
            f"{printable(archive.name)} has names that are not in UTF-8. They were read as code page 437: "
            f"{some(guessed, 3)}. If these look wrong, unpack it where it was made, and give the folder."
        )
    return files.resolve()


def held_folder(files: Path) -> Path:
    """Step into the folders that only wrap an archive's content. A lone folder of pictures may be their label."""
    inside = _visible(files)
    if len(inside) == 1 and inside[0].is_dir():
        holds_more = any(path.suffix.lower() not in SUFFIXES for path in _visible(inside[0]))
        return held_folder(inside[0]) if holds_more else files
    return files


def _visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not is_hidden(path.name)]


def _inventory(files: Path) -> bytes:
    paths = (path for path in files.rglob("*") if path.is_file())
    sizes = sorted((str(path.relative_to(files)), path.stat().st_size) for path in paths)
    return hashlib.sha256(ascii([files.is_dir(), sizes]).encode()).hexdigest().encode()
