"""The cache's folders, and keeping what czsl has computed there within a limit.

A process lists the files that it uses in a lease, which it holds by a lock. No file in a held lease is removed.
"""

import errno
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from czsl_models import upgrade
from czsl_models.errors import InputError
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.files import cache_root, remove_partial_files

STORE = "store"
LEASES = "leases"
FINGERPRINTS = "fingerprints"
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
MOST_BYTES = 100e9  # the default limit, unless that is more than `DISK_SHARE` of the disk
DISK_SHARE = 0.25
ABANDONED_SECONDS = 3600  # the writer of a partial file of this age was killed
# The cache may be a folder that also holds other files. So czsl knows its own by their whole names, which are hashes.
HASH = "[0-9a-f]{32}"
SHARD_FILE = rf"{HASH}\.arrow"
PARTIAL_FILE = rf"\.{HASH}\.partial"
LEASE_FILE = rf"{HASH}\.txt"
# Each is a folder of the cache, and the patterns of the names on the way down from it.
COMPUTED_FILES = ((STORE, HASH, SHARD_FILE), (STORE, HASH, PARTIAL_FILE), *upgrade.CACHED_FILES)


@contextmanager
def cache_folder(*parts: str) -> Iterator[Path]:
    """Lock a folder of the cache, and remove the partial files that a killed process left in it.

    A folder that cannot be written is not locked. The block may read it, and gets an `InputError` if it writes.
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
            if error.errno in READ_ONLY and not is_writable(folder):
                raise InputError(
                    f"the cache cannot be written, and lacks what is needed in {folder}. "
                    "Set CZSL_CACHE to another folder, or fill this one by the same command."
                ) from None
            raise


def is_writable(folder: Path) -> bool:
    """Whether files can be made in this folder, which may itself still have to be made."""
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def nearest_existing(path: Path) -> Path:
    return next(filter(os.path.exists, (path, *path.parents)))


def limit() -> float:
    """The most bytes of computed files to keep."""
    text = os.environ.get("CZSL_CACHE_GB")
    if not text:
        return min(MOST_BYTES, DISK_SHARE * shutil.disk_usage(nearest_existing(cache_root())).total)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return 1e9 * float(text)
    raise InputError(f"CZSL_CACHE_GB must be a number of gigabytes, such as 50, and not {text!r}")


def lease(files: Iterable[Path]) -> None:
    """Record that these files are used now, and keep them until this process ends or calls `release`."""
    with suppress(OSError):  # nothing is removed from a cache that cannot be written
        root = cache_root()
        if root not in _held_leases:
            release()
            _held_leases[root] = _Lease(root)
        _held_leases[root].add(files)


def release() -> None:
    """End this process's lease, so that its files may be removed."""
    for lease in _held_leases.values():
        lease.lock.release()
    _held_leases.clear()


def trim(most: float) -> int:
    """Remove the least recently used files that no process needs, down to `most` bytes. Returns the bytes freed."""
    files = computed_files()
    leased = _leased()
    total = sum(status.st_size for status in files.values())
    freed = 0
    for file, status in sorted(files.items(), key=lambda entry: entry[1].st_atime):
        is_abandoned = time.time() - status.st_mtime > ABANDONED_SECONDS
        is_over_the_limit = total - freed > most
        must_go = is_abandoned if file.suffix == ".partial" else is_over_the_limit
        if must_go and _lease_line(file) not in leased:
            with suppress(OSError):
                file.unlink()
                freed += status.st_size
    return freed


def computed_files() -> dict[Path, os.stat_result]:
    """The files that czsl can compute again, which count towards the limit."""
    statuses = {}
    for folder, *patterns in COMPUTED_FILES:
        for file in named_like(cache_root() / folder, *patterns):
            with suppress(OSError):  # another process has just removed it
                statuses[file] = file.stat()
    return statuses


def named_like(folder: Path, *patterns: str) -> list[Path]:
    """The paths below a folder whose names match these regular expressions, one for each level."""
    if not patterns:
        return [folder]
    try:
        children = [child for child in folder.iterdir() if re.fullmatch(patterns[0], child.name)]
    except OSError:
        return []
    return [path for child in children for path in named_like(child, *patterns[1:])]


def data_folders() -> dict[str, int]:
    """The bytes in each other folder, such as those of unpacked archives and fetched benchmarks."""
    computed = {LEASES, FINGERPRINTS, *(folder for folder, *_ in COMPUTED_FILES)}
    folders = (folder for folder in sorted(cache_root().glob("*/")) if folder.name not in computed)
    return {folder.name: sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in folders}


class _Lease:
    def __init__(self, root: Path) -> None:
        (root / LEASES).mkdir(parents=True, exist_ok=True)
        self._list = root / LEASES / f"{uuid.uuid4().hex}.txt"
        self._files: set[Path] = set()
        self.lock = FileLock(self._list.with_suffix(".lock"), thread_local=False)
        self.lock.acquire()

    def add(self, files: Iterable[Path]) -> None:
        new = set(files) - self._files
        if not new:
            return
        self._files |= new
        with self._list.open("a") as listed:
            listed.writelines(f"{_lease_line(file)}\n" for file in new)
        for file in new:  # many file systems do not record reading
            os.utime(file, ns=(time.time_ns(), file.stat().st_mtime_ns))


_held_leases: dict[Path, _Lease] = {}  # by the cache's root


def _lease_line(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def _leased() -> set[str]:
    """The files of all leases that are held. Any other lease is removed."""
    lines = set[str]()
    for listed in named_like(cache_root() / LEASES, LEASE_FILE):
        with suppress(OSError):
            try:
                with FileLock(listed.with_suffix(".lock"), timeout=0):
                    listed.unlink()
                listed.with_suffix(".lock").unlink()
            except (Timeout, PermissionError):  # the second is another user's, which may be held
                lines.update(listed.read_text().split())
    return lines
