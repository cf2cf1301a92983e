"""Computed arrays on disk, with a row for each picture or prompt. All runs on a machine read the same rows.

A table is a folder of shards. A shard is an Arrow file of some keys and their rows, which is written once and whole,
and is read as a memory map. So there is no index to damage, and no process waits for another.
"""

import json
import logging
import os
import random
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from czsl_models.data.cache import STORE, computed_files, is_writable, lease, limit, release, trim
from czsl_models.errors import RunError
from czsl_models.io.budget import within_budget
from czsl_models.io.checksums import digest
from czsl_models.io.disk import FullDiskError
from czsl_models.io.files import atomic, cache_root, write_json
from czsl_models.io.progress import progress

FORMAT = 3  # part of every table's name: raise it when a shard's layout, or the decoding of pictures, changes
SHARD_ROWS = 128
ABOUT = "about.json"  # in a table's folder: its backbone and kind, for `czsl cache`
TRIM_SHARE = 0.01  # of the cache's limit is written before the cache is trimmed again
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    """Stored rows, which are read only when NumPy asks for them."""

    views: np.ndarray  # of objects, each a row of a mapped shard

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.views[index]
        return Rows(chosen) if chosen.dtype == object else chosen

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.views.tolist(), dtype)


class JoinedRows(Rows):
    """The rows of several tables, end to end, each in the width of the first. Its `views` are [rows, tables]."""

    def __getitem__(self, index: Any) -> Any:
        chosen = self.views[index]
        return JoinedRows(chosen) if chosen.ndim == 2 else np.asarray(JoinedRows(chosen[None]))[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if not len(self):
            return np.empty(0, dtype)
        first = self.views[0, 0]
        joined = np.empty((len(self), sum(each.size for each in self.views[0])), dtype or first.dtype)
        for row, parts in zip(joined, self.views, strict=True):
            np.concatenate(list(parts), axis=None, out=row)
        return joined.reshape(len(self), -1, *first.shape[1:])


@dataclass(frozen=True)
class Table:
    name: str
    backbone: str = field(compare=False)
    kind: str = field(compare=False)

    @classmethod
    def of(cls, backbone: str, kind: str, identity: object) -> Self:
        """`identity` is all that decides a row beside its key. The backbone's name does not, since it may move."""
        return cls(digest(json.dumps([FORMAT, kind, identity]).encode())[:32], backbone, kind)

    @property
    def folder(self) -> Path:
        """Where new shards go."""
        own = cache_root() / STORE / self.name
        return own if is_writable(own) else Path(_stand_in(cache_root()).name, self.name)

    def find(self, keys: Iterable[str]) -> dict[str, np.ndarray]:
        """The rows that it has of these."""
        found = _index(own := cache_root() / STORE / self.name).find(keys := list(keys))
        if len(found) < len(keys) and not is_writable(own):
            found |= _index(self.folder).find(keys)
        return found

    def read(self, keys: Sequence[str], fill: Callable[[], None]) -> Rows:
        """The rows of these keys. `fill` is called if it lacks any."""
        if len(found := self.find(keys)) < (count := len(set(keys))):
            fill()
            if len(found := self.find(keys)) < count:
                raise RunError(f"{self.folder} has lost rows that were just written. Set CZSL_CACHE to another folder.")
        return Rows(np.fromiter(map(found.__getitem__, keys), object, len(keys)))

    def computed(self, keys: Sequence[str], compute: Callable[[Sequence[str]], np.ndarray], description: str) -> Rows:
        """The rows of these keys. `compute` is given a shard's worth of those that it lacks at a time."""

        def fill() -> None:
            shards = lacking({self: keys})
            keep(((each, [compute(each.keys)]) for each in still_lacking(shards)), shards, description)

        return self.read(keys, fill)

    def shard_file(self, keys: Sequence[str]) -> Path:
        return self.folder / f"{digest(json.dumps(keys).encode())[:32]}.arrow"

    def write(self, keys: Sequence[str], rows: np.ndarray) -> None:
        rows, file = np.ascontiguousarray(rows), self.shard_file(keys)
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
    tables: tuple[Table, ...]

    @property
    def is_stored(self) -> bool:
        keys = self.keys
        return all(table.shard_file(keys).exists() and len(table.find(keys)) == len(keys) for table in self.tables)


AnyShard = TypeVar("AnyShard", bound=Shard)


def lacking(wanted: Mapping[Table, Iterable[str]]) -> list[Shard]:
    """What the tables lack of their keys. A key is in one shard only, which names every table that lacks it."""
    tables_of, keys_of = defaultdict(list), defaultdict(list)
    for table, keys in wanted.items():
        found = table.find(distinct := dict.fromkeys(keys))
        for key in distinct:
            if key not in found:
                tables_of[key].append(table)
    for key, tables in tables_of.items():
        keys_of[tuple(tables)].append(key)
    return [
        Shard(tuple(keys[start : start + SHARD_ROWS]), tables)
        for tables, keys in keys_of.items()
        for start in range(0, len(keys), SHARD_ROWS)
    ]


def still_lacking(shards: Sequence[AnyShard]) -> Iterator[AnyShard]:
    """Begin at a random shard and skip those stored meanwhile, so that processes with the same work share it."""
    start = random.SystemRandom().randrange(len(shards) or 1)
    return (shard for shard in (*shards[start:], *shards[:start]) if not shard.is_stored)


def keep(
    results: Iterator[tuple[Shard, Sequence[np.ndarray]]], shards: Sequence[Shard], description: str, workers: int = 0
) -> None:
    """Write each shard's rows as they come, with progress, and within any budget of time.

    The first result of each of the other `workers` includes its start, and so says nothing of the speed.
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
            found = json.loads((folder / ABOUT).read_bytes())
            return str(found["backbone"]), str(found["kind"])
        return "", "other, such as an earlier release's"

    sizes = Counter[tuple[str, str]]()
    for file, status in computed_files().items():
        sizes[about(file.parent)] += status.st_size
    return dict(sizes.most_common())


class _StoredShard:
    def __init__(self, file: Path) -> None:
        self.file, self._version = file, _version(file)
        self.keys: list[str] = self._read(lambda batch: batch["key"].to_pylist()) or []

    @property
    def is_unchanged(self) -> bool:
        return _version(self.file) == self._version

    @cached_property
    def rows(self) -> np.ndarray | None:
        """None if the shard is damaged."""

        def checked(batch: pa.RecordBatch) -> np.ndarray:
            rows: np.ndarray = batch["row"].to_numpy_ndarray()
            if _checksum(self.keys, rows).encode() != batch.schema.metadata[b"crc32"]:
                raise ValueError("its checksum is wrong")
            return rows

        rows: np.ndarray | None = self._read(checked)
        return rows

    def _read(self, take: Callable[[pa.RecordBatch], Any]) -> Any:
        try:
            with pa.memory_map(os.fsencode(self.file)) as source:
                content = source.read_buffer()  # a map, which outlives the open file
        except (FileNotFoundError, PermissionError):
            return None
        try:
            batch = pa.ipc.open_file(content).get_batch(0)
            batch.validate(full=True)
            return take(batch)
        except DAMAGE:
            logger.warning(f"{self.file} is damaged, so its rows are computed again")
            with suppress(OSError):
                self.file.unlink()
            return None


class _Index:
    """Where each key of a table's folder is. It follows the folder as other processes change it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._shards: dict[str, _StoredShard] = {}
        self._places: dict[str, tuple[_StoredShard, int]] = {}

    def find(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        with self._lock:
            if not (self._places.keys() >= set(keys) and all(each.is_unchanged for each in self._shards_of(keys))):
                self._list()
            lease(shard.file for shard in self._shards_of(keys))
            places = ((key, *self._places[key]) for key in keys if key in self._places)
            return {key: shard.rows[at] for key, shard, at in places if shard.rows is not None}

    def _shards_of(self, keys: Sequence[str]) -> set[_StoredShard]:
        return {self._places[key][0] for key in keys if key in self._places}

    def _list(self) -> None:
        known = {name: shard for name, shard in self._shards.items() if shard.is_unchanged}
        files = sorted(self._folder.glob("*.arrow")) if os.path.isdir(self._folder) else []  # noqa: PTH112
        shards = {file.name: known.get(file.name) or _StoredShard(file) for file in files}
        if shards != self._shards:
            self._shards = shards
            self._places = {key: (shard, at) for shard in shards.values() for at, key in enumerate(shard.keys)}


def _version(file: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


_index = lru_cache(maxsize=32)(_Index)
_untrimmed = Counter[Path]()  # the bytes that this process has written to a cache since it last trimmed it


def _make_room(size: int) -> None:
    root, most = cache_root(), limit()
    if root not in _untrimmed or _untrimmed[root] + size > TRIM_SHARE * most:
        trim(most - size)
        _untrimmed[root] = 0
    _untrimmed[root] += size


def _checksum(keys: Sequence[str], rows: np.ndarray) -> str:
    return str(zlib.crc32(rows.data, zlib.crc32(json.dumps([keys, rows.shape, rows.dtype.str]).encode())))


@cache
def _stand_in(root: Path) -> TemporaryDirectory[str]:
    logger.warning(
        f"the cache {root} cannot be written, so what it lacks is computed again by each command. "
        "Set CZSL_CACHE to another folder."
    )
    return TemporaryDirectory(prefix="czsl-", ignore_cleanup_errors=True)
