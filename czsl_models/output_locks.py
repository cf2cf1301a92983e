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
def new_file(out: Path, flag: str = "--out") -> Iterator[Path]:
    """Reserve a file that must not exist yet. Yields a hidden, empty folder beside it."""
    with _reserved(out, out.parent) as hidden:
        check_is_new(out, flag)
        yield hidden


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Reserve a folder that must be new or empty. Yields a hidden one, whose files are moved to `out` at the end."""
    with ExitStack() as stack:
        if not out.exists():
            stack.callback(_remove_if_empty, out)
        hidden = stack.enter_context(_reserved(out, out))  # the folder above may be read-only
        if any(not path.name.startswith(PREFIX) for path in out.iterdir()):
            raise InputError(f"{out} is not an empty folder, and czsl overwrites nothing. Give a new one as --out.")
        yield hidden
        for file in sorted(hidden.iterdir(), reverse=True):  # a model's weights, and then its description
            file.rename(out / file.name)


@contextmanager
def _reserved(out: Path, place: Path) -> Iterator[Path]:
    """Refuse any other command that wants `out` until the block ends. The lock and the hidden folder lie in `place`."""
    name = hashlib.sha256(os.fsencode(out.name.casefold())).hexdigest()[:16]  # some file systems ignore case
    with ExitStack() as stack:
        try:
            place.mkdir(parents=True, exist_ok=True)
            _remove_leftovers(place)
            folder = stack.enter_context(_locked_folder(place / f"{PREFIX}{name}.lock", WAIT_SECONDS))
        except Timeout:
            raise InputError(f"another command is writing {out}. Wait for it, or choose another name.") from None
        except OSError as error:
            raise InputError(f"{out}: cannot write in the folder {place}: {error.strerror}") from None
        yield folder


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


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
                lock.unlink()  # `filelock` makes a waiting command notice that its file is gone, and try again
