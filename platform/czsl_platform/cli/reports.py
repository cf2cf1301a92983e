"""The commands that show finished runs: `report` and `ui`."""

import logging
import webbrowser
from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.errors import InputError
from czsl_models.io.files import write_bytes
from czsl_platform.cli.output import print_text
from czsl_platform.report.writing import check_export, check_page, write_export
from czsl_platform.runs.folder import REPORT_FILE, RunFolder
from czsl_platform.runs.paths import RUNS
from czsl_platform.tracking.ui import find_store, serve

COMPARISON_FILE = "comparison.html"


def report(
    runs: Annotated[list[Path], tyro.conf.arg(metavar="RUN...")], /, out: Path | None = None, export: Path | None = None
) -> None:
    """Draw the report of a finished run again, or of several side by side.

    Args:
        runs: The runs' folders.
        out: The page to write. None is RUN/report.html for one run, and comparison.html for several.
        export: A folder for the tables as CSV, Markdown and LaTeX, and the plots as PDF. No file of yours is replaced.
    """
    if not runs:
        raise InputError("name one or more runs: czsl report RUN...")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} must end in .html")
    target = out or (runs[0] / REPORT_FILE if len(runs) == 1 else Path(COMPARISON_FILE))
    is_the_runs_own = len(runs) == 1 and target.resolve() == (runs[0] / REPORT_FILE).resolve()
    if not is_the_runs_own:
        check_page(target)

    from jinja2 import UndefinedError

    from czsl_platform.cli.results import print_table
    from czsl_platform.report import page

    folders = [RunFolder(run.resolve()) for run in runs]
    try:
        html = page.render(folders)
    except (LookupError, AttributeError, TypeError, ValueError, UndefinedError) as error:
        raise InputError(f"the records of {' or '.join(map(str, runs))} are damaged ({error!r})") from None
    files = page.export(folders) if export else {}
    if export:
        check_export(export, files)
    write_bytes(target, html)
    if len(runs) > 1:
        shared = page.SideBySide(page.read_runs(folders))
        for name in ("leaderboard", "promises"):
            if name in shared.tables:
                print_table(shared.tables[name])
        print_text("\n".join(shared.verdict))
    print_text(f"Report: {target}")
    if export:
        write_export(export, files)
        print_text(f"Tables and plots: {export}")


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
        print_text(site + pages.table)
        if pages.parent:
            logging.getLogger(__name__).info(f"The run's results and files: {site}{pages.parent}")
        if browser:
            webbrowser.open(site + pages.table)

    serve(uri, port, show)
