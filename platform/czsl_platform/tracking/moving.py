"""Following a folder of runs that has moved.

MLflow stores the absolute URI of every run's and model's artifacts, and has no call that changes one. A store may hold
other people's records too, and a folder that is missing may only be unmounted. So only czsl's records are changed, and
only if their files are found in the new place.

This is the one module that goes beneath MLflow's public API. A relative URI would be taken from the working folder, a
scheme of our own would fail wherever czsl is not installed, and logging the runs again would change their ids. Nor
would any of these help the stores that exist.
"""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.runs.paths import ARTIFACTS
from czsl_platform.tracking.entries import KEY_TAG
from czsl_platform.tracking.model import DIGEST_TAG

BUSY_SECONDS = 60
URI = re.compile(rf"file://(.*/{ARTIFACTS})(?:/(.*))?")

CZSL_RUNS = f"select run_uuid from tags where key = '{KEY_TAG}'"
CZSL_MODELS = f"select model_id from logged_model_tags where tag_key = '{DIGEST_TAG}'"
FIRST_RUN = "select run_uuid from runs where experiment_id = experiments.experiment_id order by start_time limit 1"
IS_CZSL_EXPERIMENT = f"""
    artifact_location like '%/{ARTIFACTS}'
    and (({FIRST_RUN}) in ({CZSL_RUNS}) or name = '{EXPERIMENT}' and not exists ({FIRST_RUN}))
"""
CZSL_ARTIFACTS = f"""
    select artifact_uri as uri from runs where run_uuid in ({CZSL_RUNS})
    union select artifact_location from logged_models where model_id in ({CZSL_MODELS})
"""
# Each column of URIs, with the condition that czsl's rows meet. A registered version is czsl's if its files are.
COLUMNS = (
    ("experiments", "artifact_location", IS_CZSL_EXPERIMENT),
    ("runs", "artifact_uri", f"run_uuid in ({CZSL_RUNS})"),
    ("logged_models", "artifact_location", f"model_id in ({CZSL_MODELS})"),
    ("model_versions", "source", f"exists (select 1 from ({CZSL_ARTIFACTS}) where instr(source, uri) = 1)"),
    (
        "model_versions",
        "storage_location",
        f"exists (select 1 from ({CZSL_ARTIFACTS}) where instr(storage_location, uri) = 1)",
    ),
)

logger = logging.getLogger(__name__)


class _StoredUri(NamedTuple):
    """One URI of artifacts in the store, and the cell that holds it."""

    table: str
    column: str
    row: int
    folder: Path  # that has all artifacts of its experiment
    inner: str  # the rest of the URI, which is empty for the experiment itself

    def has_files_in(self, folder: Path) -> bool:
        return bool(self.inner) and os.path.lexists(folder / unquote(self.inner))


def follow_move(database: Path, runs: Path, experiment: str | None = None) -> None:
    """Point czsl's records in a SQLite store at their artifacts, where those now lie beside it or in the folder `runs`.

    `experiment` is about to get a run. If czsl made it, and its folder is nowhere, its new runs' files go in `runs`.
    """
    _artifact_repos_cache.clear()  # MLflow remembers each run's folder for the life of the process
    beside = database.parent.resolve() / ARTIFACTS
    home = runs.resolve() / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as store, store:
        if not _has_tables(store):
            return
        records = [record for record in _records(store) if record.folder != beside]
        moves = {record.folder: home for record in records if _has_left_for(record, home)}
        moves |= {record.folder: beside for record in records if record.has_files_in(beside)}
        in_use = [row for (row,) in store.execute("select rowid from experiments where name = ?", [experiment])]
        for record in records:
            if new := moves.get(record.folder):
                is_left_behind = record.has_files_in(record.folder) and not record.has_files_in(new)
                if not is_left_behind:
                    _point_at(store, record, new)
            elif record.table == "experiments" and record.row in in_use and not os.path.lexists(record.folder):
                home.mkdir(exist_ok=True)
                _point_at(store, record, home)
    for old, new in moves.items():
        logger.info(f"MLflow's artifacts have moved from {old} to {new}")


def _has_tables(store: sqlite3.Connection) -> bool:
    tables = {name for (name,) in store.execute("select name from sqlite_master")}
    return all(table in tables for table, _, _ in COLUMNS)


def _records(store: sqlite3.Connection) -> Iterator[_StoredUri]:
    for table, column, condition in COLUMNS:
        for row, uri in store.execute(f"select rowid, {column} from {table} where {condition}"):
            if parts := URI.fullmatch(uri or ""):
                yield _StoredUri(table, column, row, Path(unquote(parts[1])), parts[2] or "")


def _has_left_for(record: _StoredUri, folder: Path) -> bool:
    return record.has_files_in(folder) and not record.has_files_in(record.folder)


def _point_at(store: sqlite3.Connection, record: _StoredUri, folder: Path) -> None:
    uri = f"{folder.as_uri()}/{record.inner}".rstrip("/")
    store.execute(f"update {record.table} set {record.column} = ? where rowid = ?", [uri, record.row])
