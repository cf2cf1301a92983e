"""The time of each command of a tagger's life, as a user calls it, on a generated catalogue.

python -m experiments.benchmarks.every_command --pictures 200
python -m experiments.benchmarks.every_command --pictures 20000 --backbone resnet18.a1_in1k --size 32
"""

import json
import os
import socket
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import tyro
from tenacity import Retrying, stop_after_delay, wait_fixed

from czsl_models.core.model_config import SIGLIP
from czsl_platform.cluster.environment import library_environment
from experiments.benchmarks.commands import CHECKOUT, run_czsl
from experiments.benchmarks.fit_time import write_catalogue

IN_A_REQUEST = 20  # pictures; MLflow's server gives a request a minute
TAG = (
    "import sys, czsl, pandas; czsl.load(sys.argv[1]).tag(pandas.read_csv(sys.argv[2])['path'].map(sys.argv[3].format))"
)


def main(pictures: int = 200, backbone: str = SIGLIP, size: int | None = None, only: tuple[str, ...] = ()) -> None:
    """Print each command's time. Each is a new process, and no features are stored when the fit begins.

    Args:
        pictures: How many every command is given. `evaluate` and `audit` find their features stored.
        backbone: The frozen network.
        size: Of the pictures, in pixels. None is the default of a fit.
        only: The commands to time beside the fit. With none, all are timed.
    """
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CZSL_CACHE"] = str(folder / "cache")
        table, model = write_catalogue(folder, pictures), folder / "run/best"
        columns = ["--label", "colour", "--label", "product"]
        network = ["--backbone", backbone, "--pictures.size", size]
        tag = [sys.executable, "-c", TAG, model, table, f"{folder}/{{}}"]
        commands: dict[str, Callable[[], object]] = {
            "check": lambda: run_czsl("data", "check", table, *columns),
            "fit": lambda: run_czsl("fit", table, *columns, *network, "--out", folder / "run"),
            "audit": lambda: run_czsl("data", "audit", table, *columns, *network, "--out", folder / "audit.html"),
            "evaluate": lambda: run_czsl("evaluate", model, "--data", table),
            "predict": lambda: run_czsl("predict", model, table, "--out", folder / "labels.parquet"),
            "tag": lambda: subprocess.run(list(map(str, tag)), cwd=CHECKOUT, check=True),
            "export": lambda: run_czsl("export", model, "--out", folder / "model.onnx"),
            "serve": lambda: _serve(folder / "run", sorted(folder.glob("*.jpg"))),
        }
        for command, work in commands.items():
            if command == "fit" or command in (only or commands):
                start, used = time.monotonic(), _cpu_seconds_of_children()
                work()
                seconds, cpu_seconds = time.monotonic() - start, _cpu_seconds_of_children() - used
                print(f"{command}: {seconds:.1f} s, and {cpu_seconds:.1f} s of CPU time", flush=True)


def _serve(run: Path, files: list[Path]) -> None:
    """Start MLflow's server on the run's model, send it the pictures, and stop it. Its CPU time is printed here."""
    where = json.loads((run / "summary.json").read_bytes())["mlflow"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["mlflow", "models", "serve", "-m", f"runs:/{where['run_id']}/model", "--env-manager", "local"]
    opener, address = build_opener(ProxyHandler({})), f"http://127.0.0.1:{port}"
    with library_environment():
        environment = os.environ | {"MLFLOW_TRACKING_URI": where["tracking_uri"]}
    quiet = subprocess.DEVNULL
    server = psutil.Popen([*command, "--port", str(port)], env=environment, stdout=quiet, stderr=quiet)
    try:
        Retrying(stop=stop_after_delay(300), wait=wait_fixed(0.2), reraise=True)(opener.open, f"{address}/ping")
        for start in range(0, len(files), IN_A_REQUEST):
            records = [{"image": b64encode(file.read_bytes()).decode()} for file in files[start : start + IN_A_REQUEST]]
            body = json.dumps({"dataframe_records": records}).encode()
            opener.open(Request(f"{address}/invocations", body, {"Content-Type": "application/json"})).read()
    finally:
        processes = [server, *server.children(recursive=True)]
        print(f"the server took {sum(sum(process.cpu_times()[:2]) for process in processes):.1f} s of CPU time")
        for process in processes:
            process.kill()


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    tyro.cli(main)
