"""The one writer to MLflow: a parent run, with a child for each trial. It lives in the driver.

It brings the store up to date with the run's folder, and finds its runs again by their tags. So whatever an outage or
a killed process left out is filled in, and nothing is recorded twice.
"""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor
from mlflow.tracking.context.default_context import DefaultRunContext

from czsl_models.config import flatten
from czsl_models.data.findings import printable
from czsl_models.errors import RunError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.timeouts import with_timeout
from czsl_models.io.uris import is_uri, without_credentials
from czsl_platform.cluster.environment import quiet
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.runs.paths import DATABASE, sqlite_file, sqlite_uri
from czsl_platform.runs.records import MlflowRun, RunInfo, Status
from czsl_platform.runs.trial import Trial
from czsl_platform.tracking.client import open_experiment
from czsl_platform.tracking.entries import KEY_TAG, LAST_CURVE, PARENT_TAG, Entry, epoch_metrics
from czsl_platform.tracking.writer import BackgroundWriter

MLFLOW_STATUS: dict[Status, str] = {
    "running": "RUNNING",
    "completed": "FINISHED",
    "stopped": "FINISHED",  # it has a usable model; the tag `status` tells the two apart
    "diverged": "FAILED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
OUTAGE_SECONDS = 120  # how long a run that has ended waits for a store that is away
INTERRUPT_SECONDS = 20

logger = logging.getLogger(__name__)


@dataclass
class _ChildRun:
    """What the store is known to hold of a trial."""

    run_id: str
    epochs: int
    status: Status | None = None


class Tracker:
    """Its `log_` methods only queue a write. The end of `parent_run` waits until all have been made."""

    def __init__(self, uri: str | None, runs: Path, experiment: str = EXPERIMENT) -> None:
        """Open the store at `uri`, or else the one in the folder `runs`."""
        self._uri = uri or sqlite_uri(runs / DATABASE)
        self._client, self._experiment_id = open_experiment(self._uri, runs, experiment)
        file = sqlite_file(self._uri)
        self._place = file.parent if file else self._uri  # named if its disk is full
        self._writer = BackgroundWriter(partial(self._client.get_experiment, self._experiment_id), self._place)
        self._parent_id = ""
        self._children: dict[int, _ChildRun] = {}

    @property
    def location(self) -> MlflowRun:
        return MlflowRun(
            tracking_uri=without_credentials(self._uri), experiment_id=self._experiment_id, run_id=self._parent_id
        )

    @contextmanager
    def parent_run(self, entry: Entry, info: RunInfo) -> Iterator[None]:
        """Keep the parent run open during a block, and give it a status by how the block ends."""
        self._info = info
        self._name = entry.name
        status = "FAILED"
        with quiet("mlflow", logging.CRITICAL), self._writer:
            try:
                self._parent_id = self._open(info.id, entry, {})
                self._client.update_run(self._parent_id, "RUNNING", entry.name)  # its folder may have been renamed
                with self._logging_system_metrics():
                    yield
                status = "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                raise
            except MlflowException as error:
                failure = RunError(f"MLflow could not record the run: {error}")
                raise as_full_disk(error, self._place) or failure from None
            finally:
                if self._parent_id:
                    self._close(status)
        if self._writer.full_disk_error:  # the results are whole, and a resume fills in the records
            raise self._writer.full_disk_error

    def log_trial(self, trial: Trial, entry: Entry, is_final: bool = False) -> str | None:
        """Queue a write that brings a trial's run up to date. Returns that run's id, once the store has made it.

        `is_final` marks the entry that has the evaluation's results, which replace those of the training.
        """
        self._writer.add(partial(self._write_trial, copy(trial), len(trial.history), entry, is_final))
        child = self._children.get(trial.id)
        return child.run_id if child else None

    def log_results(self, entry: Entry) -> None:
        self._writer.add(partial(self._write_results, self._parent_id, entry))

    def log_files(self, *paths: Path) -> None:
        for path in paths:
            self._writer.add(partial(self._client.log_artifact, self._parent_id, str(path)))

    def log_with(self, write: Callable[[MlflowClient, Run], None]) -> None:
        """Have a function write to the parent run, in its turn."""
        self._writer.add(lambda: write(self._client, self._client.get_run(self._parent_id)))

    @contextmanager
    def _logging_system_metrics(self) -> Iterator[None]:
        # `mlflow.start_run` starts the same monitor, but would take over the caller's tracking URI and active run.
        monitor = SystemMetricsMonitor(self._parent_id, resume_logging=True, tracking_uri=self._uri)
        monitor.start()
        try:
            yield
        finally:
            with suppress(TimeoutError):  # it is waiting for a store that does not answer
                with_timeout(monitor.finish)

    def _close(self, status: str) -> None:
        self._writer.add(partial(self._client.set_terminated, self._parent_id, status))
        sent = self._writer.wait(OUTAGE_SECONDS, INTERRUPT_SECONDS if status == "KILLED" else float("inf"))
        if not sent or self._writer.refused_writes:
            logger.warning(
                "MLflow lacks some of this run's records. Its folder has them all, and `czsl resume` fills them in."
            )

    def _write_trial(self, trial: Trial, epochs: int, entry: Entry, is_final: bool) -> None:
        """`epochs` is how many the trial had when this write was queued. Its history may have grown since."""
        child = None if is_final else self._children.get(trial.id)
        try:
            child = child or self._open_child(trial, entry)
            if child.epochs > epochs:  # they were discarded, and their figures go with them
                self._client.delete_run(child.run_id)
                child = self._open_child(trial, entry)
            for epoch in trial.history[child.epochs : epochs]:
                self._client.log_batch(child.run_id, _metrics(epoch_metrics(epoch), epoch.number))
                child.epochs += 1
            if child.status != trial.status:
                self._write_status(child.run_id, trial, entry, is_final)
                child.status = trial.status
        except Exception:
            self._children.pop(trial.id, None)  # a write may have taken effect all the same, so ask again
            raise
        self._children[trial.id] = child

    def _write_status(self, run_id: str, trial: Trial, entry: Entry, is_final: bool) -> None:
        stored = self._client.get_run(run_id)
        error = {"error": trial.error[:5000]} if trial.error else {}
        if is_final or stored.data.tags.get("status") != trial.status:  # else it would overwrite an evaluation's score
            self._write_results(run_id, entry)
        self._client.log_batch(run_id, tags=_tags({"status": trial.status, **error}))
        if "error" in stored.data.tags and not error:
            self._client.delete_tag(run_id, "error")
        status = MLFLOW_STATUS[trial.status]
        if stored.info.status == status:
            return
        if status == "RUNNING":
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status)

    def _write_results(self, run_id: str, entry: Entry) -> None:
        stored = self._client.get_run(run_id).data.metrics
        new = [metric for metric in _metrics(entry.metrics) if stored.get(metric.key) != metric.value]
        self._client.log_batch(run_id, new, tags=_tags(entry.tags))

    def _open_child(self, trial: Trial, entry: Entry) -> _ChildRun:
        run_id = self._open(f"{self._info.id}/{trial.id}", entry, {PARENT_TAG: self._parent_id})
        logged_epochs = max((point.step for point in self._client.get_metric_history(run_id, LAST_CURVE)), default=0)
        return _ChildRun(run_id, logged_epochs)

    def _open(self, key: str, entry: Entry, tags: Mapping[str, str]) -> str:
        """Find the run with this key, or make it, and return its id.

        MLflow cannot change a parameter. So a new value is logged as the tag `resumed.NAME`, or, if it is one of the
        entry's `final_params`, the run is deleted and made again.
        """
        matches = self._client.search_runs([self._experiment_id], f"tags.`{KEY_TAG}` = '{key}'")
        run = matches[0] if matches else None
        params = {name: _text(value) for name, value in {**entry.params, **entry.final_params}.items()}
        if run and _changed(run, params).keys() & entry.final_params.keys():
            self._client.delete_run(run.info.run_id)
            run = None
        tags = {**tags, KEY_TAG: key, "run": self._name}
        if not run:
            run = self._client.create_run(self._experiment_id, None, tags | source_tags(self._info), entry.name)
        run_id = str(run.info.run_id)

        new_params = [Param(name, text) for name, text in params.items() if name not in run.data.params]
        resumed_tags = {f"resumed.{name}": text for name, text in _changed(run, params).items()}
        # Existing tags stay, since they describe the metrics that are logged already.
        described = {**flatten(self._info.model_dump(include={"data", "versions"})), **entry.tags}
        new_tags = {name: value for name, value in described.items() if name not in run.data.tags}
        self._client.log_batch(run_id, params=new_params, tags=_tags(new_tags | resumed_tags | tags))
        if not (run.inputs and run.inputs.dataset_inputs):
            self._client.log_inputs(run_id, [data_input(self._info)])
        return run_id


