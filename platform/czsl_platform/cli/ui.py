"""`czsl ui`."""

import logging
import webbrowser
from pathlib import Path

from czsl_platform.cli.output import out
from czsl_platform.runs.places import RUNS
from czsl_platform.tracking.ui import find_store, serve


def ui(runs: Path = RUNS, /, experiment: str | None = None, port: int = 5000, browser: bool = True) -> None:
    """Open the MLflow UI on the trials, the best first, until Ctrl-C.

    Args:
        runs: A run's folder, for its trials alone; or the folder that holds mlflow.db, for a whole experiment.
        experiment: The experiment to show. None is that of the latest run.
        port: The port on 127.0.0.1.
        browser: Open the page in a browser.
    """
    uri, key = find_store(runs)
    from czsl_platform.tracking.client import find_artifacts  # these import MLflow
    from czsl_platform.tracking.view import save_view

    find_artifacts(uri)
    pages = save_view(uri, experiment, key)

    def show(site: str) -> None:
        out.print(site + pages.table, soft_wrap=True)
        if pages.parent:
            logging.getLogger(__name__).info(f"The run's results and files: {site}{pages.parent}")
        if browser:
            webbrowser.open(site + pages.table)

    serve(uri, port, show)
