"""Opening an MLflow store."""

import gzip
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import mlflow.db
from filelock import FileLock
from mlflow import MlflowClient

from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import atomic, cache_root, write_bytes
from czsl_models.io.timeouts import with_timeout
from czsl_platform.cluster.environment import environment, quiet
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.runs.paths import ARTIFACTS, DATABASE, check_utf8, sqlite_file, sqlite_uri
from czsl_platform.tracking.moving import follow_move


def check_server(uri: str) -> None:
    """Refuse within seconds a store on another host that does not answer, or does not let us in."""
    check_utf8(uri, "Give another --tracking-uri.")
    if not uri.startswith("sqlite:"):
        with opening(uri):
            with_timeout(lambda: MlflowClient(uri).get_experiment_by_name(EXPERIMENT))


def open_experiment(uri: str, runs: Path, name: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment. A SQLite store keeps its artifacts in the folder `runs`."""
    file = sqlite_file(uri)
    # Processes that create one SQLite store together crash.
    with opening(uri), FileLock(runs / f".{DATABASE}.lock") if file else nullcontext():
        if file and file.is_file():
            follow_move(file, runs, name)
        elif file:
            _create_store(file)
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment:
            if experiment.lifecycle_stage != "active":
                raise InputError(f"its experiment {name} is deleted; `mlflow experiments restore` undoes that")
            return client, str(experiment.experiment_id)
        # A server has a place for artifacts. Without one, MLflow would put them wherever the process happens to be.
        if uri.startswith(("http", "databricks")):
            return client, client.create_experiment(name)
        artifacts = (runs / ARTIFACTS).resolve()
        artifacts.mkdir(exist_ok=True)  # a missing one would seem to have moved
        return client, client.create_experiment(name, artifacts.as_uri())


def _create_store(file: Path) -> None:
    """Make an empty SQLite store. MLflow's migrations are slow, so the cache keeps a copy of what they make."""
    cached = cache_root() / f"empty-mlflow-{mlflow.__version__}.db.gz"  # gzip's checksum tells a damaged one
    with atomic(file) as temporary:  # one that a full disk or a kill left half made could never be opened
        try:
            content = gzip.decompress(cached.read_bytes())
        except (OSError, EOFError, zlib.error):
            # This is `mlflow db upgrade`. A client would add a first experiment, whose path is the working folder's.
            mlflow.db.upgrade.callback(sqlite_uri(temporary))  # type: ignore[misc]
            with suppress(OSError):  # the cache may be read-only
                write_bytes(cached, gzip.compress(temporary.read_bytes(), compresslevel=1))
        else:
            temporary.write_bytes(content)


def find_artifacts(uri: str) -> None:
    """Point a folder's own store at its artifacts if it has moved. A read-only store gets a warning."""
    if file := sqlite_file(uri):
        try:
            follow_move(file, file.parent)
        except (sqlite3.Error, OSError) as error:
            logging.getLogger(__name__).warning(f"{file} cannot be told where its artifacts now are ({error})")


@contextmanager
def opening(uri: str) -> Iterator[None]:
    """Set MLflow's switches for a block that opens a store, and explain any error in that block to the user."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own retries take minutes, and ours follow
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
    # MLflow would keep a SQLite file open for the life of the process, though a notebook's user may move or delete it.
    unpooled = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"} if sqlite_file(uri) else {}
    try:
        with environment(unpooled), quiet("mlflow", logging.CRITICAL):  # it logs the traceback of what it raises
            yield
    except Exception as error:  # MLflow passes on the errors of each database driver
        advice = "Repair it or its credentials, or give another --tracking-uri."
        file = sqlite_file(uri)
        full = as_full_disk(error, file.parent) if file else None
        raise full or InputError(f"cannot open the MLflow store {uri}: {error}\n{advice}") from None
