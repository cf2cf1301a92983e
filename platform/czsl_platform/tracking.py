"""The one writer to MLflow: a parent run, with a child for each trial. It lives in the driver."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from czsl_models.config import flatten
from czsl_models.errors import InputError, RunError
from czsl_platform import store
from czsl_platform.cli.output import warn
from czsl_platform.cluster.environment import environment
from czsl_platform.search.trial import Status, Trial

FINAL_STATUS: dict[Status, str] = {
    "completed": "FINISHED",
    "stopped": "FINISHED",  # it has a usable model; the tag `status` tells the two apart
    "diverged": "FAILED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}


class Tracker:
    def __init__(self, uri: str | None, runs: Path) -> None:
        """Open the store at `uri`, or else the one in the folder `runs`."""
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self._uri = uri or store.sqlite_uri(runs / store.DATABASE)
        self._parent = ""
        self._children: dict[int, str] = {}
        self._shared_tags: dict[str, str] = {}
        try:
            # Processes that create one SQLite store together crash.
            with nullcontext() if uri else FileLock(runs / f".{store.DATABASE}.lock"), environment(IMPATIENT):
                self._client = MlflowClient(self._uri)
                self._experiment = self._find_experiment(runs)
        except Exception as error:  # MLflow passes on the errors of each database driver
            message = f"cannot open the MLflow store {self._uri}: {error}\nMend it, or give another --tracking-uri."
            raise InputError(store.without_password(message)) from None

    @property
    def location(self) -> dict[str, str]:
        uri = store.without_password(self._uri)
        return {"tracking_uri": uri, "experiment_id": self._experiment, "run_id": self._parent}

    @contextmanager
    def parent_run(self, name: str, params: Mapping[str, Any], tags: Mapping[str, Any]) -> Iterator[None]:
        self._shared_tags = {key: str(value) for key, value in flatten(tags).items()}
        status = "FAILED"
        try:
            self._parent = self._create(name, {})
            self._log_params(self._parent, flatten(params))
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        except MlflowException as error:
            raise RunError(store.without_password(f"MLflow could not record the run: {error}")) from None
        finally:
            if self._parent:
                self._terminate_parent(status)

    def start_trial(self, trial: Trial, params: Mapping[str, Any]) -> None:
        run = self._create(f"trial-{trial.id}", {"mlflow.parentRunId": self._parent})
        self._children[trial.id] = trial.mlflow_run_id = run
        self._log_params(run, params)

    def adopt(self, trial: Trial) -> None:
        """Go on writing to the run of a trial that an earlier command trained, if this store still has it."""
        with suppress(MlflowException):
            if trial.mlflow_run_id and self._client.get_run(trial.mlflow_run_id).info.lifecycle_stage == "active":
                self._children[trial.id] = trial.mlflow_run_id

    def log_epoch(self, trial: Trial, epoch: Mapping[str, Any]) -> None:
        curves = {"train": epoch["losses"], "val": epoch["val"], "epoch_seconds": epoch["seconds"]}
        self._log_metrics(self._children[trial.id], curves, step=epoch["number"])

    def end_trial(self, trial: Trial) -> None:
        run = self._children.get(trial.id)
        if run is None:  # it was interrupted as it started, or it is in another store
            return
        self._set_tags(run, {"status": trial.status, **({"error": trial.error[:5000]} if trial.error else {})})
        self._client.set_terminated(run, FINAL_STATUS[trial.status])

    def log_trial_results(self, trial: int, results: Mapping[str, Any]) -> None:
        if trial in self._children:
            self._log_metrics(self._children[trial], _splits(results))

    def log_winner(self, best: Mapping[str, Any], untrained: Mapping[str, Any]) -> None:
        self._log_metrics(self._parent, {**_splits(best), "untrained": _splits(untrained)})
        self._set_tags(self._parent, flatten({"best": {"trial": best["trial"], **best["params"]}}))

    def log_files(self, *paths: Path) -> None:
        for path in paths:
            self._client.log_artifact(self._parent, str(path))

    def _find_experiment(self, runs: Path) -> str:
        if experiment := self._client.get_experiment_by_name(store.EXPERIMENT):
            if experiment.lifecycle_stage != "active":
                raise InputError(
                    f"its experiment {store.EXPERIMENT} is deleted; `mlflow experiments restore` undoes that"
                )
            return str(experiment.experiment_id)
        # A server has a place for artifacts. Without one, MLflow would put them wherever the process happens to be.
        artifacts = (runs / store.ARTIFACTS).resolve().as_uri() if self._uri.startswith("sqlite:") else None
        return self._client.create_experiment(store.EXPERIMENT, artifacts)

    def _create(self, name: str, tags: Mapping[str, str]) -> str:
        return str(
            self._client.create_run(self._experiment, run_name=name, tags={**self._shared_tags, **tags}).info.run_id
        )

    def _terminate_parent(self, status: str) -> None:
        try:
            self._client.set_terminated(self._parent, status)
        except MlflowException as error:  # raising would hide the run's own outcome
            warn(store.without_password(f"MLflow could not be told that the run is {status}: {error}"))

    def _log_params(self, run: str, params: Mapping[str, Any]) -> None:
        self._client.log_batch(run, params=[Param(key, str(value)) for key, value in params.items()])

    def _set_tags(self, run: str, tags: Mapping[str, Any]) -> None:
        self._client.log_batch(run, tags=[RunTag(key, str(value)) for key, value in tags.items()])

    def _log_metrics(self, run: str, values: Mapping[str, Any], step: int = 0) -> None:
        now = int(time.time() * 1000)
        figures = {key: value for key, value in flatten(values).items() if isinstance(value, float)}
        metrics = [Metric(key.replace(".", "/"), value, now, step) for key, value in figures.items()]
        self._client.log_batch(run, metrics=metrics)


def _splits(results: Mapping[str, Any]) -> dict[str, Any]:
    return {"val": results["val"], "test": results["test"]}
