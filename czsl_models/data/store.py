"""Computed arrays on disk, with a row for each picture or prompt. All runs on a machine read the same rows.

A table is a folder of shards. A shard is an Arrow file of some keys and their rows, which is written once and whole,
so there is no index to damage, and no process waits for another. A process maps its first shards into memory. The
system limits the number of maps, so any further shard is opened only while its rows are read.
"""

import json
import logging
import math
import os
import random
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakSet

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from czsl_models.data.cache import (
    SHARD_FILE,
    STORE,
    computed_files,
    is_writable,
    lease,
    limit,
    named_like,
    release,
    trim,
)
from czsl_models.errors import RunError
from czsl_models.io.budget import within_budget
from czsl_models.io.checksums import digest
from czsl_models.io.disk import FullDiskError
from czsl_models.io.files import atomic, cache_root, write_json
from czsl_models.io.progress import progress

FORMAT = 3  # part of every table's name: raise it when a shard's layout, or the decoding of pictures, changes
SHARD_ROWS = 128
MOST_MAPS = 16_384  # in one process; a quarter of what Linux allows by default
ABOUT = "about.json"  # in a table's folder: its backbone and kind, for `czsl cache`
TRIM_SHARE = 0.01  # of the cache's limit is written before the cache is trimmed again
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException)

logger = logging.getLogger(__name__)


RowPlace = tuple["_StoredShard", int]  # of a row: its shard, and its position there


