"""`czsl ui`."""

import webbrowser
from pathlib import Path

import tyro

from czsl_platform.cli.output import out
from czsl_platform.runs.places import RUNS
from czsl_platform.tracking.ui import serve


def main(argv: list[str]) -> None:
    tyro.cli(ui, prog="czsl ui", args=argv)


def ui(runs: Path = RUNS, /, port: int = 5000, browser: bool = True) -> None:
    """Open the MLflow UI on the runs, until Ctrl-C.

    Args:
        runs: The folder that holds mlflow.db, or a run in it.
        port: The port on 127.0.0.1.
        browser: Open the page in a browser.
    """

    def show(url: str) -> None:
        out.print(url, soft_wrap=True)
        if browser:
            webbrowser.open(url)

    serve(runs, port, show)
