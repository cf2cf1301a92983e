"""What a run keeps of its data, so that it can find it again on any machine and say how it has changed."""

import logging
import os
import zipfile
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from czsl_models import upgrade
from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.cache import cache_folder
from czsl_models.data.config import AttributesConfig, DataConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.findings import printable
from czsl_models.data.load import load_dataset, load_pictures
from czsl_models.data.splits.export import state_roles, write_table
from czsl_models.data.stored import DIGEST_START, StoredSplit, load_as_stored
from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import atomic
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.uris import is_uri
from czsl_platform.runs.folder import PICTURES_FILE, RUN_FILE, SPLIT_FILE, RunFolder

ARCHIVES = "data"  # a folder in a storage, beside the runs that share it
ZIP_ERRORS = (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, RuntimeError, OverflowError)
CHANGES_SHOWN = 5

logger = logging.getLogger(__name__)


def source_of(data: str, folder: RunFolder) -> str:
    """`data` as an absolute path. If the run began with this very `data`, it is the place that that named then."""
    if _is_the_runs_own(data, folder):
        first = folder.info().source or data
        if not (os.path.lexists(first) or os.path.lexists(data)):
            return first
        data = first if os.path.lexists(first) else data  # it may have moved, with the working folder
    return data if data == "demo" or data in BENCHMARKS or is_uri(data) else str(Path(data).expanduser().absolute())


def keep_data(dataset: Dataset, source: str, folder: RunFolder) -> None:
    folder.write(
        PICTURES_FILE,
        {"pictures": _pictures(dataset), "reading": _record(folder)["reading"], "headers": dataset.headers},
    )
    write_table(dataset, folder.path / SPLIT_FILE)
    folder.publish(folder.path / SPLIT_FILE)
    if folder.storage and source != "demo" and not is_uri(source):
        archive = folder.storage.place.parent / ARCHIVES / f"{dataset.fingerprint}.zip"
        drop_if_damaged(archive)
        if not archive.exists():
            logger.info(f"Copying the pictures to {archive.uri}")
            archive.upload(_make_archive(dataset, folder.scratch))


def drop_if_damaged(archive: Remote) -> None:
    """Delete a damaged archive of pictures. The caller must have the pictures, to make it anew."""
    if archive.exists() and not _is_sound(archive):
        logger.warning(f"{archive.uri} is damaged. It is made again.")
        archive.delete()


def find_data(config: DataConfig, folder: RunFolder, with_split: bool = True) -> Dataset:
    """Load the data from its source, so that changes are noticed. If that is not here, load the run's own copy."""
    source = source_of(config.data, folder)
    fetched = source in BENCHMARKS and BENCHMARKS[source].root.is_dir()
    is_at_hand = source == "demo" or is_uri(source) or fetched or os.path.lexists(source)
    if is_at_hand or not _is_the_runs_own(config.data, folder):
        config = config.model_copy(update={"data": source})
        return _load_source(config, folder, with_split)
    known = folder.info().data
    table = _fetch_archive(folder, known.fingerprint) if folder.storage else folder.path / SPLIT_FILE
    try:
        # The table has the groups of near copies that the run began with.
        own = DataConfig(data=str(table))
        if config.takes_partial_labels:
            own = AttributesConfig(data=own.data, other_state_columns=tuple(state_roles(len(config.state_columns))[1:]))
        reading = upgrade.Reading(ignored_near_copies=True, ignored_crops=_reading(folder).ignored_crops)
        dataset = load_dataset(own, reading) if with_split else load_pictures(own, reading)
        headers = tuple(_record(folder).get("headers", dataset.headers))
        return replace(dataset, name=known.name.removesuffix(" (synthetic)"), headers=headers)
    except InputError:
        raise InputError(f"the run's data is no longer at {source}. Say where it is with --data.") from None


def data_changes(folder: RunFolder, dataset: Dataset) -> list[str]:
    """The pictures that are gone or new. Any change gives another seeded split, so moves are only counted."""
    if not folder.has(PICTURES_FILE):
        return []
    before, now = Counter(folder.read(PICTURES_FILE)["pictures"]), Counter(_pictures(dataset))
    gone, new = _by_picture(before - now), _by_picture(now - before)
    lines = []
    for word, these, those in (("gone", gone, new), ("new", new, gone)):
        entries = [entry for picture in sorted(these) for entry in these[picture][len(those.get(picture, ())) :]]
        lines += [f"{word}: {entry}" for entry in entries[:CHANGES_SHOWN]]
        if len(entries) > CHANGES_SHOWN:
            lines.append(f"{word}: {len(entries) - CHANGES_SHOWN:,} more")
    if moved := sum(min(len(gone[picture]), len(new[picture])) for picture in gone.keys() & new.keys()):
        lines.append(f"unchanged, but now in another split: {moved:,}")
    return lines


