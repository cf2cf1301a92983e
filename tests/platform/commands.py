"""Running czsl as a user does, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient

from czsl_platform.cluster.environment import local_cluster_variables

CHECKOUT = Path(__file__).parents[2]
CZSL = [Path(sys.executable).with_name("czsl")]
SCRIPT = [sys.executable, CHECKOUT / "experiments" / "sweep_eva.py"]
SMALL = ["--train.batch-size", 8, "--train.precision", "float32", "--cpus-per-worker", 1, "--gpus-per-worker", 0]
PATIENCE = 400  # seconds; only a hang takes so long


@contextmanager
def started(*command, cwd):
    with local_cluster_variables() as variables:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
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


def run(*command, cwd, code=0):
    with started(*command, cwd=cwd) as process:
        return finish(process, code)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if title in " ".join(child.cmdline()) else []
    return found


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def mlflow_runs(uri):
    """The client, and the store's runs by name."""
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("czsl").experiment_id])
    return client, {run.info.run_name: run for run in runs}
