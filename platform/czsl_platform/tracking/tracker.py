"""The one writer to MLflow: a parent run, with a child for each trial. It lives in the driver.

It brings the store up to date with the run's folder, and finds its runs again by their tags. So whatever an outage or
a killed process left out is filled in, and nothing is recorded twice.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from czsl_models.config import flatten
from czsl_models.errors import RunError
from czsl_models.io.uris import without_credentials
from czsl_platform.cli.output import warn
from czsl_platform.search.trial import Status, Trial
from czsl_platform.tracking import store
from czsl_platform.tracking.client import open_experiment
from czsl_platform.tracking.outbox import Outbox

FINAL_STATUS: dict[Status, str] = {
    "completed": "FINISHED",
    "stopped": "FINISHED",  # it has a usable model; the tag `status` tells the two apart
    "diverged": "FAILED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
KEY_TAG = "czsl.key"
LAST_CURVE = "epoch_seconds"
OUTAGE_SECONDS = 120  # how long a run that has ended waits for a store that is away
INTERRUPT_SECONDS = 20


@dataclass
class _Child:
    """What the store is known to hold of a trial."""

    run: str
    epochs: int
    status: Status | None = None


class Tracker:
    def __init__(self, uri: str | None, runs: Path) -> None:
        """Open the store at `uri`, or else the one in the folder `runs`."""
        self._uri = uri or store.sqlite_uri(runs / store.DATABASE)
        self._client, self._experiment = open_experiment(self._uri, runs)
        self._outbox = Outbox(partial(self._client.get_experiment, self._experiment))
        self._key = self._parent = ""
        self._shared_tags: dict[str, Any] = {}
        self._children: dict[int, _Child] = {}

    @property
    def location(self) -> dict[str, str]:
        uri = without_credentials(self._uri)
        return {"tracking_uri": uri, "experiment_id": self._experiment, "run_id": self._parent}

    @contextmanager
    def parent_run(self, key: str, name: str, params: Mapping[str, Any], tags: Mapping[str, Any]) -> Iterator[None]:
        """`key` names the run in every command that works on it."""
        self._key, self._shared_tags = key, flatten(tags)
        status = "FAILED"
        try:
            self._parent = self._open(key, name, flatten(params), {})
            self._client.update_run(self._parent, "RUNNING")
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        except MlflowException as error:
            raise RunError(f"MLflow could not record the run: {error}") from None
        finally:
            if self._parent:
                self._close(status)

    def run_of(self, trial: int) -> str | None:
        child = self._children.get(trial)
        return child.run if child else None

    def record_trial(self, trial: Trial, params: Mapping[str, Any]) -> None:
        self._outbox.add(partial(self._write_trial, replace(trial, history=list(trial.history)), params))

    def log_trial_results(self, trial: int, results: Mapping[str, Any]) -> None:
        self._outbox.add(lambda: self._write_results(self._children[trial].run, _splits(results)))

    def log_winner(self, best: Mapping[str, Any], untrained: Mapping[str, Any]) -> None:
        tags = _tags(flatten({"best": {"trial": best["trial"], **best["params"]}}))
        self._outbox.add(partial(self._write_results, self._parent, {**_splits(best), "untrained": _splits(untrained)}))
        self._outbox.add(partial(self._client.log_batch, self._parent, tags=tags))

    def log_files(self, *paths: Path) -> None:
        for path in paths:
            self._outbox.add(partial(self._client.log_artifact, self._parent, str(path)))

    def log_with(self, write: Callable[[MlflowClient, Run], None]) -> None:
        """Have a function write to the parent run, in its turn."""
        self._outbox.add(lambda: write(self._client, self._client.get_run(self._parent)))

    def _close(self, status: str) -> None:
        self._outbox.add(partial(self._client.set_terminated, self._parent, status))
        sent = self._outbox.wait(OUTAGE_SECONDS, INTERRUPT_SECONDS if status == "KILLED" else float("inf"))
        if not sent or self._outbox.lost:
            warn("MLflow lacks some of this run's records. Its folder has them all, and `czsl resume` fills them in.")

    def _write_trial(self, trial: Trial, params: Mapping[str, Any]) -> None:
        child = self._children.get(trial.id) or self._open_child(trial, params)
        try:
            for epoch in trial.history[child.epochs :]:
                curves = {"train": epoch["losses"], "val": epoch["val"], LAST_CURVE: epoch["seconds"]}
                self._client.log_batch(child.run, _metrics(curves, epoch["number"]))
                child.epochs += 1
            if child.status != trial.status:
                self._write_status(child.run, trial)
                child.status = trial.status
        except Exception:
            self._children.pop(trial.id, None)  # a write may have taken effect all the same, so ask again
            raise
        self._children[trial.id] = child

    def _write_results(self, run: str, results: Mapping[str, Any]) -> None:
        stored = self._client.get_run(run).data.metrics
        self._client.log_batch(run, [each for each in _metrics(results) if stored.get(each.key) != each.value])

    def _write_status(self, run: str, trial: Trial) -> None:
        stored = self._client.get_run(run)
        error = {"error": trial.error[:5000]} if trial.error else {}
        self._client.log_batch(run, tags=_tags({"status": trial.status, **error}))
        if "error" in stored.data.tags and not error:
            self._client.delete_tag(run, "error")
        if trial.status == "running":
            self._client.update_run(run, "RUNNING")
        elif stored.info.status != FINAL_STATUS[trial.status]:
            self._client.set_terminated(run, FINAL_STATUS[trial.status])

    def _open_child(self, trial: Trial, params: Mapping[str, Any]) -> _Child:
        tags = {"mlflow.parentRunId": self._parent}
        run = self._open(f"{self._key}/{trial.id}", f"trial-{trial.id}", params, tags, trial.mlflow_run_id)
        return _Child(run, max((point.step for point in self._client.get_metric_history(run, LAST_CURVE)), default=0))

    def _open(
        self, key: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str], known: str | None = None
    ) -> str:
        """Find or make a run. MLflow lets no parameter change, so one that a resume has changed becomes a tag."""
        tags = {**self._shared_tags, **tags, KEY_TAG: key}
        run = self._find(key, known) or self._client.create_run(self._experiment, run_name=name, tags={KEY_TAG: key})
        stored, texts = run.data.params, {name: str(value) for name, value in params.items()}
        changed = {f"resumed.{name}": text for name, text in texts.items() if stored.get(name, text) != text}
        new = [Param(name, text) for name, text in texts.items() if name not in stored]
        self._client.log_batch(run.info.run_id, params=new, tags=_tags({**tags, **changed}))
        return str(run.info.run_id)

    def _find(self, key: str, known: str | None) -> Run | None:
        runs = list(self._client.search_runs([self._experiment], f"tags.`{KEY_TAG}` = '{key}'"))
        if known and not runs:  # not every trial of format 1 has the tag
            with suppress(MlflowException):
                runs = [self._client.get_run(known)]
        return next((run for run in runs if run.info.lifecycle_stage == "active"), None)


def _metrics(values: Mapping[str, Any], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    figures = {key: value for key, value in flatten(values).items() if isinstance(value, float)}
    return [Metric(key.replace(".", "/"), value, now, step) for key, value in figures.items()]


def _tags(values: Mapping[str, Any]) -> list[RunTag]:
    return [RunTag(key, str(value)) for key, value in values.items()]


def _splits(results: Mapping[str, Any]) -> dict[str, Any]:
    return {"val": results["val"], "test": results["test"]}
