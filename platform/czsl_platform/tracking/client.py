"""Opening an MLflow store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

from czsl_models.errors import InputError
from czsl_models.io.timeouts import with_timeout
from czsl_platform.cluster.environment import quiet
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.tracking import store


def check_server(uri: str) -> None:
    """Refuse within seconds a store on another host that does not answer, or does not let us in."""
    if not uri.startswith("sqlite:"):
        with opening(uri):
            with_timeout(lambda: MlflowClient(uri).get_experiment_by_name(EXPERIMENT))


def open_experiment(uri: str, runs: Path, name: str) -> tuple[MlflowClient, str]:
    """A client, and the number of the experiment. A SQLite store keeps its artifacts in the folder `runs`."""
    is_file = uri.startswith("sqlite:")
    # Processes that create one SQLite store together crash.
    with opening(uri), FileLock(runs / f".{store.DATABASE}.lock") if is_file else nullcontext():
        if is_file:
            _forget_connections(uri)
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":
                raise InputError(f"its experiment {name} is deleted; `mlflow experiments restore` undoes that")
            return client, str(experiment.experiment_id)
        # A server has a place for artifacts. Without one, MLflow would put them wherever the process happens to be.
        artifacts = None if uri.startswith(("http", "databricks")) else (runs / store.ARTIFACTS).resolve().as_uri()
        return client, client.create_experiment(name, artifacts)


def _forget_connections(uri: str) -> None:
    """MLflow keeps a store open for the life of the process. In a notebook, its file may have been moved or deleted."""
    if engine := SqlAlchemyStore._engine_map.pop(uri, None):
        engine.dispose()
        _tracking_store_registry._get_store_with_resolved_uri.cache_clear()


@contextmanager
def opening(uri: str) -> Iterator[None]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own retries take minutes, and ours follow
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
    try:
        with quiet("mlflow"):
            yield
    except Exception as error:  # MLflow passes on the errors of each database driver
        advice = "Mend it or its credentials, or give another --tracking-uri."
        raise InputError(f"cannot open the MLflow store {uri}: {error}\n{advice}") from None
