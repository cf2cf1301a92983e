"""`czsl ui`: MLflow's own UI, on loopback, opened where the runs are."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryFile

import tyro

from czsl_models.errors import InputError, RunError
from czsl_platform.cli.output import err, out
from czsl_platform.folders.places import RUNS
from czsl_platform.tracking import store

HOST = "127.0.0.1"
START_SECONDS = 120
SERVER_SWITCHES = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # its job runners take gigabytes, and czsl gives them no work
    "AWS_EC2_METADATA_DISABLED": "true",
}


def main(argv: list[str]) -> None:
    tyro.cli(ui, prog="czsl ui", args=argv)


def ui(runs: Path = RUNS, /, port: int = 5000, browser: bool = True) -> None:
    """Open the MLflow UI on the runs, until Ctrl-C.

    Args:
        runs: The folder that holds mlflow.db, or a run in it.
        port: The port on 127.0.0.1.
        browser: Open the page in a browser.
    """
    uri = store.sqlite_uri(_find_database(runs))
    _check_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    err.print("Starting MLflow")
    with TemporaryFile("w+") as log:
        # A session of its own, so that its helper processes can be ended with it.
        server = subprocess.Popen(
            command, env=os.environ | SERVER_SWITCHES, stdout=log, stderr=log, start_new_session=True
        )
        try:
            if experiment := _await_experiment(server, port):
                # MLflow's front page shows no runs.
                url = f"http://{HOST}:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning"
                out.print(url, soft_wrap=True)
                if browser:
                    webbrowser.open(url)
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
            connection.request("GET", f"/api/2.0/mlflow/experiments/get-by-name?experiment_name={store.EXPERIMENT}")
            response = connection.getresponse()
            return str(json.load(response)["experiment"]["experiment_id"]) if response.status == 200 else "0"
        time.sleep(0.5)
    return None
