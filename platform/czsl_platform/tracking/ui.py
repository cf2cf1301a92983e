"""MLflow's own UI, on loopback, opened where the runs are."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryFile

from czsl_models.errors import InputError, RunError
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.tracking import store

HOST = "127.0.0.1"
START_SECONDS = 120
SERVER_SWITCHES = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # its job runners take gigabytes, and czsl gives them no work
    "AWS_EC2_METADATA_DISABLED": "true",
}


def serve(runs: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `on_ready` gets the address of the page to open."""
    uri = store.sqlite_uri(_find_database(runs))
    _check_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    logging.getLogger(__name__).info("Starting MLflow")
    with TemporaryFile("w+") as log:
        # A session of its own, so that its helper processes can be ended with it.
        server = subprocess.Popen(
            command, env=os.environ | SERVER_SWITCHES, stdout=log, stderr=log, start_new_session=True
        )
        try:
            if experiment := _await_experiment(server, port):
                # MLflow's front page shows no runs.
                on_ready(f"http://{HOST}:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning")
                server.wait()
            log.seek(0)
            raise RunError(f"the MLflow server did not stay up:\n{log.read()[-2000:]}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _find_database(runs: Path) -> Path:
    places = [runs / store.DATABASE]
    if runs.name == store.DATABASE or (runs / "run.json").is_file():
        places.append(runs.resolve().parent / store.DATABASE)
    for place in places:
        if place.is_file():
            return place
    raise InputError(
        f"there is no {store.DATABASE} in {runs}. Run a sweep first, or name the folder that holds the runs."
    )


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"the port {port} cannot be used ({error}). Give another with --port.") from None


def _await_experiment(server: subprocess.Popen[bytes], port: int) -> str | None:
    """The number of czsl's experiment, once the server answers."""
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", f"/api/2.0/mlflow/experiments/get-by-name?experiment_name={EXPERIMENT}")
            response = connection.getresponse()
            return str(json.load(response)["experiment"]["experiment_id"]) if response.status == 200 else "0"
        time.sleep(0.5)
    return None
