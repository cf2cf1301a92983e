"""Naming a file that was unpacked into the cache by its archive, as in photos.zip/red car/1.jpg."""

import os
import re
from functools import cache
from pathlib import Path

from czsl_models.io.files import cache_root
from czsl_models.io.uris import is_uri

AREA, FILES, ORIGIN = "archives", "files", "origin"  # AREA/KEY/ holds FILES/, and the archive's path or URI in ORIGIN


def with_origins(text: str) -> str:
    """The text, with each path of an unpacked file leading through its archive."""
    if AREA not in text:
        return text
    return _unpacked_folders(cache_root()).sub(lambda match: _origin(match[1]) or match[0], text)


def lasting_path(path: Path) -> Path:
    """A local path of the file that, if possible, still finds it after the cache is deleted."""
    named = with_origins(str(path))
    return path if is_uri(named) else Path(named)


@cache
def _unpacked_folders(root: Path) -> re.Pattern[str]:
    area = re.escape(str(root.resolve() / AREA))
    slash = re.escape(os.sep)
    return re.compile(f"({area}{slash}[0-9a-f]+){slash}{FILES}")


@cache
def _origin(folder: str) -> str | None:
    file = Path(folder, ORIGIN)
    return os.fsdecode(file.read_bytes()) if file.is_file() else None
