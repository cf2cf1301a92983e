"""What a run keeps of its data, so that it can find it again on any machine and say how it has changed."""

import logging
import os
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.cache import cache_folder
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.findings import printable
from czsl_models.data.load import load_dataset, load_pictures
from czsl_models.data.splits.export import DIGEST_COLUMN, write_table
from czsl_models.data.stored import DIGEST_START, StoredSplit, load_as_stored
from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import atomic
from czsl_models.io.uris import is_uri
from czsl_platform.runs.archive import ZIP_ERRORS
from czsl_platform.runs.folder import CONFIG_FILE, RUN_FILE, RunFolder

SPLIT_FILE, PICTURES_FILE = "split.csv", "pictures.json"
ARCHIVES = "data"  # in a storage, beside the runs that share it
CHANGES_SHOWN = 5
READING = 2  # the rules by which a run's data was first read; runs of the first release state none

logger = logging.getLogger(__name__)


def source_of(data: str, folder: RunFolder) -> str:
    """What `data` names, in a form that holds in any working folder. The run's own names what it did at first."""
    if _is_the_runs_own(data, folder):
        first = folder.info().source or data  # not every run of format 1 has it
        if not (os.path.lexists(first) or os.path.lexists(data)):
            return first
        data = first if os.path.lexists(first) else data  # it may have moved, with the working folder
    return data if data == "demo" or data in BENCHMARKS or is_uri(data) else str(Path(data).expanduser().absolute())


def keep_data(dataset: Dataset, source: str, folder: RunFolder) -> None:
    folder.write(PICTURES_FILE, {"pictures": _pictures(dataset), "reading": _record(folder)["reading"]})
    write_table(dataset, folder.path / SPLIT_FILE)
    folder.publish(folder.path / SPLIT_FILE)
    if folder.storage and source != "demo" and not is_uri(source):
        archive = folder.storage.place.parent / ARCHIVES / f"{dataset.fingerprint}.zip"
        if not archive.exists():
            logger.info(f"Copying the pictures to {archive.uri}")
            archive.upload(_make_archive(dataset, folder.scratch))


def find_data(config: DataConfig, folder: RunFolder, with_split: bool = True) -> Dataset:
    """The data from its source, so that changes are noticed. If that is not on this machine, the run's own copy."""
    source = source_of(config.data, folder)
    fetched = source in BENCHMARKS and BENCHMARKS[source].root.is_dir()
    if (
        source == "demo"
        or is_uri(source)
        or fetched
        or os.path.lexists(source)
        or not _is_the_runs_own(config.data, folder)
    ):
        config = config.model_copy(update={"data": source})
        return _load_source(config, folder) if with_split else load_pictures(config)
    known = folder.info().data
    table = _fetch_archive(folder, known.fingerprint) if folder.storage else folder.path / SPLIT_FILE
    try:
        load = load_dataset if with_split else load_pictures
        return replace(load(DataConfig(data=str(table))), name=known.name.removesuffix(" (synthetic)"))
    except InputError:
        raise InputError(f"the run's data is no longer at {source}. Say where it is with --data.") from None


def data_changes(folder: RunFolder, dataset: Dataset) -> list[str]:
    if not folder.has(PICTURES_FILE):
        return []
    before, now = set(folder.read(PICTURES_FILE)["pictures"]), set(_pictures(dataset))
    lines = []
    for word, entries in (("gone", sorted(before - now)), ("new", sorted(now - before))):
        lines += [f"{word}: {entry}" for entry in entries[:CHANGES_SHOWN]]
        if len(entries) > CHANGES_SHOWN:
            lines.append(f"{word}: {len(entries) - CHANGES_SHOWN:,} more")
    return lines


def _load_source(config: DataConfig, folder: RunFolder) -> Dataset:
    """With the names and the split that the run had, unless a flag asks for others."""
    if not (folder.has(RUN_FILE) and folder.has(SPLIT_FILE)):
        return load_dataset(config)
    first, record = folder.read(CONFIG_FILE), _record(folder)
    fields = {name: field for name, field in DataConfig.model_fields.items() if name not in ("data", "pictures_in")}
    if any(getattr(config, name) != first.get(name, field.default) for name, field in fields.items()):
        return load_dataset(config)
    digests = [entry[-DIGEST_START:] for entry in record["pictures"]]
    fingerprint, is_first_release = folder.info().data.fingerprint, record["reading"] == 1
    return load_as_stored(config, StoredSplit(folder.path / SPLIT_FILE, fingerprint, digests, is_first_release))


def _record(folder: RunFolder) -> dict[str, Any]:
    """The content of `pictures.json`. It is written anew at each start, so a run can do without it."""
    table = folder.path / SPLIT_FILE
    is_first_release = table.is_file() and DIGEST_COLUMN.encode() not in table.read_bytes()
    record = {"pictures": [], "reading": 1 if is_first_release else READING}
    with suppress(InputError):
        record |= folder.read(PICTURES_FILE) if folder.has(PICTURES_FILE) else {}
    return record


def _is_the_runs_own(data: str, folder: RunFolder) -> bool:
    return folder.has(RUN_FILE) and data == folder.read(CONFIG_FILE)["data"]


def _pictures(dataset: Dataset) -> list[str]:
    states, objects = dataset.vocabulary.states, dataset.vocabulary.objects
    return [
        printable(f"{path.name}, {states[state]}, {objects[obj]}, {name}, bytes {digest[:DIGEST_START]}")
        for name, split in dataset.splits.items()
        for path, (state, obj), digest in zip(split.paths, split.labels, split.digests, strict=True)
    ]


def _make_archive(dataset: Dataset, scratch: Path) -> Path:
    """The pictures, each in a numbered folder since names may repeat, and their table."""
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
