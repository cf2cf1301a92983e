"""Telling a copy of a run's folder, which becomes a run of its own, from a folder that has moved."""

import uuid
from contextlib import suppress
from pathlib import Path

from czsl_models.errors import InputError
from czsl_platform.runs.folder import RUN_FILE, RunFolder
from czsl_platform.runs.info import RunInfo


def original_of(folder: RunFolder) -> Path | None:
    """The place that this folder records, if another folder there still has its id."""
    info = folder.info()
    if not info.id or info.storage == str(folder.path):
        return None
    places = [recorded] if (recorded := folder.recorded_place()) else _older_neighbours(folder.path)
    return next((place for place in places if _has_id(place, info.id) and not place.samefile(folder.path)), None)


def as_own_run(info: RunInfo, path: Path, storage: str | None) -> RunInfo:
    return info.model_copy(
        update={"id": uuid.uuid4().hex, "copied_from": info.id, "folder": str(path), "storage": storage}
    )


def _older_neighbours(path: Path) -> list[Path]:
    """An unfinished run of the first release records no place. A copy's files are made later than the original's."""
    made = (path / RUN_FILE).stat().st_ctime_ns
    neighbours = []
    for file in path.parent.glob(f"*/{RUN_FILE}"):
        with suppress(OSError, InputError):
            if file.stat().st_ctime_ns < made or RunFolder(file.parent).recorded_place() == file.parent:
                neighbours.append(file.parent)
    return neighbours


def _has_id(place: Path, key: str) -> bool:
    try:
        return RunFolder(place).info().id == key
    except (InputError, OSError):
        return False
