"""The hidden folder in which an export writes its files. A lock beside it shows that the export is still running."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from czsl_models.errors import InputError

PREFIX = ".czsl-export-"
WAIT_SECONDS = 2  # another export may hold the lock briefly, to remove a killed export's files


@contextmanager
def export_folder(out: Path) -> Iterator[Path]:
    """Yield an empty folder beside `out`, and refuse any other export to `out` until the block ends."""
    name = hashlib.sha256(os.fsencode(out.name.casefold())).hexdigest()[:16]  # some file systems ignore case
    with ExitStack() as stack:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            _remove_leftovers(out.parent)
            folder = stack.enter_context(_locked_folder(out.parent / f"{PREFIX}{name}.lock", WAIT_SECONDS))
        except Timeout:
            raise InputError(f"another export is writing {out}. Wait for it, or give --out another name.") from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"--out {out}: cannot write in the folder {out.parent}: {error.strerror}") from None
        yield folder


def _remove_leftovers(parent: Path) -> None:
    """Remove the folders and locks of exports that were killed. The system has released their locks."""
    for lock in list(parent.glob(f"{PREFIX}*.lock")):
        with suppress(OSError), _locked_folder(lock, timeout=0):  # OSError: it is running, or is another user's
            pass


@contextmanager
def _locked_folder(lock: Path, timeout: float) -> Iterator[Path]:
    """Yield this lock's folder, emptied. Afterwards, remove both."""
    folder = lock.with_suffix(".partial")
    with FileLock(lock, timeout=timeout):
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows cannot remove an open file
                lock.unlink()
