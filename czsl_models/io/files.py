"""Where czsl keeps its files, and writing them so that a crash or a full disk leaves nothing that looks complete."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from czsl_models.io.disk import naming_full_disk

Files = dict[str, bytes]  # a folder in memory: contents by relative path


def cache_root() -> Path:
    if chosen := os.environ.get("CZSL_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "czsl"


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a temporary path at which to make a file or folder; it becomes `target` only if the block succeeds.

    A file replaces an older file. A folder never replaces one that holds anything.
    """
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    with naming_full_disk(target.parent.absolute()):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(target)
        finally:
            if temporary.is_dir():
                shutil.rmtree(temporary)
            elif temporary.exists():
                temporary.unlink()


def remove_partial_files(folder: Path, recursive: bool = False) -> None:
    """Remove what `atomic` left when its process was killed. No other process may be writing in the folder."""
    glob = folder.rglob if recursive else folder.glob
    for leftover in list(glob(".*.partial")):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_files(folder: Path, files: Files) -> None:
    """For files that belong together: none replaces an older one until all have been written."""
    with ExitStack() as written:
        for name, content in reversed(files.items()):  # they take their places in the given order
            written.enter_context(atomic(folder / name)).write_bytes(content)


def as_json(value: object) -> bytes:
    """Encode a value as JSON. A path's bytes that are not UTF-8 become escapes, which read back to the same path."""
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode(errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_bytes(path, as_json(value))


def pack(folder: Path) -> Files:
    """Read every file below a folder into memory."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def unpacked(files: Files) -> Iterator[Path]:
    """A temporary folder that holds these files."""
    with TemporaryDirectory(prefix="czsl-") as folder:
        for name, content in files.items():
            write_bytes(Path(folder, name), content)
        yield Path(folder)
