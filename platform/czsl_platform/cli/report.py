"""`czsl report RUN...`."""

from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.errors import InputError
from czsl_models.io.files import write_bytes
from czsl_platform.cli.output import out as screen
from czsl_platform.report.writing import check_export, check_page, write_export
from czsl_platform.runs.folder import REPORT_FILE, RunFolder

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
        screen.print("\n".join(shared.verdict), soft_wrap=True)
    screen.print(f"Report: {target}", soft_wrap=True)
    if export:
        write_export(export, files)
        screen.print(f"Tables and plots: {export}", soft_wrap=True)
