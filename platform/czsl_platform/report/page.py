"""Putting the page together, and exporting its parts."""

import base64
import json
import logging
from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.figure import Figure

from czsl_models.io.files import Files
from czsl_platform.report import answer, model_plots, search_plots, sentences
from czsl_platform.report.comparison import Comparison
from czsl_platform.report.drawing import as_bytes, plot_style
from czsl_platform.report.finished_run import FinishedRun, run_tables
from czsl_platform.report.paper_table import run_table, table_files
from czsl_platform.report.private_paths import cut_in_code, cut_in_prose, picture_name
from czsl_platform.report.tables import Table
from czsl_platform.report.templates import fill_template
from czsl_platform.runs.folder import RunFolder

Plots = dict[str, Callable[[], Figure | None]]  # each gives None if the run has nothing to show in it

logger = logging.getLogger(__name__)


def render(folders: Sequence[RunFolder]) -> bytes:
    runs = read_runs(folders)
    parts = [
        {
            "run": run,
            "headline": sentences.headline(run.summary),
            "findings": sentences.findings(run.summary),
            "answer": answer.details(run.summary) if run.summary.fit else {},
            "breakdown": answer.breakdown(run.summary.expected) if run.summary.expected else [],
            "tables": run_tables(run),
            "plots": _as_sources(_draw(_plots(run), "svg")),
            "commands": cut_in_code("\n".join(run.commands)),
            "config": cut_in_code(json.dumps(run.config, indent=2, ensure_ascii=False)),
        }
        for run in runs
    ]
    together = None
    if len(runs) > 1:
        comparison, plots = Comparison(runs), _as_sources(_draw(_shared_plots(runs), "svg"))
        together = {"verdict": comparison.verdict(), "tables": comparison.tables(), "plots": plots}
    return fill_template("page.html.jinja", cut_in_prose, parts=parts, together=together, name_of=picture_name)


def export(folders: Sequence[RunFolder]) -> Files:
    """The tables as CSV, Markdown and LaTeX, and the plots as PDF. Of several runs, each has a numbered folder."""
    runs = read_runs(folders)
    files = {}
    if len(runs) > 1:
        comparison = Comparison(runs)
        files = _files(comparison.tables(), _shared_plots(runs)) | {"comparison.tex": comparison.latex()}
    for number, run in enumerate(runs, 1):
        own = _files(run_tables(run), _plots(run))
        if run.trials:
            own |= {"results.tex": run_table(run.summary)} if run.summary.best else table_files(run.summary)
        prefix = f"{number}-{run.folder.path.name}/" if len(runs) > 1 else ""
        files |= {prefix + name: each for name, each in own.items()}
    return files


def read_runs(folders: Sequence[RunFolder]) -> list[FinishedRun]:
    names = [folder.path.name for folder in folders]
    return [
        FinishedRun.read(folder, name if names.count(name) == 1 else f"{folder.path.parent.name}/{name}")
        for folder, name in zip(folders, names, strict=True)
    ]


def _plots(run: FinishedRun) -> Plots:
    plots: Plots = {"training": partial(search_plots.training, run), "search": partial(search_plots.search, run)}
    plots = plots if run.trials else {}
    plots["reliability"] = partial(model_plots.reliability, run)
    plots["precision"] = partial(model_plots.precision, run)
    if run.insights:
        plots["curves"] = partial(model_plots.curves, [run])
        plots["accuracy"] = partial(model_plots.accuracy_map, run)
        plots["features"] = partial(model_plots.feature_map, run)
        plots["experts"] = partial(model_plots.expert_load, run)
        plots["members"] = partial(model_plots.members, run)
    return plots


def _shared_plots(runs: list[FinishedRun]) -> Plots:
    with_curves = [run for run in runs if run.insights]
    return {"curves": partial(model_plots.curves, with_curves)} if len(with_curves) > 1 else {}


def _draw(plots: Plots, kind: str) -> dict[str, bytes]:
    drawn = {}
    with plot_style():
        for name, plot in plots.items():
            try:
                if figure := plot():
                    drawn[name] = as_bytes(figure, kind)
            except Exception as error:  # the rest of the report is still worth having
                logger.warning(f"the report lacks its plot {name!r}, which could not be drawn ({error!r})")
    return drawn


def _as_sources(drawn: dict[str, bytes]) -> dict[str, str]:
    return {name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in drawn.items()}


def _files(tables: dict[str, Table], plots: Plots) -> Files:
    files = {f"{name}.pdf": pdf for name, pdf in _draw(plots, "pdf").items()}
    for name, table in tables.items():
        files |= {f"{name}.csv": table.csv(), f"{name}.md": table.markdown(), f"{name}.tex": table.latex()}
    return files