@dataclass(frozen=True)
class Rows:
    """Stored rows, which are read only when NumPy asks for them."""

    places: np.ndarray  # of objects, each a `RowPlace`: [rows], or [rows, tables] if they are joined

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return np.asarray(self[[index]])[0]
        return type(self)(self.places[index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if not len(self):
            return np.empty(0, dtype)
        columns = self.places.reshape(len(self), -1).T  # [tables, rows]
        layouts = [shard.layout for shard, _ in columns[:, 0]]
        ends = np.cumsum([math.prod(layout.shape) for layout in layouts])
        joined = np.empty((len(self), ends[-1]), dtype or layouts[0].dtype)
        for places, part in zip(columns, np.split(joined, ends[:-1], axis=1), strict=True):
            _read_into(part, places)
        return joined.reshape(len(self), -1, *layouts[0].shape[1:])

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        """The rows of several tables, end to end, each in the width of the first."""
        return tables[0] if len(tables) == 1 else cls(np.stack([rows.places for rows in tables], axis=1))


def _read_into(rows: np.ndarray, places: Iterable[RowPlace]) -> None:
    """Fill [rows, values]. Neighbours from one shard are read together."""
    targets = iter(rows)
    for shard, neighbours in groupby(places, key=itemgetter(0)):
        for row in shard.read(position for _, position in neighbours):
            next(targets)[:] = row


@dataclass(frozen=True)
class StoreTable:
    """The rows of one kind of output, such as a backbone's features, by their keys."""

    name: str  # of its folder
    backbone: str = field(compare=False)  # this and the kind are only shown
    kind: str = field(compare=False)

    @classmethod
    def of(cls, backbone: str, kind: str, identity: object) -> Self:
        """The table for one kind of output.

        Args:
            backbone: The name to show. It does not identify the table, since the same weights may have other names.
            kind: What the rows are, such as "features".
            identity: All that decides a row's values beside its key, as JSON can hold it.
        """
        return cls(digest(json.dumps([FORMAT, kind, identity]).encode())[:32], backbone, kind)

    @property
    def folder(self) -> Path:
        """Where new shards go."""
        if is_writable(self._folder_in_cache):
            return self._folder_in_cache
        return Path(_temporary_cache(cache_root()).name, self.name)

    @property
    def _folder_in_cache(self) -> Path:
        return cache_root() / STORE / self.name

    def find(self, keys: Iterable[str]) -> dict[str, RowPlace]:
        """Where the rows of these keys are. A key that the table lacks is left out."""
        keys = list(keys)
        places = _index(self._folder_in_cache).find(keys)
        if len(places) < len(keys) and not is_writable(self._folder_in_cache):
            places |= _index(self.folder).find(keys)
        return places

    def stored(self, keys: Iterable[str]) -> tuple[list[str], np.ndarray]:
        """Those of the keys that it has, and their rows."""
        places = self.find(keys)
        return list(places), np.asarray(Rows(np.fromiter(places.values(), object)))

    def recall(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each of these keys that `remember` has kept, with its row."""
        keys = list(keys)
        places = _index(self._folder_in_cache).find(keys) if keys else {}  # no keys, so no lease in the cache
        for shard_keys in _in_shards(list(places)):
            rows = Rows(np.fromiter((places[key] for key in shard_keys), object))
            yield from zip(shard_keys, np.asarray(rows), strict=True)

    def remember(self, rows: Iterable[tuple[str, np.ndarray]]) -> None:
        """Keep these keys' rows, which only save time. It stops at the cache's limit, or when a write fails."""
        if not is_writable(self._folder_in_cache):
            return
        remaining = iter(rows)
        total_bytes = 0
        with suppress(OSError):
            while row_of_key := dict(islice(remaining, SHARD_ROWS)):
                shard_rows = np.stack(list(row_of_key.values()))
                total_bytes += shard_rows.nbytes
                if total_bytes > limit():
                    return
                self.write(list(row_of_key), shard_rows)

    def read(self, keys: Sequence[str], fill: Callable[[], None]) -> Rows:
        """The rows of these keys. `fill` is called if it lacks any."""
        count = len(set(keys))
        places = self.find(keys)
        if len(places) < count:
            fill()
            places = self.find(keys)
            if len(places) < count:
                raise RunError(f"{self.folder} has lost rows that were just written. Set CZSL_CACHE to another folder.")
        return Rows(np.fromiter(map(places.__getitem__, keys), object, len(keys)))

    def computed(self, keys: Sequence[str], compute: Callable[[Sequence[str]], np.ndarray], description: str) -> Rows:
        """The rows of these keys. `compute` is given a shard's worth of those that it lacks at a time."""

        def fill() -> None:
            shards = lacking({self: keys})
            keep(((shard, [compute(shard.keys)]) for shard in still_lacking(shards)), shards, description)

        return self.read(keys, fill)

    def shard_file(self, keys: Sequence[str]) -> Path:
        return self.folder / f"{digest(json.dumps(keys).encode())[:32]}.arrow"

    def write(self, keys: Sequence[str], rows: np.ndarray) -> None:
        """Write one shard."""
        rows = np.ascontiguousarray(rows)
        file = self.shard_file(keys)
        columns = {"key": keys, "row": pa.FixedShapeTensorArray.from_numpy_ndarray(rows)}
        batch = pa.record_batch(columns, metadata={"crc32": _checksum(keys, rows)})
        _make_room(rows.nbytes)
        try:
            with atomic(file) as partial, partial.open("wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write_batch(batch)
            if not file.with_name(ABOUT).exists():
                write_json(file.with_name(ABOUT), {"backbone": self.backbone, "kind": self.kind})
        except FullDiskError:
            advice = "Free some space, lower CZSL_CACHE_GB, or set CZSL_CACHE to another folder."
            raise FullDiskError.at(f"the cache {file.parent.parent}", advice) from None
        lease([file])


@dataclass(frozen=True)
class Shard:
    """Keys whose rows are still to be computed for some tables."""

    keys: tuple[str, ...]
    tables: tuple[StoreTable, ...]

    @property
    def is_stored(self) -> bool:
        keys = self.keys
        return all(table.shard_file(keys).exists() and len(table.find(keys)) == len(keys) for table in self.tables)


AnyShard = TypeVar("AnyShard", bound=Shard)


def lacking(wanted: Mapping[StoreTable, Iterable[str]]) -> list[Shard]:
    """What the tables lack of their keys. A key is in one shard only, which names every table that lacks it."""
    tables_without = defaultdict(list)  # by key
    for table, keys in wanted.items():
        distinct = dict.fromkeys(keys)
        stored = table.find(distinct)
        for key in distinct:
            if key not in stored:
                tables_without[key].append(table)
    keys_lacked_by = defaultdict(list)  # by the tables that lack them
    for key, tables in tables_without.items():
        keys_lacked_by[tuple(tables)].append(key)
    return [Shard(shard_keys, tables) for tables, keys in keys_lacked_by.items() for shard_keys in _in_shards(keys)]


def _in_shards(keys: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(keys[start : start + SHARD_ROWS]) for start in range(0, len(keys), SHARD_ROWS)]


def still_lacking(shards: Sequence[AnyShard]) -> Iterator[AnyShard]:
    """Yield the shards that no other process has stored meanwhile.

    Each process begins at a random one, so that processes with the same shards divide the work.
    """
    start = random.SystemRandom().randrange(len(shards) or 1)
    return (shard for shard in (*shards[start:], *shards[:start]) if not shard.is_stored)


def keep(
    results: Iterator[tuple[Shard, Sequence[np.ndarray]]], shards: Sequence[Shard], description: str, workers: int = 0
) -> None:
    """Write each shard's rows as they come, with progress, and within any budget of time.

    Args:
        results: Each computed shard, with an array for each of its tables.
        shards: All that are to be computed.
        description: Of the progress bar.
        workers: How many other processes compute them. Their first results include their start, and are not timed.
    """
    timed = within_budget(results, len(shards) - workers, at_once=workers or 1)
    with progress(description, sum(len(shard.keys) for shard in shards)) as advance:
        for shard, arrays in chain(islice(results, workers), timed):
            for table, rows in zip(shard.tables, arrays, strict=True):
                table.write(shard.keys, rows)
            advance(len(shard.keys))


@contextmanager
def leasing() -> Iterator[None]:
    """When the block ends, let go of the rows that this process has used, and bring the cache within its limit."""
    most = limit()
    try:
        yield
    finally:
        _index.cache_clear()  # a removed file takes its space for as long as it is mapped
        release()
        trim(most)


def usage() -> dict[tuple[str, str], int]:
    """The cache's bytes by backbone and kind, the most first."""

    @cache
    def about(folder: Path) -> tuple[str, str]:
        with suppress(*DAMAGE):
            about = json.loads((folder / ABOUT).read_bytes())
            return str(about["backbone"]), str(about["kind"])
        return "", "other, such as an earlier release's"

    sizes = Counter[tuple[str, str]]()
    for file, status in computed_files().items():
        sizes[about(file.parent)] += status.st_size
    return dict(sizes.most_common())


class _Layout(NamedTuple):
    """Of the rows in a shard's file."""

    start: int  # in bytes
    dtype: np.dtype
    shape: tuple[int, ...]  # of one row


class _StoredShard:
    """A shard's file. Its keys are read at once, and its rows are checked when one is first asked for."""

    layout: _Layout  # known once it has been found sound

    def __init__(self, file: Path) -> None:
        self.file = file
        self._version = _version(file)
        self.keys: list[str] = self._read(lambda batch, _: batch["key"].to_pylist()) or []
        self._mapped: np.ndarray | None = None  # [rows, values]

    @property
    def is_unchanged(self) -> bool:
        return _version(self.file) == self._version

    @cached_property
    def is_sound(self) -> bool:
        """Check the rows, and keep their map if this process has one to spare."""

        def check(batch: pa.RecordBatch, content: pa.Buffer) -> bool:
            rows: np.ndarray = batch["row"].to_numpy_ndarray()  # a view of the content
            if _checksum(self.keys, rows).encode() != batch.schema.metadata[b"crc32"]:
                raise ValueError("its checksum is wrong")
            self.layout = _Layout(rows.ctypes.data - content.address, rows.dtype, rows.shape[1:])
            if len(_mapped_shards) < MOST_MAPS:
                self._mapped = rows.reshape(len(rows), -1)
                _mapped_shards.add(self)
            return True

        return bool(self._read(check))

    def read(self, positions: Iterable[int]) -> Iterator[np.ndarray]:
        """The rows at these positions, each flattened."""
        if self._mapped is not None:
            return map(self._mapped.__getitem__, positions)
        return self._read_from_file(positions)

    def _read_from_file(self, positions: Iterable[int]) -> Iterator[np.ndarray]:
        start, dtype, shape = self.layout
        values = math.prod(shape)
        size = values * dtype.itemsize
        try:
            with self.file.open("rb", buffering=0) as file:
                for position in positions:
                    file.seek(start + position * size)
                    yield np.frombuffer(file.read(size), dtype, values)
        except (FileNotFoundError, ValueError):
            raise RunError(
                f"{self.file} was removed or cut short while it was in use. Run the command again."
            ) from None

    def _read(self, take: Callable[[pa.RecordBatch, pa.Buffer], Any]) -> Any:
        """What `take` gives for the file, or None if it is gone or damaged. A damaged file is removed."""
        try:
            with pa.memory_map(os.fsencode(self.file)) as source:
                content = source.read_buffer()  # a map, which outlives the open file
        except (FileNotFoundError, PermissionError):
            return None
        try:
            batch = pa.ipc.open_file(content).get_batch(0)
            batch.validate(full=True)
            return take(batch, content)
        except DAMAGE:
            logger.warning(f"{self.file} is damaged, so its rows are computed again")
            with suppress(OSError):
                self.file.unlink()
            return None


class _Index:
    """Where each key of a table's folder is. It follows the folder as other processes change it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._shards: dict[str, _StoredShard] = {}
        self._places: dict[str, RowPlace] = {}

    def find(self, keys: Sequence[str]) -> dict[str, RowPlace]:
        with self._lock:
            knows_every_key = self._places.keys() >= set(keys)
            if not (knows_every_key and all(shard.is_unchanged for shard in self._shards_of(keys))):
                self._list()
            shards = self._shards_of(keys)
            lease(shard.file for shard in shards)
            places = {key: self._places[key] for key in keys if key in self._places}
            return {key: (shard, position) for key, (shard, position) in places.items() if shard.is_sound}

    def _shards_of(self, keys: Sequence[str]) -> set[_StoredShard]:
        return {self._places[key][0] for key in keys if key in self._places}

    def _list(self) -> None:
        known = {name: shard for name, shard in self._shards.items() if shard.is_unchanged}
        files = sorted(named_like(self._folder, SHARD_FILE))
        shards = {file.name: known.get(file.name) or _StoredShard(file) for file in files}
        if shards != self._shards:
            self._shards = shards
            self._places = {
                key: (shard, position) for shard in shards.values() for position, key in enumerate(shard.keys)
            }


def _version(file: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


_index = lru_cache(maxsize=32)(_Index)
_mapped_shards = WeakSet[_StoredShard]()
_untrimmed = Counter[Path]()  # the bytes that this process has written to a cache since it last trimmed it


def _make_room(size: int) -> None:
    """Trim the cache before this process first writes to it, and again after each `TRIM_SHARE` of its limit."""
    root = cache_root()
    most = limit()
    if root not in _untrimmed or _untrimmed[root] + size > TRIM_SHARE * most:
        trim(most - size)
        _untrimmed[root] = 0
    _untrimmed[root] += size


def _checksum(keys: Sequence[str], rows: np.ndarray) -> str:
    return str(zlib.crc32(rows.data, zlib.crc32(json.dumps([keys, rows.shape, rows.dtype.str]).encode())))


@cache
def _temporary_cache(root: Path) -> TemporaryDirectory[str]:
    logger.warning(
        f"the cache {root} cannot be written, so what it lacks is computed again by each command. "
        "Set CZSL_CACHE to another folder."
    )
    return TemporaryDirectory(prefix="czsl-", ignore_cleanup_errors=True)
