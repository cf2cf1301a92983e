"""Zip and tar archives, which are unpacked safely. A user's is unpacked into the cache once, and read as a folder."""

import errno
import gzip
import hashlib
import logging
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, NamedTuple

from czsl_models.data import size_limits
from czsl_models.data.cache import cache_folder
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, is_hidden
from czsl_models.data.findings import first_few, printable
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import AREA, FILES, ORIGIN
from czsl_models.io.files import atomic, write_bytes
from czsl_models.io.progress import progress

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
INVENTORY = "inventory"  # the file that holds `_inventory`

logger = logging.getLogger(__name__)

ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    UnicodeDecodeError,
)
BAD_NAMES = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)
HAS_PASSWORD, IS_UTF_8 = 0x1, 0x800  # flags of a zip's entry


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
    with cache_folder(AREA, key) as folder:
        files = folder / FILES
        inventory = folder / INVENTORY
        is_whole = inventory.is_file() and inventory.read_bytes() == _inventory(files)
        if not is_whole:
            shutil.rmtree(files, ignore_errors=True)
            with atomic(files) as temporary:
                temporary.mkdir()
                try:
                    unpack(archive, temporary)
                except InputError as error:
                    raise InputError(f"cannot unpack {printable(uri or str(archive))}: {error}.") from None
            write_bytes(folder / ORIGIN, origin)
            write_bytes(inventory, _inventory(files))
    guessed = guessed_names(archive)
    if guessed:
        logger.warning(
            f"{printable(archive.name)} has names that are not in UTF-8. They were read as code page 437: "
            f"{first_few(guessed, 3)}. If these look wrong, unpack it where it was made, and give the folder."
        )
    return files.resolve()


def content_folder(files: Path) -> Path:
    """Step into the folders that only wrap an archive's content.

    A single folder with nothing but pictures is not entered, since its name may be their label.
    """
    inside = _visible(files)
    if len(inside) != 1 or not inside[0].is_dir():
        return files
    has_only_pictures = all(path.suffix.lower() in PICTURE_SUFFIXES for path in _visible(inside[0]))
    return files if has_only_pictures else content_folder(inside[0])


def _visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not is_hidden(path.name)]


def _inventory(files: Path) -> bytes:
    """A digest of the files' names and sizes, which shows if any has been removed or cut short."""
    paths = (path for path in files.rglob("*") if path.is_file())
    sizes = sorted((str(path.relative_to(files)), path.stat().st_size) for path in paths)
    return hashlib.sha256(ascii([files.is_dir(), sizes]).encode()).hexdigest().encode()


class ArchiveMember(NamedTuple):
    name: str
    size: int
    content: IO[bytes]


def unpack(archive: Path, folder: Path) -> None:
    """Write an archive's files below `folder`. Only plain files are ever made, so no later entry can follow a link."""
    try:
        if tarfile.is_tarfile(archive):
            _write_all(_tar_members(archive), folder, total=None)
        elif _is_whole_zip(archive):
            with zipfile.ZipFile(archive) as source:
                total = sum(info.file_size for info in source.infolist())
                _check_limits(len(source.infolist()), total)
                _write_all(_zip_members(source), folder, total)
        else:
            raise InputError("it is not a whole zip or tar archive; it may be cut off, or a web page")
    except NotImplementedError:  # such as Deflate64, which Windows uses for large archives
        raise InputError("it uses a kind of compression that is not read; unpack it with another program") from None
    except ARCHIVE_ERRORS as error:
        raise InputError(f"it is damaged ({printable(str(error))})") from None


def guessed_names(archive: Path) -> list[str]:
    """The names in a zip that are not UTF-8. They are read as code page 437, which Western Windows nearly matches."""
    if tarfile.is_tarfile(archive):
        return []
    with zipfile.ZipFile(archive) as source:
        return [info.filename for info in source.infolist() if _utf_8_name(info) is None]


def _utf_8_name(info: zipfile.ZipInfo) -> str | None:
    """macOS and Linux write names in UTF-8 without saying so, and zipfile then reads them as code page 437."""
    if info.flag_bits & IS_UTF_8 or info.filename != info.orig_filename:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return None


def _is_whole_zip(archive: Path) -> bool:
    """Whether the zip starts at the first byte. In a truncated archive, zipfile can find an inner `.t7` instead."""
    if not zipfile.is_zipfile(archive):
        return False
    with zipfile.ZipFile(archive) as source:
        return any(info.header_offset == 0 for info in source.infolist())


def _zip_members(source: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    for info in source.infolist():
        _check_entry(info.filename, is_plain=not stat.S_ISLNK(info.external_attr >> 16))
        if info.flag_bits & HAS_PASSWORD:
            raise InputError("it needs a password; unpack it with another program")
    for info in source.infolist():
        if not info.filename.endswith(("/", "\\")):
            with source.open(info) as content:
                yield ArchiveMember(_utf_8_name(info) or info.filename, info.file_size, content)


def _tar_members(archive: Path) -> Iterator[ArchiveMember]:
    with tarfile.open(archive) as source:
        total = 0
        for count, info in enumerate(source, 1):
            total += info.size
            _check_limits(count, total)
            _check_entry(info.name, is_plain=info.isfile() or info.isdir())
            content = source.extractfile(info)
            if content:
                yield ArchiveMember(info.name, info.size, content)
        source.fileobj.read(2**20)  # past the padding, to the end: only there does gzip verify its checksum


def _check_entry(name: str, is_plain: bool) -> None:
    path = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if path.anchor or ".." in path.parts:
        raise InputError(f"its entry {name!r} would leave the folder")
    if not is_plain:
        raise InputError(f"its entry {name!r} is a link or a device, which could lead out of the folder")


def _check_limits(entries: int, size: int) -> None:
    if entries > size_limits.ARCHIVE_ENTRIES:
        raise InputError(f"it has more than the limit of {size_limits.ARCHIVE_ENTRIES:,} entries")
    if size > size_limits.ARCHIVE_BYTES:
        raise InputError(f"it unpacks to more than the limit of {size_limits.ARCHIVE_BYTES:,} bytes")


def _write_all(members: Iterator[ArchiveMember], folder: Path, total: int | None) -> None:
    with progress("Unpacking", total) as advance:
        for member in members:
            target = folder.joinpath(*PureWindowsPath(member.name).parts)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
            except OSError as error:
                if error.errno not in BAD_NAMES:
                    raise
                raise InputError(f"its entry {member.name[:200]!r} cannot be made: {error.strerror}") from None
            advance(member.size)
