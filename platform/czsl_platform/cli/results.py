"""Results, for a person at a terminal."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from czsl_models.core.results import SelectionMetric
from czsl_models.saved.tagging_results import Accuracies, LabelResult
from czsl_platform.cli.output import out, print_text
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
    print_text(f"{title}\n{sentences.counts(figures)}")
    table = Table("metric", "percent", "95% interval", box=box.SIMPLE_HEAD)
    for name in filter(metrics.__contains__, SHOWN):
        mean, _, interval = metrics[name]
        table.add_row(name, f"{mean:.2f}", interval_text(interval) if interval else "")
    out.print(table)
    if not any(figures.interval.values()):
        print_text(f"There is no interval: {sentences.NEEDED}.")
    if "bias" in metrics:
        out.print(f"Top-{figures.topk}; hm is at the bias {metrics['bias'].mean:.4g}, which these labels chose.")
    saved = figures.at_saved_bias
    if saved:
        parts = "; ".join(f"{key} {as_text(saved.figure(key))}" for key in ("seen", "unseen") if saved.figure(key))
        mean, _, interval = saved.metrics["accuracy"]
        bounds = f" ({interval_text(interval)})" if interval else ""
        print_text(f"Accuracy at the bias chosen on validation: {mean:.1f}%{bounds}; {parts}")


def print_summary(summary: Summary) -> None:
    """The ending of an experiment."""
    if summary.top:
        _print_search(summary, summary.top)
    else:
        _print_study(summary)
    _print_places(summary)
    for sentence in sentences.findings(summary):
        print_text(sentence)
    print_text(sentences.headline(summary), style="bold")


def _print_search(summary: Summary, top: list[TrialResult]) -> None:
    best = top[0]
    metric = SelectionMetric.parse(summary.metric)
    rows = [*(Row.of(f"trial {result.trial}", result) for result in top), *experiment_results.rows_of(summary)[1:]]
    lines: list[list[Cell]] = [[row.label, *experiment_results.figures(row, metric.world, metric.key)] for row in rows]
    caption = experiment_results.results_caption(summary)
    caption += f". This is the {metric.world} world; the report has all three."
    print_table(ReportTable(caption, ("model", *experiment_results.figure_names(metric.key)), lines))
    by = "" if metric == SelectionMetric() else f" by {summary.metric}"
    print_text(f"Winner, chosen on validation{by}: trial {best.trial} {format_params(best.params)}")
    print_text(f"Saved model: {Path(summary.folder, 'best')}")


def _print_study(summary: Summary) -> None:
    is_comparison = summary.kind == "compare"  # its leaderboard is its only table
    if not is_comparison:
        print_table(experiment_results.results_table(summary, [SelectionMetric.parse(summary.metric).world]))
    if is_comparison or len(summary.rows) > 1:
        print_table(experiment_results.study_leaderboard(summary))
    print_text(f"Tables of all three worlds: {Path(summary.folder, 'results')}.md, .csv and .tex")


def print_fit(summary: FitSummary) -> None:
    """The ending of a fit: its promise, the first of its advice, its files, and the commands that come next."""
    fit = summary.fit
    folder = Path(summary.folder)
    print_promise(summary.expected, fit.accepted, fit.labels)
    growth = fit_results.growth(fit)
    if growth:
        print_text("\n  ".join(["\nAccuracy against the number of labels:", *growth]))
    suggestions = fit_results.photograph_next(fit)[:SUGGESTIONS_SHOWN]
    if suggestions:
        print_text("\n  ".join(["\nPhotograph next, about ten of each:", *suggestions]))
    if fit.mistakes and (folder / REPORT_FILE).exists():
        print_text("\nThe report shows each name's errors, the surest mistakes, and any labels to check.")

    trained = f"{summary.model}, {fit_results.trained_on(summary)}"
    print_text(f"\nSaved model: {folder / 'best'} ({trained})")
    for line in fit_results.left_out_lines(fit):
        print_text(f"  {line}")
    if (folder / HELD_OUT_FILE).exists():
        print_text(f"Each picture's held-out answer: {folder / HELD_OUT_FILE}")
    _print_places(summary)

    model = shlex.quote(str(folder / "best"))
    print_text(f"\nLabel new pictures: czsl predict {model} PICTURES")
    print_text(f"Check it on later ones: czsl evaluate {model} --data later.csv")


def print_promise(expected: Accuracies, accepted: Sequence[Acceptance], labels: Sequence[LabelResult] = ()) -> None:
    """What to expect of a fitted or refitted model. `labels` add a note on each set and scale."""
    print_text(f"\n{fit_results.promise(expected)}", style="bold")
    if accepted:
        print_table(fit_results.accepted_table(expected, accepted))
    for line in (*fit_results.label_notes(labels), *fit_results.breakdown(expected)):
        print_text(f"- {line}")


def print_table(table: ReportTable) -> None:
    """Print a table, with each interval beneath its figure."""
    print_text(f"\n{table.caption}")
    grid = Table(box=box.SIMPLE_HEAD, padding=0, pad_edge=False)
    for column, name in enumerate(table.header):
        grid.add_column(name.replace(" ", "\n", 1), justify="left" if column < table.labels else "right")
    for row in table.parts:
        grid.add_row(*(Text.assemble(value, (f"\n{interval}" if interval else "", "dim")) for value, interval in row))
    # At its own width: a narrow terminal may fold a line, but must not cut a figure short.
    grid.width = out.measure(grid, options=out.options.update_width(1000)).maximum
    out.print(grid, crop=False)
    for note in table.notes:
        print_text(f"- {note}")


def _print_places(summary: RunSummary) -> None:
    report = Path(summary.folder, REPORT_FILE)
    if report.exists():
        print_text(f"Report: {report}")
    if summary.storage:
        print_text(f"Stored in: {summary.storage}")
    uri = summary.mlflow.tracking_uri
    is_beside_the_run = uri == sqlite_uri(Path(summary.folder).parent / DATABASE)
    print_text(f"MLflow: czsl ui {shlex.quote(summary.folder)}" if is_beside_the_run else f"MLflow: {uri}")
