"""What a run keeps of its data, so that it can find it again on any machine and say how it has changed."""

import logging
import os
import zipfile
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.cache import cache_folder
from czsl_models.data.config import DataConfig, NamedTableConfig
from czsl_models.data.dataset import USUAL_HEADERS, Dataset, Pictures
from czsl_models.data.earlier_run import DIGEST_START, as_stored, read_stored, read_with_files, with_files_of
from czsl_models.data.findings import printable
from czsl_models.data.label_table import LabelTable
from czsl_models.data.listing import Listing
from czsl_models.data.load import load_dataset, load_pictures, load_table
from czsl_models.data.pairs import assemble
from czsl_models.data.tables.writing import write_labels, write_table
from czsl_models.data.unlabelled import load_labelled
from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import atomic
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.uris import is_uri
from czsl_platform.runs.folder import PICTURES_FILE, RUN_FILE, SPLIT_FILE, RunFolder

ARCHIVES = "data"  # a folder in a storage, beside the runs that share it
ZIP_ERRORS = (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, RuntimeError, OverflowError)
CHANGES_SHOWN = 5

AnyPictures = TypeVar("AnyPictures", bound=Pictures)

logger = logging.getLogger(__name__)


def source_of(data: str, folder: RunFolder) -> str:
    """`data` as an absolute path. If the run began with this very `data`, it is the place that that named then."""
    if _is_the_first_source(data, folder):
        first = folder.info().source or data
        if not (os.path.lexists(first) or os.path.lexists(data)):
            return first
        data = first if os.path.lexists(first) else data  # it may have moved, with the working folder
    return data if data == "demo" or data in BENCHMARKS or is_uri(data) else str(Path(data).expanduser().absolute())


def keep_data(data: Dataset | LabelTable, source: str, folder: RunFolder) -> None:
    """Write a run's `split.csv` and `pictures.json`, and copy its pictures to its storage if it has one.

    Args:
        data: An experiment's data set, or a fit's table.
        source: Where the data was read. The demo and a URI can be read on any machine, so they are not copied.
        folder: The run.
    """
    headers = [column.header for column in data.columns] if isinstance(data, LabelTable) else USUAL_HEADERS
    folder.write(PICTURES_FILE, {"pictures": _entries(data), "headers": headers})
    _write(data, folder.path / SPLIT_FILE)
    folder.publish(folder.path / SPLIT_FILE)
    if folder.storage and source != "demo" and not is_uri(source):
        archive = folder.storage.place.parent / ARCHIVES / f"{data.fingerprint}.zip"
        drop_if_damaged(archive)
        if not archive.exists():
            logger.info(f"Copying the pictures to {archive.uri}")
            archive.upload(_make_archive(data, folder.scratch))


def drop_if_damaged(archive: Remote) -> None:
    """Delete a damaged archive of pictures. The caller must have the pictures, to make it anew."""
    if archive.exists() and not _is_sound(archive):
        logger.warning(f"{archive.uri} is damaged. It is made again.")
        archive.delete()


def find_data(config: DataConfig, folder: RunFolder, with_split: bool = True) -> Dataset:
    """An experiment's data as it was stored, if the source still has its pictures and labels; else as it is now.

    Args:
        config: Its `data` is read, so that changes are noticed. If that is not here, the run's own copy is.
        folder: The run.
        with_split: False for a run that sets the source's split aside, and makes folds.
    """
    source = config.model_copy(update={"data": source_of(config.data, folder)})
    if _needs_stored_copy(config.data, folder):
        return assemble(_stored_copy(source.data, folder))
    stored = _stored_rows(folder) if folder.has(RUN_FILE) and _has_the_runs_flags(config, folder) else None
    try:
        restored = stored and with_files_of(source.table_config(), stored, is_split=with_split, is_of_pairs=True)
        dataset = assemble(restored) if restored else None
        if dataset and dataset.fingerprint == folder.info().data.fingerprint:
            return dataset
        return load_dataset(source) if with_split else load_pictures(source)
    except InputError as error:
        return assemble(_stored_rows_or_raise(config.data, folder, stored, error))


