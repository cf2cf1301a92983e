"""Serving MLflow's own UI on loopback. Importing this does not import MLflow."""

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

import psutil

from czsl_models.errors import InputError, RunError
from czsl_platform.runs.folder import RUN_FILE, RunFolder
from czsl_platform.runs.paths import DATABASE, sqlite_file, sqlite_uri

HOST = "127.0.0.1"
START_SECONDS = 120
SERVER_SWITCHES = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # its job runners take gigabytes, and czsl gives them no work
    "AWS_EC2_METADATA_DISABLED": "true",
}


def find_store(path: Path) -> tuple[str, str | None]:
    """The URI of the store at, in or beside a path. If the path is a run's folder, also the key of that run."""
    info = RunFolder(path).info() if (path / RUN_FILE).is_file() else None
    folder = path.resolve().parent if info or path.name == DATABASE else path
    database = folder / DATABASE
    if info and info.tracking_uri and sqlite_file(info.tracking_uri) != database:
        raise InputError(f"this run is recorded in {info.tracking_uri}, and `czsl ui` serves only a folder's own store")
    if not database.is_file():
        raise InputError(
            f"there is no {DATABASE} in {database.parent}. Run a sweep first, or name the folder that holds the runs."
        )
    return sqlite_uri(database), info.id if info else None


def serve(uri: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve a store until Ctrl-C. `on_ready` gets the server's address."""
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
            if _comes_up(server, port):
                on_ready(f"http://{HOST}:{port}")
                server.wait()
            log.seek(0)
            raise RunError(f"the MLflow server did not stay up:\n{log.read()[-2000:]}")
        finally:
            _end(server)


def _end(server: subprocess.Popen[bytes]) -> None:
    """End the server and its helper processes."""
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if hasattr(os, "killpg"):
            os.killpg(server.pid, signal.SIGTERM)
        else:  # Windows
            parent = psutil.Process(server.pid)
            for process in [*parent.children(recursive=True), parent]:
                process.terminate()
    server.wait()


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"the port {port} cannot be used ({error}). Give another with --port.") from None


def _comes_up(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        time.sleep(0.2)
    return False
