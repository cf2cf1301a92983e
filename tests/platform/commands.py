"""Running czsl as a user does, in a process of its own."""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import mlflow
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient

from czsl_models.core.results import Epoch, Metrics
from czsl_platform.cluster.environment import local_cluster_variables
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.records import TrialSpec
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial

CHECKOUT = Path(__file__).parents[2]
CZSL = [Path(sys.executable).with_name("czsl")]
RAY = [Path(sys.executable).with_name("ray")]
SCRIPT = [sys.executable, CHECKOUT / "experiments" / "sweep_eva.py"]
SMALL = ["--train.batch-size", 8, "--train.precision", "float32", "--cpus-per-worker", 1, "--gpus-per-worker", 0]
SMALL += ["--train.least-steps", 1]
PATIENCE = 400  # seconds; only a hang takes so long


@contextmanager
def started(*command, cwd, env=None, log=None):
    """A process that says much, or runs for long, needs a `log` file in place of the pipes."""
    with local_cluster_variables() as variables:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=os.environ | variables | (env or {}),
            stdin=subprocess.PIPE,
            stdout=log or subprocess.PIPE,
            stderr=log or subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def finish(process, code=0):
    """Its standard output and error."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == code, errors
    assert "Traceback" not in errors, errors
    return output, errors


def run(*command, cwd, code=0, env=None):
    with started(*command, cwd=cwd, env=env) as process:
        return finish(process, code)


def wait_for(condition, process=None):
    """A `process` must not end meanwhile."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        assert not process or process.poll() is None, process.communicate()
        time.sleep(0.1)
    return result


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if title in " ".join(child.cmdline()) else []
    return found


def addresses(processes):
    """Both ends of all their sockets."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            ends = (end for link in process.net_connections() for end in (link.laddr, link.raddr) if end)
            found |= {ipaddress.ip_address(end.ip) for end in ends}
    assert found
    return {getattr(address, "ipv4_mapped", None) or address for address in found}


def assert_all_end(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != "zombie"

    wait_for(lambda: not any(map(alive, processes)))


def process_state():
    """What a call of the Python API must leave as it was."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
    return set(threading.enumerate()), list(map(signal.getsignal, numbers)), dict(os.environ)


@contextmanager
def before_storing(action):
    """In this process, call `action(trial, count)` each time that files of a trial are about to be stored."""
    store, counts = RunFolder.put_trial_files, Counter()

    def put_trial_files(folder, trial, files):
        counts[trial] += 1
        action(trial, counts[trial])
        store(folder, trial, files)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunFolder, "put_trial_files", put_trial_files)
        yield


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def epoch(number, area):
    val = Metrics(**dict.fromkeys(Metrics.model_fields, 1) | {"auc_exact": area})
    return Epoch(number=number, losses={"loss": 1 / number}, val=val, score=area, seconds=0.1)


def trial(number, status, *areas, params=None, planned=3, error=None, row="eva"):
    made = Trial(TrialSpec(id=number, row=row, fold=None, seed=0, params=params or {}), planned, status, error=error)
    for count, area in enumerate(areas, 1):
        made.add(epoch(count, area))
    return made


def run_spec(model="eva", kind="sweep", rows=None, **options):
    return RunSpec.parse(
        {"kind": kind, "subject": model, "rows": rows or {model: {}}, "model": {"name": model}} | options
    )


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def mlflow_runs(uri):
    """The client, and the store's runs by name."""
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("czsl").experiment_id])
    return client, {run.info.run_name: run for run in runs}


def through_mlflow(finished, paths, **params):
    """The rows that a run's logged model gives. `tracking/test_model.py` loads one in a process of its own."""
    place = finished.summary["mlflow"]
    table = pd.DataFrame({"image": [Path(path).read_bytes() for path in paths]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", place["tracking_uri"])
        patch.setattr(sys, "path", list(sys.path))  # to which MLflow adds the model's copy of the code
        model = mlflow.pyfunc.load_model(f"runs:/{place['run_id']}/model")
    return json.loads(model.predict(table, params=params).to_json(orient="records"))


def assert_recorded_once(summary, epochs, uri=None):
    """MLflow has the sweep as finished, with each trial once and each of its epochs once."""
    client, place = MlflowClient(uri or summary["mlflow"]["tracking_uri"]), summary["mlflow"]
    parents = client.search_runs([place["experiment_id"]], f"run_name = '{Path(summary['folder']).name}'")
    assert [(run.info.run_id, run.info.status) for run in parents] == [(place["run_id"], "FINISHED")]
    children = client.search_runs([place["experiment_id"]], f"tags.mlflow.parentRunId = '{place['run_id']}'")
    children.sort(key=lambda run: run.info.run_name)
    expected = [(f"trial-{number}", "FINISHED") for number in range(len(epochs))]
    assert [(run.info.run_name, run.info.status) for run in children] == expected
    assert [(trial["id"], trial["epochs"]) for trial in summary["trials"]] == list(enumerate(epochs))
    for child, count in zip(children, epochs, strict=True):
        steps = [point.step for point in client.get_metric_history(child.info.run_id, "val/auc_exact")]
        assert sorted(steps) == list(range(1, count + 1))


def repeated_epochs(log):
    """For each restart in a log, how many epochs that were on record had to be trained again."""
    restarts = re.findall(r"(trial \d+) goes on after epoch (\d+)\n(?=[\s\S]*?\1 epoch (\d+)/)", log)
    return [max(int(next_new) - 1 - int(kept), 0) for _, kept, next_new in restarts]
