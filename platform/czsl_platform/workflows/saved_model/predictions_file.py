"""Predictions as CSV, JSON Lines or Parquet. For `--out`, each shard is kept as it comes, so a kill loses little."""

import csv
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from czsl_models.data.findings import printable
from czsl_models.data.tables.writing import escape
from czsl_models.errors import InputError, check_is_new
from czsl_models.inference.answers import AnswerTable, warn_of_unfamiliar_batch
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.files import remove_partial_files, write_bytes
from czsl_models.io.uris import is_uri
from czsl_models.output_locks import new_file
from czsl_platform.workflows.saved_model.predict import PictureList, PredictionJob

if TYPE_CHECKING:
    from czsl_models.inference.labelling import Labelled

Item = dict[str, Any]  # a picture's answer or error, as --json prints it

ARROW_TYPES = {
    str: pa.string(),
    int: pa.int32(),
    float: pa.float64(),
    bool: pa.bool_(),
    list: pa.list_(pa.string()),
    dict: pa.map_(pa.string(), pa.float64()),
}
ROWS_IN_A_GROUP = 10_000  # of a Parquet file

logger = logging.getLogger(__name__)


class Layout(NamedTuple):
    """What decides a table's columns."""

    has_ids: bool
    table: AnswerTable

    @property
    def types(self) -> dict[str, type]:
        types: dict[str, type] = {"id": str, "path": str} if self.has_ids else {"path": str}
        return types | ({"rank": int} if self.table.has_pairs else {}) | self.table.types

    def rows(self, items: Iterable[Item]) -> Iterator[dict[str, Any]]:
        """The rows of each picture's answer, or one row for its error."""
        for item in items:
            picture: dict[str, Any] = {key: printable(item[key]) for key in ("id", "path", "error") if key in item}
            if "error" in item:
                yield picture
                continue
            for rank, row in enumerate(self.table.rows(item), 1):
                yield picture | ({"rank": rank} if self.table.has_pairs else {}) | row


def as_item(entry: "Labelled") -> Item:
    answer = asdict(entry.answer) if entry.answer else {"predictions": [], "error": entry.error}
    item = {"path": entry.path, **answer}
    return item if entry.id is None else {"id": entry.id, **item}


def write_csv(items: Iterable[Item], layout: Layout, file: TextIO) -> None:
    """Booleans, lists and mappings are written as in JSON. So an empty set is `[]`, and no answer is an empty cell."""

    def text(value: object) -> object:
        if isinstance(value, bool | list | dict):
            return json.dumps(value, ensure_ascii=False)
        return escape(value) if isinstance(value, str) else value

    names = list(layout.types)
    table = csv.DictWriter(file, names, lineterminator="\n")
    table.writerow({name: escape(name) for name in names})
    table.writerows({key: text(value) for key, value in row.items()} for row in layout.rows(items))


def check_out(given: str) -> Path:
    if is_uri(given):
        raise InputError(f"--out must be a path on this machine, and not {given}")
    out = Path(given).expanduser()
    if out.suffix.lower() not in WRITERS:
        raise InputError(f"--out must end in {' or '.join(WRITERS)}, which says its format, and not in {out.suffix!r}")
    check_is_new(out)
    return out


def label_into(out: Path, job: PredictionJob, pictures: PictureList) -> int:
    """Label the shards that no earlier command has, and write all to `out`. Returns the number of errors."""
    folder = out.with_name(f"{out.name}.parts")
    errors = unfamiliar = 0  # of all shards, also those of an earlier command
    with new_file(out) as temporary, naming_full_disk(out.parent.absolute()):
        parts = [folder / _part_name(number, job.digest_of(pictures[number])) for number in range(len(pictures))]
        remaining = [number for number, part in enumerate(parts) if len(_items_in(part)) != len(pictures[number])]
        if len(remaining) < len(parts):
            logger.info(f"{len(parts) - len(remaining):,} of {len(parts):,} shards are already labelled")
        for number, entries in job.label(pictures, remaining):
            write_bytes(parts[number], "".join(f"{json.dumps(as_item(entry))}\n" for entry in entries).encode())

        def items() -> Iterator[Item]:
            nonlocal errors, unfamiliar
            for part in parts:
                for item in map(json.loads, part.read_bytes().splitlines()):
                    errors += "error" in item
                    unfamiliar += bool(item.get("unfamiliar"))
                    yield item

        WRITERS[out.suffix.lower()](items(), Layout(pictures.has_ids, job.table), temporary / out.name)
        (temporary / out.name).replace(out)
        _remove_parts(folder)
    warn_of_unfamiliar_batch(unfamiliar, pictures.count - errors)
    return errors


def _part_name(shard: int, digest: str) -> str:
    """With the digest in its name, a shard's file is not used again for other pictures or another model."""
    return f"{shard:06}-{digest[:16]}.jsonl"


def _items_in(part: Path) -> list[Item]:
    """The items in a shard's file. There are none if it is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        return list(map(json.loads, part.read_bytes().splitlines()))
    return []


def _remove_parts(folder: Path) -> None:
    remove_partial_files(folder)
    for part in folder.glob(f"{'[0-9]' * 6}-*.jsonl"):
        part.unlink()
    with suppress(OSError):  # the user has put something there
        folder.rmdir()


def _as_csv(items: Iterable[Item], layout: Layout, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(items, layout, file)


def _as_json_lines(items: Iterable[Item], layout: Layout, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(item)}\n" for item in items)


def _as_parquet(items: Iterable[Item], layout: Layout, path: Path) -> None:
    rows = layout.rows(items)
    schema = pa.schema({name: ARROW_TYPES[kind] for name, kind in layout.types.items()})
    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, ROWS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))


WRITERS: dict[str, Callable[[Iterable[Item], Layout, Path], None]] = {
    ".csv": _as_csv,
    ".jsonl": _as_json_lines,
    ".parquet": _as_parquet,
}
