"""Writing to a place that the user names: only one command at a time may, and a killed one leaves nothing for long."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from czsl_models.errors import InputError, check_is_new

PREFIX = ".czsl-output-"
WAIT_SECONDS = 2  # another command may hold the lock briefly, to remove a killed one's files


@contextmanager
def reserved(out: Path) -> Iterator[Path]:
    """Refuse any other command that wants `out` until the block ends. Yields a hidden, empty folder beside it."""
    name = hashlib.sha256(os.fsencode(out.name.casefold())).hexdigest()[:16]  # some file systems ignore case
    with ExitStack() as stack:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            _remove_leftovers(out.parent)
            folder = stack.enter_context(_locked_folder(out.parent / f"{PREFIX}{name}.lock", WAIT_SECONDS))
        except Timeout:
            raise InputError(f"another command is writing {out}. Wait for it, or choose another name.") from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{out}: cannot write in the folder {out.parent}: {error.strerror}") from None
        yield folder


@contextmanager
def new_file(out: Path, flag: str = "--out") -> Iterator[Path]:
    """As `reserved`, for a file that must not exist yet."""
    with reserved(out) as folder:
        check_is_new(out, flag)
        yield folder


def _remove_leftovers(parent: Path) -> None:
    """Remove the folders and locks of commands that were killed. The system has released their locks."""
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