def _changed(run: Run, params: Mapping[str, str]) -> dict[str, str]:
    """Those of the parameters for which the run has another value."""
    return {name: text for name, text in params.items() if run.data.params.get(name, text) != text}


def _metrics(figures: Mapping[str, float], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(key, float(value), now, step) for key, value in figures.items()]


def _tags(values: Mapping[str, Any]) -> list[RunTag]:
    return [RunTag(key, _text(value)) for key, value in values.items()]


def _text(value: object) -> str:
    """Every parameter and tag passes here. MLflow takes only UTF-8, which a path need not be."""
    return without_credentials(str(value)).encode(errors="backslashreplace").decode()


def source_tags(info: RunInfo) -> dict[str, str]:
    """The user, czsl's commit, and the script. In place of a script, the notebook, or else the function called."""
    script = Path("".join(sys.argv[:1]))
    if script.is_file() and not script.name.startswith("ipykernel"):
        name = str(script.absolute())
    else:
        name = os.environ.get("JPY_SESSION_NAME") or "".join(info.commands[-1:]).partition("(")[0]
    tags = {**DefaultRunContext().tags(), "mlflow.source.name": printable(name)}
    commit = info.versions.get("commit", "").removesuffix("-dirty")
    return tags | ({"mlflow.source.git.commit": commit} if commit else {})


def data_input(info: RunInfo) -> DatasetInput:
    source = without_credentials(info.source or info.data.name)
    kind = source.partition(":")[0] if is_uri(source) else "local"
    dataset = Dataset(info.data.name, info.data.fingerprint[:32], kind, json.dumps({"uri": source}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
