"""Following a folder of runs that has moved. Importing this does not import MLflow.

MLflow stores the absolute URI of every run's and model's artifacts, and has no call that changes one.
"""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from czsl_platform.runs.places import ARTIFACTS

BUSY_SECONDS = 60
URI = re.compile(rf"file://(.*/{ARTIFACTS})(?:/(.*))?")
COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

logger = logging.getLogger(__name__)


class _Record(NamedTuple):
    table: str
    column: str
    uri: str
    folder: Path  # that has all artifacts of its experiment
    inner: str  # the rest of the URI, which is empty for the experiment itself

    def is_in(self, folder: Path) -> bool:
        return (folder / unquote(self.inner)).exists()


def follow_move(database: Path, runs: Path) -> None:
    """Point a SQLite store's records at their artifacts, where those now lie beside it or in the folder `runs`."""
    beside, home = (folder.resolve() / ARTIFACTS for folder in (database.parent, runs))
    moves: dict[Path, Path] = {}
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as store, store:
        records = [record for record in _records(store) if record.folder != beside]
        copied = {record.folder for record in records if record.inner and record.is_in(beside)}
        for record in records:
            if (new := _new_folder(record, beside, home, record.folder in copied)) != record.folder:
                moves[record.folder] = new
                change = f"update {record.table} set {record.column} = ? where {record.column} = ?"
                store.execute(change, [f"{new.as_uri()}/{record.inner}".rstrip("/"), record.uri])
    for old, new in moves.items():
        new.mkdir(exist_ok=True)
        logger.info(f"MLflow's artifacts have moved from {old} to {new}")


def _records(store: sqlite3.Connection) -> Iterator[_Record]:
    tables = {name for (name,) in store.execute("select name from sqlite_master")}
    for table, column in COLUMNS:
        for (uri,) in store.execute(f"select distinct {column} from {table}") if table in tables else ():
            if found := URI.fullmatch(uri or ""):
                yield _Record(table, column, uri, Path(unquote(found[1])), found[2] or "")


def _new_folder(record: _Record, beside: Path, home: Path, is_copied: bool) -> Path:
    """The folder that holds a record's artifacts. If it has none yet, one that the store has not moved away from."""
    holders = [folder for folder in (beside, record.folder, home) if record.inner and record.is_in(folder)]
    if holders:
        return holders[0]
    return beside if is_copied else record.folder if record.folder.exists() else home