def find_table(config: NamedTableConfig, folder: RunFolder) -> LabelTable:
    """A fit's table as it was stored, in the same order, with its pictures wherever they lie now.

    Args:
        config: Its `data` is read, so that changes are noticed. If that is not here, the run's own copy is.
        folder: The fit. If it has not stored its table yet, the source is read as for a new fit.

    Raises:
        InputError: If the pictures, labels or groups differ from the stored ones. It lists the changes.
    """
    source = config.model_copy(update={"data": source_of(config.data, folder)})
    stored = _stored_rows(folder)
    if _needs_stored_copy(config.data, folder):
        copy = _stored_copy(source.data, folder)
        restored = as_stored(copy.rows, stored) if stored else copy
        table = (restored or copy).table()
    elif source.names:
        try:
            table = load_labelled(source)
        except InputError as error:
            return _stored_rows_or_raise(config.data, folder, stored, error).table()
        restored = stored if stored and stored.table().fingerprint == table.fingerprint else None
    else:
        answered = source.model_copy(update={"empty": source.empty or "unknown"})  # no question is put again
        try:
            restored = stored and with_files_of(answered, stored, is_split=False, is_of_pairs=False)
            table = restored.table() if restored else load_table(answered if stored else source)
        except InputError as error:
            return _stored_rows_or_raise(config.data, folder, stored, error).table()
    if restored:
        return table
    entries = _entries(stored.table()) if stored else _pictures_record(folder).get("pictures")
    changes = _changes(entries, _entries(table)) if entries else []
    if changes or stored:
        start = f"the data has changed since {folder.path} began. Start a new fit, or undo these:"
        raise InputError(
            "\n  ".join([start, *(changes or ["it has other names, groups or czsl_drawn marks"]), _advice(folder)])
        )
    return table


def data_changes(folder: RunFolder, dataset: Dataset) -> list[str]:
    """Lines that say how an experiment's pictures differ from those that it stored."""
    changes = _changes(folder.read(PICTURES_FILE)["pictures"], _entries(dataset)) if folder.has(PICTURES_FILE) else []
    return [*changes, _advice(folder)]


def _changes(stored: list[str], entries: list[str]) -> list[str]:
    """The pictures that are gone or new. Any change gives another seeded split, so moves are only counted."""
    before, now = Counter(stored), Counter(entries)
    gone, new = _by_picture(before - now), _by_picture(now - before)
    lines = []
    for word, these, those in (("gone", gone, new), ("new", new, gone)):
        unmatched = []  # an entry that is both gone and new has only moved to another split
        for picture in sorted(these):
            unmatched += these[picture][len(those.get(picture, ())) :]
        lines += [f"{word}: {entry}" for entry in unmatched[:CHANGES_SHOWN]]
        if len(unmatched) > CHANGES_SHOWN:
            lines.append(f"{word}: {len(unmatched) - CHANGES_SHOWN:,} more")
    moved = sum(min(len(gone[picture]), len(new[picture])) for picture in gone.keys() & new.keys())
    if moved:
        lines.append(f"unchanged, but now in another split: {moved:,}")
    return lines


def _by_picture(entries: Counter[str]) -> dict[tuple[str, str], list[str]]:
    """Group `_entries` by all but their split."""
    grouped = defaultdict(list)
    for entry in sorted(entries.elements()):
        name_and_labels, _, digest = entry.rsplit(", ", 2)
        grouped[name_and_labels, digest].append(entry)
    return grouped


def _advice(folder: RunFolder) -> str:
    return f"To go on with the pictures and labels that the run had, give --data {folder.path / SPLIT_FILE}"


def _stored_rows_or_raise(data: str, folder: RunFolder, stored: Listing | None, error: InputError) -> Listing:
    """The run's own rows, if its source cannot be read but every picture is as it was. Otherwise raise the `error`."""
    if stored and _is_the_first_source(data, folder):
        with suppress(InputError, OSError):
            with_files = read_with_files(folder.path / SPLIT_FILE, _headers(folder))
            restored = as_stored(with_files.rows, stored)
            if restored:
                logger.warning(f"the run goes on with the labels in its {SPLIT_FILE}, since {error}")
                return restored
    raise error