def _by_picture(entries: Counter[str]) -> dict[tuple[str, str], list[str]]:
    """Group entries of `_pictures` by all but their split."""
    grouped = defaultdict(list)
    for entry in sorted(entries.elements()):
        name_and_labels, _, digest = entry.rsplit(", ", 2)
        grouped[name_and_labels, digest].append(entry)
    return grouped


def _load_source(config: DataConfig, folder: RunFolder, with_split: bool) -> Dataset:
    """Load the data with the names, groups and split that the run had, unless a flag asks for others."""
    if not (folder.has(RUN_FILE) and folder.has(SPLIT_FILE) and _has_the_runs_flags(config, folder)):
        return load_dataset(config, _reading(folder)) if with_split else load_pictures(config, _reading(folder))
    digests = [entry[-DIGEST_START:] for entry in _record(folder)["pictures"]]
    stored = StoredSplit(folder.path / SPLIT_FILE, folder.info().data.fingerprint, digests, _reading(folder))
    return load_as_stored(config, stored, with_split)


def _has_the_runs_flags(config: DataConfig, folder: RunFolder) -> bool:
    first = folder.spec().config
    fields = {name: field for name, field in DataConfig.model_fields.items() if name not in ("data", "pictures_in")}
    return all(getattr(config, name) == first.get(name, field.default) for name, field in fields.items())


def _reading(folder: RunFolder) -> upgrade.Reading:
    return upgrade.READINGS[_record(folder)["reading"]]


def _record(folder: RunFolder) -> dict[str, Any]:
    """The content of `pictures.json`. It is written anew at each start, so a run can do without it."""
    table = folder.path / SPLIT_FILE
    with suppress(InputError):
        return folder.read(PICTURES_FILE)
    return {"pictures": [], "reading": upgrade.reading_of(table.read_bytes()) if table.is_file() else upgrade.READING}


def _is_the_runs_own(data: str, folder: RunFolder) -> bool:
    return folder.has(RUN_FILE) and data == folder.spec().config["data"]


def _pictures(dataset: Dataset) -> list[str]:
    return [
        printable(
            f"{path.name}, {', '.join(map('; '.join, dataset.named(tags)))}, {name}, bytes {digest[:DIGEST_START]}"
        )
        for name, split in dataset.splits.items()
        for path, tags, digest in zip(split.paths, split.all_tags(), split.digests, strict=True)
    ]


def _make_archive(dataset: Dataset, scratch: Path) -> Path:
    """A zip file of the pictures and their table. Each has a numbered folder, since their names may repeat."""
    splits = {}
    with zipfile.ZipFile(scratch / "data.zip", "w", strict_timestamps=False) as archive:
        for name, split in dataset.splits.items():
            places = [Path(name, str(number), printable(path.name)) for number, path in enumerate(split.paths)]
            for path, place in zip(split.paths, places, strict=True):
                archive.write(path, place)
            splits[name] = replace(split, paths=tuple(scratch / place for place in places))
        write_table(replace(dataset, splits=splits), scratch / SPLIT_FILE)
        archive.write(scratch / SPLIT_FILE, SPLIT_FILE)
    return scratch / "data.zip"


def _is_sound(archive: Remote) -> bool:
    """Of an archive on another host, only the list of files is read, since it may have many gigabytes."""
    with archive.system.open_input_file(str(archive.path)) as file:
        try:
            with zipfile.ZipFile(file) as pictures:
                return not (archive.is_local and pictures.testzip())
        except ZIP_ERRORS:
            return False
        except ERRORS:  # a read beyond the file's end; but on another host, it may be the network
            return not archive.is_local


def _fetch_archive(folder: RunFolder, fingerprint: str) -> Path:
    assert folder.storage
    archive = folder.storage.place.parent / ARCHIVES / f"{fingerprint}.zip"
    with cache_folder("stored") as cache:
        copy = cache / Path(fingerprint).name
        if not copy.exists():
            if not archive.exists():
                raise InputError(f"{archive.uri} is missing, and so is the run's data. Say where it is with --data.")
            logger.info(f"Fetching the pictures from {archive.uri}")
            with TemporaryDirectory(dir=cache, prefix=".", suffix=".partial") as spare, atomic(copy) as unpacked:
                archive.download(Path(spare, "data.zip"))
                try:
                    with zipfile.ZipFile(Path(spare, "data.zip")) as pictures:
                        pictures.extractall(unpacked)
                except (*ZIP_ERRORS, OSError) as error:
                    damaged = InputError(f"{archive.uri} is damaged ({error}). Give the data with --data.")
                    raise as_full_disk(error, cache) or damaged from None
    return copy / SPLIT_FILE
