"""Opening a run's folder and its storage, locked against all other processes."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from czsl_models.errors import InputError
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.timeouts import with_timeout
from czsl_models.io.uris import is_uri
from czsl_platform.runs.folder import CONFIG_FILE, RUN_FILE, RunFolder
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.places import RUNS, check_free, persistent_path, taken_error
from czsl_platform.runs.storage import LEASE, Storage, open_storage

NO_STORAGE = "none"


def open_root(storage: str | None) -> Remote | None:
    """What `--storage` names: the place for the folders of runs."""
    if storage in (None, NO_STORAGE):
        return None
    return open_storage(storage if is_uri(storage) else str(persistent_path(Path(storage))))


@contextmanager
def new_run(out: Path | None, label: str, root: Remote | None) -> Iterator[RunFolder]:
    """Of two processes that want the same folder, one gets it."""

    def is_stored(path: Path) -> bool:
        return root is not None and any((root / path.name / name).exists() for name in (RUN_FILE, LEASE))

    if out:
        check_free(out)
        path = persistent_path(out)
        if root and is_stored(path):
            raise InputError(f"{(root / path.name).uri} holds another run. Give another --out, or `czsl resume` it.")
        if not _claim(path):
            raise taken_error(path)
    else:
        name = "-".join(re.findall(r"\w+", label))[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
        paths = (persistent_path(RUNS) / (f"{name}-{number}" if number > 1 else name) for number in count(1))
        path = next(path for path in paths if not is_stored(path) and _claim(path))
    with _locked(path, root / path.name if root else None) as folder:
        yield folder


@contextmanager
def earlier_run(run: str, storage: str | None = None, out: Path | None = None) -> Iterator[RunFolder]:
    """`run` is a folder here or in a storage. Where there are both, the later one is copied to the other.

    `storage` replaces the run's own, and `out` says where on this machine the copy of a stored run goes.
    """
    given = Path(run) if Path(run).exists() else persistent_path(Path(run))
    here = None if is_uri(run) else RunFolder(given.resolve())
    if here and not (here.has(RUN_FILE) and here.has(CONFIG_FILE)):
        raise InputError(f"{run} is not a run's folder: it lacks {RUN_FILE} or {CONFIG_FILE}")
    stored_at = here.info().storage if here else run
    if here and (stored_at != str(here.path) or storage):
        path = here.path
        if out and persistent_path(out) != path:
            raise InputError(f"the run is in {path}, and --out cannot move it")
        root = open_root(storage)
        place = root / path.name if root else _open_stored(stored_at) if stored_at and not storage else None
    else:
        if storage:
            raise InputError(f"{run} is in a storage already. Leave out --storage.")
        place = _open_stored(str(stored_at))
        path = persistent_path(out or RUNS / place.path.name)
    in_storage = place is not None and _storage_is_current(path, place)
    (path / "trials").mkdir(parents=True, exist_ok=True)
    with _locked(path, place) as folder:
        if folder.storage:
            (folder.storage.pull if in_storage else folder.storage.push)(path)
        yield folder


def copy_of_stored_run(uri: str) -> RunFolder:
    """To read a run, which may still be going on. Nothing is written to the storage."""
    place = _open_stored(uri)
    path = persistent_path(RUNS / place.path.name)
    if _storage_is_current(path, place):
        with suppress(Timeout), FileLock(path / ".lock").acquire(blocking=False):  # or it is being written right here
            Storage(place).pull(path)
    return RunFolder(path)


def _open_stored(uri: str) -> Remote:
    try:
        place = with_timeout(lambda: Remote.open(uri))
        if not with_timeout((place / RUN_FILE).exists):
            raise FileNotFoundError(f"it has no {RUN_FILE}")
    except ERRORS as error:
        raise InputError(
            f"there is no run to be had at {uri}: {error}\nCheck the URI and the credentials. To carry on from a "
            f"folder on this machine alone, give that folder and --storage {NO_STORAGE}."
        ) from None
    return place


def _storage_is_current(path: Path, place: Remote) -> bool:
    """Whether the storage has the run as it last was. Neither it nor the folder may hold anything else."""
    if (text := (place / RUN_FILE).read()) is None:
        return False
    if not (path / RUN_FILE).exists():
        if not (path / ".lock").exists():  # with it, this is a copy that was cut short
            check_free(path)
        return True
    local = RunFolder(path).info()
    try:
        stored = RunInfo.model_validate_json(text)
    except ValueError as error:
        raise InputError(f"{(place / RUN_FILE).uri} is damaged ({error!r}). Restore it.") from None
    here, there = local.commands, stored.commands
    shared = min(len(here), len(there))
    if stored.id != local.id or here[:shared] != there[:shared]:
        raise InputError(f"{path} and {place.uri} hold different runs. Give another --out or --storage.")
    return len(there) >= len(here)  # the folder is later if it has been resumed without this storage


@contextmanager
def _locked(path: Path, place: Remote | None) -> Iterator[RunFolder]:
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path / ".lock").acquire(blocking=False))
        except Timeout:
            raise InputError(f"another process is working in {path}. Wait for it to end.") from None
        storage = Storage(place) if place and place.uri != str(path) else None
        if storage:
            held.enter_context(storage.leased())
        yield RunFolder(path, storage)


def _claim(path: Path) -> bool:
    try:
        (path / "trials").mkdir(parents=True)
    except FileExistsError:
        return False
    return True