def _needs_stored_copy(data: str, folder: RunFolder) -> bool:
    """Whether `data` is the run's source and is not at hand, or is the run's own table."""
    source = source_of(data, folder)
    if folder.has(RUN_FILE) and Path(source).resolve() == (folder.path / SPLIT_FILE).resolve():
        return True
    fetched = source in BENCHMARKS and BENCHMARKS[source].root.is_dir()
    is_at_hand = source == "demo" or is_uri(source) or fetched or os.path.lexists(source)
    return not is_at_hand and _is_the_first_source(data, folder)


def _stored_copy(source: str, folder: RunFolder) -> Listing:
    """The run's rows, with the files in its storage's archive, or else where its table says."""
    known = folder.info().data
    table = folder.path / SPLIT_FILE
    if folder.storage and not os.path.lexists(source):
        table = _fetch_archive(folder, known.fingerprint)
    try:
        listing = read_with_files(table, _headers(folder))
    except (InputError, OSError):
        raise InputError(f"the run's data is no longer at {source}. Say where it is with --data.") from None
    return replace(listing, name=known.name.removesuffix(" (synthetic)"))


def _stored_rows(folder: RunFolder) -> Listing | None:
    """The rows of the run's table, or None if that is missing or damaged."""
    digests = [entry[-DIGEST_START:] for entry in _pictures_record(folder).get("pictures", ())]
    with suppress(InputError, OSError):
        listing = read_stored(folder.path / SPLIT_FILE, _headers(folder), digests)
        return replace(listing, name=folder.info().data.name.removesuffix(" (synthetic)"))
    return None


def _has_the_runs_flags(config: DataConfig, folder: RunFolder) -> bool:
    first = folder.spec().config
    fields = {name: field for name, field in DataConfig.model_fields.items() if name not in ("data", "pictures_in")}
    return all(getattr(config, name) == first.get(name, field.default) for name, field in fields.items())


def _headers(folder: RunFolder) -> list[str]:
    return list(_pictures_record(folder).get("headers", USUAL_HEADERS))


def _pictures_record(folder: RunFolder) -> dict[str, Any]:
    """The content of `pictures.json`. It is written anew at each start, so a run can do without it."""
    with suppress(InputError):
        return folder.read(PICTURES_FILE)
    return {}


def _is_the_first_source(data: str, folder: RunFolder) -> bool:
    """Whether `data` is what the run was begun with."""
    return folder.has(RUN_FILE) and data == folder.spec().config["data"]


def _entries(data: Dataset | LabelTable) -> list[str]:
    """A line for each picture, with its name, its labels, its split and the start of its digest."""
    if isinstance(data, LabelTable):
        labels = ([column.text(column.values[row]) for column in data.columns] for row in range(len(data)))
        parts = {"train": (data.pictures, list(labels))}
    else:
        states, objects = data.vocabulary.states, data.vocabulary.objects
        parts = {
            name: (split, [[states[state], objects[obj]] for state, obj in split.labels])
            for name, split in data.splits.items()
        }
    return [
        printable(f"{path.name}, {', '.join(names)}, {split}, bytes {digest[:DIGEST_START]}")
        for split, (pictures, labels) in parts.items()
        for path, names, digest in zip(pictures.paths, labels, pictures.digests, strict=True)
    ]


def _write(data: Dataset | LabelTable, path: Path) -> None:
    if isinstance(data, LabelTable):
        write_labels(data, path)
    else:
        write_table(data, path)


def _make_archive(data: Dataset | LabelTable, scratch: Path) -> Path:
    """A zip file of the pictures and their table. Each has a numbered folder, since their names may repeat."""
    with zipfile.ZipFile(scratch / "data.zip", "w", strict_timestamps=False) as archive:

        def archived(pictures: AnyPictures, split: str) -> AnyPictures:
            places = [Path(split, str(number), printable(path.name)) for number, path in enumerate(pictures.paths)]
            for path, place in zip(pictures.paths, places, strict=True):
                archive.write(path, place)
            return replace(pictures, paths=tuple(scratch / place for place in places))

        if isinstance(data, LabelTable):
            data = replace(data, pictures=archived(data.pictures, "train"))
        else:
            data = replace(data, splits={name: archived(split, name) for name, split in data.splits.items()})
        _write(data, scratch / SPLIT_FILE)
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
