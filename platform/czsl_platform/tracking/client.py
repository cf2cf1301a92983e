"""Opening an MLflow store."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache, _tracking_store_registry

from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import atomic
from czsl_models.io.timeouts import with_timeout
from czsl_platform.cluster.environment import quiet
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.runs.places import check_utf8, sqlite_file
from czsl_platform.tracking import store
from czsl_platform.tracking.moving import follow_move


def check_server(uri: str) -> None:
    """Refuse within seconds a store on another host that does not answer, or does not let us in."""
    check_utf8(uri, "Give another --tracking-uri.")
    if not uri.startswith("sqlite:"):
        with opening(uri):
            with_timeout(lambda: MlflowClient(uri).get_experiment_by_name(EXPERIMENT))


def open_experiment(uri: str, runs: Path, name: str) -> tuple[MlflowClient, str]:
    """A client, and the number of the experiment. A SQLite store keeps its artifacts in the folder `runs`."""
    file = sqlite_file(uri)
    # Processes that create one SQLite store together crash.
    with opening(uri), FileLock(runs / f".{store.DATABASE}.lock") if file else nullcontext():
        if file:
            _forget_connections(uri)
            if file.is_file():
                follow_move(file, runs)
            else:
                _create(file)
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                raise InputError(f"its experiment {name} is deleted; `mlflow experiments restore` undoes that")
            return client, str(experiment.experiment_id)
        # A server has a place for artifacts. Without one, MLflow would put them wherever the process happens to be.
        if uri.startswith(("http", "databricks")):
            return client, client.create_experiment(name)
        (artifacts := (runs / store.ARTIFACTS).resolve()).mkdir(exist_ok=True)  # or it would seem to have moved
        return client, client.create_experiment(name, artifacts.as_uri())


def find_artifacts(uri: str) -> None:
    """For a reader of a folder's own store, which may have moved and may be read-only."""
    if file := sqlite_file(uri):
        try:
            follow_move(file, file.parent)
        except (sqlite3.Error, OSError) as error:
            logging.getLogger(__name__).warning(f"{file} cannot be told where its artifacts now are ({error})")


def _create(file: Path) -> None:
    """A store that a full disk or a kill left half made could never be opened."""
    with atomic(file) as temporary:
        uri = store.sqlite_uri(temporary)
        try:
            MlflowClient(uri)
        finally:
            _forget_connections(uri)


def _forget_connections(uri: str) -> None:
    """MLflow keeps a store open for the life of the process. In a notebook, its file may have been moved or deleted."""
    _artifact_repos_cache.clear()
    if engine := SqlAlchemyStore._engine_map.pop(uri, None):
        engine.dispose()
        _tracking_store_registry._get_store_with_resolved_uri.cache_clear()


@contextmanager
def opening(uri: str) -> Iterator[None]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own retries take minutes, and ours follow
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
    try:
        with quiet("mlflow", logging.CRITICAL):  # it logs the traceback of what it raises
            yield
    except Exception as error:  # MLflow passes on the errors of each database driver
        advice = "Repair it or its credentials, or give another --tracking-uri."
        full = as_full_disk(error, file.parent) if (file := sqlite_file(uri)) else None
        raise full or InputError(f"cannot open the MLflow store {uri}: {error}\n{advice}") from None
