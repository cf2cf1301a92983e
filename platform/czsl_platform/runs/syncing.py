"""Copying a run between its folder and its storage. A damaged file is repaired from its sound copy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from czsl_models.errors import DamagedFileError
from czsl_models.io.checksums import digest, has_changed
from czsl_models.io.files import write_files
from czsl_models.io.parallel import parallel_map
from czsl_models.io.remote import Remote
from czsl_models.saved.files import MODEL_FILES
from czsl_platform.runs.folder import CONFIG_FILE, RUN_FILE, SPEC_FILE, SPLIT_FILE, TRIAL_FILE, RunFolder
from czsl_platform.runs.repair import fault_of
from czsl_platform.runs.storage import Storage

DOWNLOADS_AT_ONCE = 8

logger = logging.getLogger(__name__)


def pull(place: Remote, folder: Path) -> list[str]:
    """Copy the run to the folder. Returns the files that were damaged in the storage, and sound in the folder."""
    with _downloaded(place, folder) as stored:
        fault = fault_of(stored / RUN_FILE)
        if fault:
            raise DamagedFileError(fault.replace(str(stored), place.uri), "Restore it.")
        kept = _repair(stored, folder, place.uri) if (folder / RUN_FILE).exists() else []
        _record_new_folder(RunFolder(stored), folder)
        for name in _file_names(stored):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stored / name).replace(folder / name)
    return kept


def push(folder: Path, storage: Storage) -> None:
    """Copy the run to its storage. A damaged file that cannot be repaired does not replace the stored one."""
    faulty = [name for name in _file_names(folder) if _fault(folder, name)]
    if faulty and (storage.place / RUN_FILE).exists():
        with _downloaded(storage.place, folder) as stored:
            _repair(folder, stored, str(folder))
    for name in _file_names(folder):
        is_still_damaged = name in faulty and _fault(folder, name)
        if not (is_still_damaged and (storage.place / name).exists()):
            storage.upload(folder / name, name)


@contextmanager
def _downloaded(place: Remote, folder: Path) -> Iterator[Path]:
    names = [name for name in place.files() if not _is_hidden(name)]
    with TemporaryDirectory(".partial", ".", folder) as temporary:

        def fetch(name: str) -> None:
            (place / name).download(Path(temporary, name))

        list(parallel_map(fetch, names, "Fetching the run", DOWNLOADS_AT_ONCE))
        yield Path(temporary)


def _record_new_folder(stored: RunFolder, folder: Path) -> None:
    """Record the run's new place. Otherwise it would be taken for a copy of the folder that it was stored from."""
    if not has_changed(stored.read_as_stored(RUN_FILE)):
        stored.write(RUN_FILE, stored.read(RUN_FILE) | {"folder": str(folder)})


def _repair(later: Path, other: Path, shown: str) -> list[str]:
    """Put in `later` the sound copies that `other` has of its damaged files, and return their names.

    Both are folders of one run, and `later` is the more recent. Warnings call it `shown`.
    """
    same_commands = RunFolder(later).info().commands == RunFolder(other).info().commands
    repaired: list[str] = []
    for name in _file_names(other):
        is_model = Path(name).name in MODEL_FILES
        files = [Path(name).with_name(file).as_posix() for file in MODEL_FILES] if is_model else [name]
        is_absent = not any((later / file).exists() for file in files)
        if is_absent and not (same_commands and _is_never_removed(name)):  # it may have been removed on purpose
            continue
        fault = _fault(later, name)
        if not fault:
            continue
        # An older record or checkpoint does no harm, since training goes on from it. An older model would be wrong.
        may_replace = not is_model or same_commands or any(_are_equal(later / file, other / file) for file in files)
        if may_replace and not _fault(other, name, later):
            logger.warning(f"{fault.replace(str(later), shown)} The run's other copy of it is sound, and replaces it.")
            write_files(later, {file: (other / file).read_bytes() for file in files})
            repaired += files
    return repaired


def _fault(folder: Path, name: str, listing: Path | None = None) -> str | None:
    """A file with no checksum of its own is checked by the digest in the `run.json` of `listing`, or of `folder`."""
    path = folder / name
    if path.suffix in (".json", ".safetensors"):
        return fault_of(path)
    if not path.exists():
        return f"{path} is missing."
    expected = RunFolder(listing or folder).info().digests.get(name)
    return f"{path} is damaged." if expected and digest(path.read_bytes()) != expected else None


def _is_never_removed(name: str) -> bool:
    """Checkpoints and the like are absent from the later copy because they are no longer needed."""
    return Path(name).name in (*MODEL_FILES, TRIAL_FILE, SPEC_FILE, CONFIG_FILE, SPLIT_FILE)


def _are_equal(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and one.read_bytes() == other.read_bytes()


def _file_names(folder: Path) -> list[str]:
    """`run.json` goes last, since with it a place counts as having the run."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted((name for name in names if not _is_hidden(name)), key=lambda name: (name == RUN_FILE, name))


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))
