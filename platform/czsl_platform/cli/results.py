"""Results, for a person at a terminal."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table as Grid
from rich.text import Text

from czsl_models.core.results import SelectionMetric
from czsl_models.saved.tagging_results import Accuracies, LabelResult
from czsl_platform.cli.output import out
from czsl_platform.report import experiment_results, fit_results, sentences
from czsl_platform.report.tables import Cell, ReportTable, as_text, interval_text
from czsl_platform.runs.folder import HELD_OUT_FILE, REPORT_FILE
from czsl_platform.runs.paths import DATABASE, sqlite_uri
from czsl_platform.runs.records import Acceptance, Figures, FitSummary, Row, RunSummary, Summary, TrialResult
from czsl_platform.runs.trial import format_params

SHOWN = (*experiment_results.TEST_METRICS, "hm_exact", "state_acc", "object_acc")
SUGGESTIONS_SHOWN = 3  # the report has them all


def print_metrics(title: str, figures: Figures) -> None:
    metrics = figures.metrics
    out.print(f"{title}\n{sentences.counts(figures)}", soft_wrap=True)
    table = Grid("metric", "percent", "95% interval", box=box.SIMPLE_HEAD)
    for name in filter(metrics.__contains__, SHOWN):
        mean, _, interval = metrics[name]
        table.add_row(name, f"{mean:.2f}", interval_text(interval) if interval else "")
    out.print(table)
    if not any(figures.interval.values()):
        out.print(f"There is no interval: {sentences.NEEDED}.", soft_wrap=True)
    if "bias" in metrics:
        out.print(f"Top-{figures.topk}; hm is at the bias {metrics['bias'].mean:.4g}, which these labels chose.")
    if saved := figures.at_saved_bias:
        parts = "; ".join(f"{key} {as_text(accuracy)}" for key in ("seen", "unseen") if (accuracy := saved.figure(key)))
        mean, _, interval = saved.metrics["accuracy"]
        bounds = f" ({interval_text(interval)})" if interval else ""
        out.print(f"Accuracy at the bias chosen on validation: {mean:.1f}%{bounds}; {parts}", soft_wrap=True)


def print_summary(summary: Summary) -> None:
    """The ending of an experiment."""
    if summary.top:
        _print_search(summary, summary.top)
    else:
        _print_study(summary)
    _print_places(summary)
    for sentence in sentences.findings(summary):
        out.print(sentence, soft_wrap=True)
    out.print(sentences.headline(summary), style="bold", soft_wrap=True)


def _print_search(summary: Summary, top: list[TrialResult]) -> None:
    best, metric = top[0], SelectionMetric.parse(summary.metric)
    rows = [*(Row.of(f"trial {result.trial}", result) for result in top), *experiment_results.rows_of(summary)[1:]]
    lines: list[list[Cell]] = [[row.label, *experiment_results.figures(row, metric.world, metric.key)] for row in rows]
    caption = experiment_results.results_table(summary).caption
    caption += f" This is the {metric.world} world; the report has all three."
    print_table(ReportTable(caption, ("model", *experiment_results.figure_names(metric.key)), lines))
    by = "" if metric == SelectionMetric() else f" by {summary.metric}"
    out.print(f"Winner, chosen on validation{by}: trial {best.trial} {format_params(best.params)}", soft_wrap=True)
    out.print(f"Saved model: {Path(summary.folder, 'best')}", soft_wrap=True)


def _print_study(summary: Summary) -> None:
    has_models = summary.kind == "compare"  # a comparison's leaderboard is its only table
    if not has_models:
        print_table(experiment_results.results_table(summary, [SelectionMetric.parse(summary.metric).world]))
    if len(summary.rows) > (0 if has_models else 1):
        print_table(experiment_results.study_leaderboard(summary))
    out.print(f"Tables of all three worlds: {Path(summary.folder, 'results')}.md, .csv and .tex", soft_wrap=True)


def print_fit(summary: FitSummary) -> None:
    """The ending of a fit: its promise, the first of its advice, its files, and the commands that come next."""
    fit, folder = summary.fit, Path(summary.folder)
    print_promise(summary.expected, fit.accepted, fit.labels)
    growth = fit_results.growth(fit)
    if growth:
        out.print("\n  ".join(["\nAccuracy against the number of labels:", *growth]), soft_wrap=True)
    suggestions = fit_results.photograph_next(fit)[:SUGGESTIONS_SHOWN]
    if suggestions:
        out.print("\n  ".join(["\nPhotograph next, about ten of each:", *suggestions]), soft_wrap=True)
    if fit.mistakes and (folder / REPORT_FILE).exists():
        out.print(
            "\nThe report shows each name's errors, the surest mistakes, and any labels to check.", soft_wrap=True
        )

    trained = f"{summary.model}, {fit_results.trained_on(summary)}"
    out.print(f"\nSaved model: {folder / 'best'} ({trained})", soft_wrap=True)
    for line in fit_results.left_out_lines(fit):
        out.print(f"  {line}", soft_wrap=True)
    if (folder / HELD_OUT_FILE).exists():
        out.print(f"Each picture's held-out answer: {folder / HELD_OUT_FILE}", soft_wrap=True)
    _print_places(summary)

    model = shlex.quote(str(folder / "best"))
    out.print(f"\nLabel new pictures: czsl predict {model} PICTURES", soft_wrap=True)
    out.print(f"Check it on later ones: czsl evaluate {model} --data later.csv", soft_wrap=True)


def print_promise(expected: Accuracies, accepted: Sequence[Acceptance], labels: Sequence[LabelResult] = ()) -> None:
    """What to expect of a fitted or refitted model. `labels` add a note on each set and scale."""
    out.print(f"\n{fit_results.promise(expected)}", style="bold", soft_wrap=True)
    if accepted:
        print_table(fit_results.accepted_table(expected, accepted))
    for line in (*fit_results.label_notes(labels), *fit_results.breakdown(expected)):
        out.print(f"- {line}", soft_wrap=True)


def print_table(table: ReportTable) -> None:
    """Print a table, with each interval beneath its figure."""
    out.print(f"\n{table.caption}", soft_wrap=True)
    grid = Grid(box=box.SIMPLE_HEAD, padding=0, pad_edge=False)
    for column, name in enumerate(table.header):
        grid.add_column(name.replace(" ", "\n", 1), justify="left" if column < table.labels else "right")
    for row in table.parts:
        grid.add_row(*(Text.assemble(value, (f"\n{interval}" if interval else "", "dim")) for value, interval in row))
    # At its own width: a narrow terminal may fold a line, but must not cut a figure short.
    grid.width = out.measure(grid, options=out.options.update_width(1000)).maximum
    out.print(grid, crop=False)
    for note in table.notes:
        out.print(f"- {note}", soft_wrap=True)


def _print_places(summary: RunSummary) -> None:
    report = Path(summary.folder, REPORT_FILE)
    if report.exists():
        out.print(f"Report: {report}", soft_wrap=True)
    if summary.storage:
        out.print(f"Stored in: {summary.storage}", soft_wrap=True)
    uri = summary.mlflow.tracking_uri
    beside = uri == sqlite_uri(Path(summary.folder).parent / DATABASE)
    out.print(f"MLflow: czsl ui {shlex.quote(summary.folder)}" if beside else f"MLflow: {uri}", soft_wrap=True)
