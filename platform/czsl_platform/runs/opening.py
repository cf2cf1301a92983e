"""Opening a run's folder and its storage, locked against all other processes."""

import json
import logging
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from czsl_models.errors import InputError
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.timeouts import with_timeout
from czsl_models.io.uris import is_uri
from czsl_platform.runs.folder import RUN_FILE, RunFolder
from czsl_platform.runs.paths import RUNS, WORKING_FILE, are_leftovers, check_free, check_utf8, persistent_path
from czsl_platform.runs.records import RunInfo
from czsl_platform.runs.repair import warn_of_changes
from czsl_platform.runs.storage import Storage, open_storage
from czsl_platform.runs.syncing import pull, push

NO_STORAGE = "none"

logger = logging.getLogger(__name__)


def open_root(storage: str | None) -> Remote | None:
    """What `--storage` names: the place for the folders of runs."""
    if storage in (None, NO_STORAGE):
        return None
    return open_storage(storage if is_uri(storage) else str(persistent_path(Path(storage))))


@contextmanager
def new_run(out: Path | None, label: str, root: Remote | None) -> Iterator[RunFolder]:
    """Claim a new folder. If two processes want the same one, only one gets it.

    A run begins when its `run.json` is written. If a command is killed before that, the next one takes its folder.
    """

    def is_stored(path: Path) -> bool:
        return root is not None and _is_taken(root / path.name)

    if out:
        check_free(out)
        path = persistent_path(out)
        if root:
            _check_place_is_free(root / path.name)
        _claim(path)
    else:
        name = "-".join(re.findall(r"\w+", label))[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
        paths = (persistent_path(RUNS) / numbered for numbered in _numbered(name))
        path = next(path for path in paths if not is_stored(path) and _claim(path))
    try:
        with _locked(path, root / path.name if root else None) as folder:
            check_free(path)  # again, since another process may have used it before this one had the lock
            if folder.storage:
                _check_place_is_free(folder.storage.place)
            yield folder
    except OSError:
        if not (path / RUN_FILE).exists():  # no resume could use it, and it would be in the way of the next try
            shutil.rmtree(path, ignore_errors=True)
        raise


@contextmanager
def earlier_run(run: str, storage: str | None = None, out: Path | None = None) -> Iterator[RunFolder]:
    """Open and lock a run that has begun. If it is both here and in a storage, the later copy updates the other.

    Args:
        run: Its folder on this machine, or its URI in a storage.
        storage: A storage to use in place of the run's own.
        out: Where on this machine the copy of a stored run goes.
    """
    path, place, new_info = _locate(run, storage, out)
    is_storage_current = place is not None and _storage_is_current(path, place)
    (path / "trials").mkdir(parents=True, exist_ok=True)
    with _locked(path, place) as folder:
        if new_info:
            RunFolder(path).write(RUN_FILE, new_info)
        if folder.storage and is_storage_current:
            for name in pull(folder.storage.place, path):
                folder.publish(path / name)
        elif folder.storage:
            _check_nothing_is_replaced(path, folder.storage.place)
            push(path, folder.storage)
        warn_of_changes(folder)
        yield folder


class RunLocation(NamedTuple):
    path: Path  # its folder on this machine
    place: Remote | None  # its folder in a storage
    new_info: RunInfo | None = None  # for a copy of a run's folder, which becomes a run of its own


def _locate(run: str, storage: str | None, out: Path | None) -> RunLocation:
    """Where an earlier run is, from the arguments of `earlier_run`."""
    given = Path(run) if Path(run).exists() else persistent_path(Path(run))
    here = None if is_uri(run) else RunFolder(given.resolve())
    stored_at = here.info().storage if here else run
    check_utf8(here.path if here else run, "Rename it, or move the run.")
    # A folder that is the storage's own copy counts as a stored run, unless it is given another storage.
    if here and (stored_at != str(here.path) or storage):
        return _locate_local_run(here, storage, out)
    if storage:
        raise InputError(f"{run} is in a storage already. Leave out --storage.")
    place = _open_stored(str(stored_at))
    path = persistent_path(out or RUNS / place.path.name)
    check_utf8(path, "Give another --out.")
    return RunLocation(path, place)


def _locate_local_run(folder: RunFolder, storage: str | None, out: Path | None) -> RunLocation:
    path = folder.path
    info = folder.info()
    if out and persistent_path(out) != path:
        raise InputError(f"the run is in {path}, and --out cannot move it")
    root = open_root(storage)
    place = root / path.name if root else None
    if info.storage and not storage:
        # With no trial, the run may have been killed before `run.json` reached the storage.
        place = _open_stored(info.storage) if folder.trial_numbers() else open_storage(info.storage)
    original = original_of(folder)
    if not original:
        return RunLocation(path, place)
    logger.info(f"{path} is a copy of {original}, and from now on a run of its own")
    place = place and _free_place(place.parent, path.name)
    identity = {"id": uuid.uuid4().hex, "copied_from": info.id, "folder": str(path)}
    new_info = info.model_copy(update=identity | {"storage": place.uri if place else None})
    return RunLocation(path, place, new_info)


def copy_of_stored_run(uri: str) -> RunFolder:
    """Fetch a run for reading. It may still be going on, so nothing is written to the storage."""
    place = _open_stored(uri)
    path = persistent_path(RUNS / place.path.name)
    check_utf8(path, "Work in another folder.")
    if _storage_is_current(path, place):
        with suppress(Timeout), FileLock(path / ".lock").acquire(blocking=False):  # or it is being written right here
            pull(place, path)
    return RunFolder(path)


def original_of(folder: RunFolder) -> Path | None:
    """If a run's folder is a copy, the original: the place that it records, where another folder still has its id."""
    info = folder.info()
    place = Path(info.folder)
    with suppress(InputError, OSError):
        is_same_run = info.id and RunFolder(place).info().id == info.id
        if is_same_run and info.storage != str(folder.path) and not place.samefile(folder.path):
            return place
    return None


def _is_taken(place: Remote) -> bool:
    return place.is_file() or bool(place.files())


def _check_place_is_free(place: Remote) -> None:
    if (place / RUN_FILE).exists():
        raise InputError(f"{place.uri} holds another run. Give another --out, or `czsl resume` it.")
    if place.is_file() or not are_leftovers(place.files(), lambda name: (place / name).read()):
        raise _not_empty_error(place)


def _check_nothing_is_replaced(path: Path, place: Remote) -> None:
    """A place that lacks the run may hold only some of its files, from a copy that was cut short."""
    if (place / RUN_FILE).exists():
        return
    for name, stored in place.files().items():
        is_copy = (path / name).is_file() and (path / name).stat().st_size == stored.size
        if not is_copy and not WORKING_FILE.fullmatch(stored.base_name):
            raise _not_empty_error(place)


def _not_empty_error(place: Remote) -> InputError:
    return InputError(f"{place.uri} holds other files, and czsl overwrites nothing. Give another --out or --storage.")


def _free_place(root: Remote, name: str) -> Remote:
    return next(root / numbered for numbered in _numbered(name) if not _is_taken(root / numbered))


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in count(1))


