"""Where czsl keeps its files, and writing them so that a crash or a full disk leaves nothing that looks complete."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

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
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        else:
            temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode())


def pack(folder: Path) -> Files:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def unpacked(files: Files) -> Iterator[Path]:
    """A temporary folder that holds these files."""
    with TemporaryDirectory(prefix="czsl-") as folder:
        for name, content in files.items():
            write_bytes(Path(folder, name), content)
        yield Path(folder)
