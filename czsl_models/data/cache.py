"""Arrays on disk that every trial on a machine shares: decoded pictures, and features."""

import errno
import hashlib
import json
import logging
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import DTypeLike

from czsl_models.data.dataset import Split
from czsl_models.data.images import Resize, read_picture
from czsl_models.errors import InputError
from czsl_models.io.disk import FullDiskError, naming_full_disk
from czsl_models.io.files import atomic, cache_root, remove_partial_files
from czsl_models.io.parallel import parallel_map

FORMAT = 2  # part of every key: raise it when the layout of an entry, or the decoding of pictures, changes
ENTRY = "array.bin"
SPARE_BYTES = 10**9  # of the disk, which no entry that can be done without may take
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
CHUNK = 2**22
CHECKSUM_BYTES = 4
CHECKED_ONCE_FROM = 2**26  # bytes; a process reads a larger entry again only if it has changed


@contextmanager
def cache_folder(*parts: str) -> Iterator[Path]:
    """Lock a folder of the cache, and remove the partial files that a killed process left in it.

    One that cannot be written is not locked, and serves for as long as the block only reads.
    """
    folder = cache_root().joinpath(*parts)
    with naming_full_disk(folder), ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / ".lock"))
            remove_partial_files(folder)
        except OSError as error:
            if error.errno not in READ_ONLY:
                raise
        try:
            yield folder
        except OSError as error:
            if error.errno in READ_ONLY and not _is_writable(folder):
                raise InputError(
                    f"the cache cannot be written, and lacks what is needed in {folder}. "
                    "Set CZSL_CACHE to another folder, or fill this one by the same command."
                ) from None
            raise


def cached_array(
    key: object, shape: tuple[int, ...], dtype: DTypeLike, fill: Callable[[np.ndarray], None], area: str = "arrays"
) -> np.memmap:
    """A read-only memory map of the array that `key` names. If no process has made it yet, `fill` writes it.

    An entry is the array's bytes followed by their CRC-32. Its name is a hash that covers its shape and type.
    """
    kind = np.dtype(dtype)
    size = math.prod(shape) * kind.itemsize
    with cache_folder(area, _name(key, shape, kind)) as folder:
        entry = folder / ENTRY
        if not _is_intact(entry, size):
            with atomic(entry) as temporary, temporary.open("w+b") as file:
                _reserve(file, size + CHECKSUM_BYTES)
                array = np.memmap(temporary, kind, "r+", shape=shape)
                fill(array)
                array.flush()
                del array  # Windows cannot rename a file that is mapped
                file.write(_checksum(file, size))
        return np.memmap(entry, kind, "r", shape=shape)


def cached_array_within(
    budget: float, area: str, key: object, shape: tuple[int, ...], dtype: DTypeLike, fill: Callable[[np.ndarray], None]
) -> np.memmap | None:
    """The same, but None if a new entry would take its area of the cache past `budget` bytes, or fill the disk."""
    if not budget:
        return None
    kind = np.dtype(dtype)
    size = math.prod(shape) * kind.itemsize
    with cache_folder(area, _name(key, shape, kind)) as folder:
        is_writable = _is_writable(folder)
        if not ((folder / ENTRY).exists() if is_writable else _is_intact(folder / ENTRY, size)):
            free = shutil.disk_usage(folder).free if is_writable else 0
            if size > min(budget - _bytes_in(folder.parent), free - SPARE_BYTES):
                _warn_of_no_room(folder.parent, size)
                return None
    return cached_array(key, shape, dtype, fill, area)


def decoded_pictures(split: Split, resize: Resize, fill: Callable[[np.ndarray], None] | None = None) -> np.memmap:
    """A split's pictures as uint8 [pictures, size, size, 3]. `fill` gets them from elsewhere than their files."""

    def decode(array: np.ndarray) -> None:
        files = list(zip(split.paths, split.digests, strict=True))
        for position, pixels in enumerate(parallel_map(partial(_pixels, resize), files, "Decoding pictures")):
            array[position] = pixels

    shape = len(split), resize.size, resize.size, 3
    return cached_array(pictures_key(split, resize), shape, np.uint8, fill or decode)


def pictures_key(split: Split, resize: Resize) -> object:
    """Identifies the decoded pictures, and so belongs in the key of all that is computed from them."""
    return ["pictures", PIL.__version__, asdict(resize), split.digests]


def _name(key: object, shape: tuple[int, ...], kind: np.dtype) -> str:
    return hashlib.sha256(json.dumps([FORMAT, key, shape, kind.str], sort_keys=True).encode()).hexdigest()


def _is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _bytes_in(area: Path) -> int:
    """With the entries that are being filled, which have claimed their whole size."""
    total = 0
    for file in area.glob("*/*"):
        with suppress(FileNotFoundError):  # it has just been filled, and renamed
            total += file.stat().st_size
    return total


@cache  # once, and not in every epoch
def _warn_of_no_room(folder: Path, size: int) -> None:
    logging.getLogger(__name__).warning(
        f"{size / 1e9:.2g} GB more do not fit in {folder}, so they are computed each time, which is slower. "
        "Raise --train.token-cache, free some disk, or delete that folder."
    )


def _pixels(resize: Resize, file: tuple[Path, str]) -> np.ndarray:
    return np.asarray(resize.apply(read_picture(*file)))


def _reserve(file: BinaryIO, size: int) -> None:
    """Claim the disk space first: a memory map that runs out of it kills the process with SIGBUS."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.writelines(bytes(min(CHUNK, size - start)) for start in range(0, size, CHUNK))
            file.flush()
    except OSError:
        advice = "Free some space, or set CZSL_CACHE to another folder."
        raise FullDiskError.at(f"{size:,} bytes in {cache_root()}", advice) from None


def _is_intact(entry: Path, size: int) -> bool:
    if not entry.is_file() or (status := entry.stat()).st_size != size + CHECKSUM_BYTES:
        return False
    check = _has_its_checksum if size > CHECKED_ONCE_FROM else _has_its_checksum.__wrapped__
    return check(entry, size, (status.st_ino, status.st_mtime_ns))


@cache
def _has_its_checksum(entry: Path, size: int, version: tuple[int, int]) -> bool:
    with entry.open("rb") as file:
        return _checksum(file, size) == file.read()


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Of a file's first `size` bytes. The file is left just after them."""
    file.seek(0)
    checksum = 0
    for start in range(0, size, CHUNK):
        checksum = zlib.crc32(file.read(min(CHUNK, size - start)), checksum)
    return checksum.to_bytes(CHECKSUM_BYTES)