def _open_stored(uri: str) -> Remote:
    try:
        place = with_timeout(lambda: Remote.open(uri))
        if not with_timeout((place / RUN_FILE).exists):
            raise FileNotFoundError(f"it has no {RUN_FILE}")
    except ERRORS as error:
        raise InputError(
            f"there is no run to be had at {uri}: {error}\nCheck the URI and the credentials. To carry on from a "
            f"folder on this machine alone, give that folder and --storage {NO_STORAGE}. If a command was stopped "
            "before its run began, repeat it."
        ) from None
    return place


def _storage_is_current(path: Path, place: Remote) -> bool:
    """Whether the storage has the run as it last was. Neither it nor the folder may hold anything else."""
    text = (place / RUN_FILE).read()
    if text is None:
        return False
    if not (path / RUN_FILE).exists():
        if not (path / ".lock").exists():  # with it, this is a copy that was cut short
            check_free(path)
        return True
    local = RunFolder(path).info()
    try:
        stored = RunInfo.model_validate({"folder": place.uri} | json.loads(text))
    except (ValueError, TypeError):
        raise InputError(
            f"{(place / RUN_FILE).uri} is damaged. Unless another machine has resumed the run, "
            f"copy {path / RUN_FILE} there."
        ) from None
    here, there = local.commands, stored.commands
    shared = min(len(here), len(there))
    if stored.id != local.id or here[:shared] != there[:shared]:
        raise InputError(f"{path} and {place.uri} hold different runs. Give another --out or --storage.")
    return len(there) >= len(here)  # the folder is later if it has been resumed without this storage


@contextmanager
def _locked(path: Path, place: Remote | None) -> Iterator[RunFolder]:
    with ExitStack() as held:
        try:
            with naming_full_disk(path):
                held.enter_context(FileLock(path / ".lock").acquire(blocking=False))
        except Timeout:
            raise InputError(f"another process is working in {path}. Wait for it to end.") from None
        storage = Storage(place) if place and place.uri != str(path) else None
        if storage:
            held.enter_context(storage.leased())
        yield RunFolder(path, storage)


def _claim(path: Path) -> bool:
    try:
        with naming_full_disk(path.parent):
            (path / "trials").mkdir(parents=True)
    except FileExistsError:
        return False
    return True
