"""Putting the page together, and exporting its parts."""

import base64
import json
import logging
from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.figure import Figure

from czsl_models.data.findings import printable
from czsl_models.io.files import Files
from czsl_platform.report import fit_results, plots
from czsl_platform.report.comparison import Comparison
from czsl_platform.report.finished_run import FinishedFit, FinishedRun
from czsl_platform.report.html_pages import fill_template
from czsl_platform.report.paper_table import run_table, table_files
from czsl_platform.report.private_paths import cut_in_code, cut_in_prose
from czsl_platform.report.tables import ReportTable
from czsl_platform.runs.folder import RunFolder

Drawers = dict[str, Callable[[], Figure | None]]  # for each plot, by its name, the function that draws it

logger = logging.getLogger(__name__)


class SideBySide:
    """What a report on several runs says of them together: how the experiments rank, and what the fits promise."""

    def __init__(self, runs: Sequence[FinishedRun | FinishedFit]) -> None:
        experiments = [run.experiment for run in runs if run.experiment]
        fits = [(run.name, run.summary) for run in runs if isinstance(run, FinishedFit)]
        self.verdict: list[str] = []
        self.tables: dict[str, ReportTable] = {}
        self.drawers: Drawers = {}
        self.paper_files: Files = {}
        if len(experiments) > 1:
            comparison = Comparison(experiments)
            self.verdict += comparison.verdict()
            self.tables |= comparison.tables()
            self.paper_files["comparison.tex"] = comparison.latex()
        with_curves = [run for run in experiments if run.insights]
        if len(with_curves) > 1:
            self.drawers["curves"] = partial(plots.curves, with_curves)
        if fits:
            self.tables["promises"] = fit_results.promises_table(fits)
            self.verdict.append(fit_results.NOT_RANKED)


def render(folders: Sequence[RunFolder]) -> bytes:
    """The page of one finished run, or of several side by side."""
    runs = read_runs(folders)
    parts = [
        {
            "run": run,
            "tables": run.tables(),
            "plots": _as_sources(_draw(_plots(run), "svg")),
            "commands": cut_in_code("\n".join(run.folder.info().commands)),
            "config": cut_in_code(json.dumps(run.folder.spec().config, indent=2, ensure_ascii=False)),
        }
        for run in runs
    ]
    together = None
    if len(runs) > 1:
        shared = SideBySide(runs)
        sources = _as_sources(_draw(shared.drawers, "svg"))
        together = {"verdict": shared.verdict, "tables": shared.tables, "plots": sources}
    return fill_template("page.html.jinja", cut_in_prose, parts=parts, together=together)


def export(folders: Sequence[RunFolder]) -> Files:
    """The tables as CSV, Markdown and LaTeX, and the plots as PDF. Of several runs, each has a numbered folder."""
    runs = read_runs(folders)
    files = {}
    if len(runs) > 1:
        shared = SideBySide(runs)
        files = _files(shared.tables, shared.drawers) | shared.paper_files
    for number, run in enumerate(runs, 1):
        of_run = _files(run.tables(), _plots(run))
        if run.experiment:
            summary = run.experiment.summary
            of_run |= {"results.tex": run_table(summary)} if summary.best else table_files(summary)
        prefix = f"{number}-{run.folder.path.name}/" if len(runs) > 1 else ""
        files |= {prefix + name: content for name, content in of_run.items()}
    return files


def read_runs(folders: Sequence[RunFolder]) -> list[FinishedRun | FinishedFit]:
    """Each is named after its folder, and also after that one's parent if the name is not enough."""
    names = [folder.path.name for folder in folders]
    runs: list[FinishedRun | FinishedFit] = []
    for folder, name in zip(folders, names, strict=True):
        folder.info()  # which refuses any other folder
        folder.check_finished()
        title = printable(name if names.count(name) == 1 else f"{folder.path.parent.name}/{name}")
        if folder.is_fit:
            runs.append(FinishedFit.read(folder, title))
        else:
            runs.append(FinishedRun.read(folder, title, folder.summary()))
    return runs


def _plots(run: FinishedRun | FinishedFit) -> Drawers:
    drawers = _experiment_plots(run.experiment) if run.experiment else {}
    if isinstance(run, FinishedFit):
        drawers["reliability"] = partial(plots.reliability, run.summary.fit.reliability)
        drawers["precision"] = partial(plots.precision, run.summary)
    return drawers


def _experiment_plots(run: FinishedRun) -> Drawers:
    drawers: Drawers = {
        "training": partial(plots.training, run),
        "search": partial(plots.search, run),
        "reliability": lambda: plots.reliability(run.reliability),
    }
    if run.insights:
        drawers["curves"] = partial(plots.curves, [run])
        drawers["accuracy"] = partial(plots.accuracy_map, run)
        drawers["features"] = partial(plots.feature_map, run)
        drawers["experts"] = partial(plots.expert_load, run)
        drawers["members"] = partial(plots.members, run)
    return drawers


def _draw(drawers: Drawers, kind: str) -> dict[str, bytes]:
    drawn = {}
    with plots.plot_style():
        for name, draw in drawers.items():
            try:
                figure = draw()
                if figure:
                    drawn[name] = plots.as_bytes(figure, kind)
            except Exception as error:  # the rest of the report is still worth having
                logger.warning(f"the report lacks its plot {name!r}, which could not be drawn ({error!r})")
    return drawn


def _as_sources(drawn: dict[str, bytes]) -> dict[str, str]:
    return {name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in drawn.items()}


def _files(tables: dict[str, ReportTable], drawers: Drawers) -> Files:
    files = {f"{name}.pdf": pdf for name, pdf in _draw(drawers, "pdf").items()}
    for name, table in tables.items():
        files |= {f"{name}.csv": table.csv(), f"{name}.md": table.markdown(), f"{name}.tex": table.latex()}
    return files
