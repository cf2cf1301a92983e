"""Proving that each picture's file can be read. The store remembers the result for as long as the file is unchanged."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pi_heif
import PIL
from PIL import ImageFile

from czsl_models.data import size_limits
from czsl_models.data.files.missing_pictures import advice_on_missing
from czsl_models.data.findings import Findings
from czsl_models.data.images import DIM, MISSING, PictureError, is_dim, open_and_decode, read_bytes
from czsl_models.data.listing import PictureRow, Thumbnail
from czsl_models.data.splits.thumbnails import SIDE, compression_step, thumbnail
from czsl_models.data.store import StoreTable
from czsl_models.io.checksums import digest
from czsl_models.io.parallel import parallel_map
from czsl_models.version import VERSION

REVISION = 1  # raise it when `check_picture` changes its results between two releases
REMEMBERED_BYTES = 2**20  # files that together are smaller are checked again, which is as quick
SETTLED_SECONDS = 2  # a file's times can be this coarse, so a younger file could change again without their showing it
STORED_CHECK = np.dtype(
    [
        ("digest", "S64"),
        ("is_dim", "?"),
        ("pixels", "u1", SIDE * SIDE * 3),
        ("tolerance", "<f8"),
        ("crop_tolerance", "<f8"),
    ]
)
UNREADABLE = "these pictures cannot be read. Repair them, or leave them out with --skip-bad-pictures"


class PictureCheck(NamedTuple):
    digest: str = ""  # of the file's bytes
    is_dim: bool = False
    thumbnail: Thumbnail = Thumbnail()
    reason: str = ""  # why it cannot be read. The other fields are then empty


def check_pictures(rows: list[PictureRow], skip_bad: bool, findings: Findings) -> list[PictureRow]:
    """Give each row its picture's digest and thumbnail.

    Args:
        rows: The rows of a source.
        skip_bad: Whether to leave out an unreadable picture with a warning. Otherwise it is a fault, and its row stays.
        findings: Receives those faults and warnings.
    """
    checks = check_files([row.path for row in rows])
    missing = [row for row, check in zip(rows, checks, strict=True) if check.reason == MISSING]
    advice = advice_on_missing(missing, len(rows)) if missing else ""
    reasons = {check.reason for check in checks}
    all_fail_alike = len(rows) > 1 and len(reasons) == 1 and "" not in reasons
    if all_fail_alike:
        heading = advice or "no picture can be read"
        findings.faults.add(heading, f"all {len(rows):,}, such as {rows[0].where}: {checks[0].reason}")
        return []
    checked_rows = []
    for row, check in zip(rows, checks, strict=True):
        if check.is_dim:
            findings.warnings.add(DIM, row.where)
        if check.reason and skip_bad:
            findings.warnings.add("bad pictures were skipped", f"{row.where}: {check.reason}")
            continue
        if check.reason:
            findings.faults.add(advice if check.reason == MISSING else UNREADABLE, f"{row.where}: {check.reason}")
        checked_rows.append(row._replace(digest=check.digest, thumbnail=check.thumbnail))
    return checked_rows


def check_files(paths: Sequence[Path]) -> list[PictureCheck]:
    """The check of each of these absolute paths. A file that has passed before, and is unchanged, is not opened."""
    files = list(map(str, paths))
    keys = _keys(files)
    table = _table_of(list(keys))
    stored = {key: _from_row(row) for key, row in table.recall(keys.values())}
    checks = {file: stored[key] for file, key in keys.items() if key in stored}

    unchecked = [file for file in files if file not in checks]
    checks.update(zip(unchecked, parallel_map(_check_or_explain, unchecked, "Checking pictures"), strict=True))

    passed = [file for file in unchecked if file in keys and not checks[file].reason]
    table.remember((keys[file], _as_row(checks[file])) for file in passed)
    return [checks[file] for file in files]


def check_picture(path: Path) -> PictureCheck:
    """Prove that a file decodes to its end, or else raise a `PictureError`."""
    content = read_bytes(path)
    opened, picture = open_and_decode(path, content, draft=True)
    return PictureCheck(digest(content), is_dim(content, picture), thumbnail(picture, compression_step(opened)))


def _check_or_explain(file: str) -> PictureCheck:
    try:
        return check_picture(Path(file))
    except PictureError as error:
        return PictureCheck(reason=error.reason)


def _keys(files: Sequence[str]) -> dict[str, str]:
    """The store's key for each file whose check may be remembered. Any write to a file changes its key.

    A program can set a file's time of modification back, but not its time of change.
    """
    settled_before = time.time() - SETTLED_SECONDS
    keys = {}
    total_bytes = 0
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116 (making a Path takes longer than the call)
        except (OSError, ValueError):
            continue
        if status.st_ctime < settled_before:
            version = [file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            keys[file] = digest(json.dumps(version).encode())[:32]
            total_bytes += status.st_size
    return keys if total_bytes >= REMEMBERED_BYTES else {}


def _table_of(files: Sequence[str]) -> StoreTable:
    """Each folder of data has its own table, so that checking a small set does not list a large one's rows."""
    folder = os.path.commonpath(files) if files else ""
    limits = size_limits.PICTURE_PIXELS, size_limits.PICTURE_BYTES
    # A caller's program may have told Pillow to accept files that are cut short.
    decoders = PIL.__version__, pi_heif.__version__, ImageFile.LOAD_TRUNCATED_IMAGES
    return StoreTable.of("", "checks of pictures", [VERSION, REVISION, decoders, limits, folder])


def _as_row(check: PictureCheck) -> np.ndarray:
    pixels, tolerance, crop_tolerance = check.thumbnail
    fields = check.digest, check.is_dim, np.frombuffer(pixels, np.uint8), tolerance, crop_tolerance
    return np.array([fields], STORED_CHECK).view(np.uint8)


def _from_row(row: np.ndarray) -> PictureCheck:
    (fields,) = row.view(STORED_CHECK)
    small = Thumbnail(fields["pixels"].tobytes(), float(fields["tolerance"]), float(fields["crop_tolerance"]))
    return PictureCheck(fields["digest"].decode(), bool(fields["is_dim"]), small)
