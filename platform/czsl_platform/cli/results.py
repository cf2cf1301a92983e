"""Results, for a person at a terminal."""

import shlex
from pathlib import Path

from rich import box
from rich.table import Table

from czsl_models.core.results import Accuracy, Evaluation, Metrics, SelectionMetric
from czsl_models.data.dataset import WORLDS
from czsl_platform.cli.output import out
from czsl_platform.report.study_tables import TEST_METRICS, baselines, study_table, val_key, what_ran
from czsl_platform.runs.folder import REPORT_FILE
from czsl_platform.runs.records import StudySummary, Summary, SweepSummary
from czsl_platform.runs.trial import format_params
from czsl_platform.tracking import store


def print_metrics(title: str, metrics: Metrics) -> None:
    out.print(title, soft_wrap=True)
    table = Table("metric", "percent", box=box.SIMPLE_HEAD)
    for name in (*TEST_METRICS, "hm_exact", "state_acc", "object_acc"):
        table.add_row(name, f"{getattr(metrics, name):.2f}")
    out.print(table)
    out.print(f"Top-{metrics.topk}; hm is at the bias {metrics.bias:.4g}, which these labels chose.")
    if isinstance(metrics, Evaluation):
        _print_accuracy(metrics.at_saved_bias, "Accuracy")


def print_sweep(summary: SweepSummary) -> None:
    best, key = summary.best, val_key(summary)
    out.print(f"\n{what_ran(summary)}", soft_wrap=True)
    table = Table("model", "world", f"val\n{key}", *(f"test\n{name}" for name in TEST_METRICS), box=box.SIMPLE_HEAD)
    models = {f"trial {result.trial}": result for result in summary.top} | baselines(summary)
    for world in WORLDS:
        for name, result in models.items():
            figures = [getattr(result.val[world], key), *(getattr(result.test[world], each) for each in TEST_METRICS)]
            table.add_row(name, world, *(f"{figure:.1f}" for figure in figures), style="bold" if result == best else "")
    out.print(table)
    by = "" if SelectionMetric.parse(summary.metric) == SelectionMetric() else f" by {summary.metric}"
    out.print(f"Winner, chosen on validation{by}: trial {best.trial} {format_params(best.params)}", soft_wrap=True)
    _print_accuracy(best.test["closed"].at_saved_bias, "Closed-world test accuracy")
    out.print(f"Saved model: {Path(summary.folder, 'best')}", soft_wrap=True)
    _print_places(summary)


def print_study(summary: StudySummary) -> None:
    results = study_table(summary)
    out.print(f"\n{results.caption}", soft_wrap=True)
    table = Table(*(name.replace(" ", "\n") for name in results.header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in results.texts:
        table.add_row(*row)
    # At its own width: a narrow terminal may fold a line, but must not cut a figure short.
    table.width = out.measure(table, options=out.options.update_width(1000)).maximum
    out.print(table, crop=False)
    for note in summary.notes:
        out.print(f"- {note}", soft_wrap=True)
    out.print(f"Tables: {Path(summary.folder, 'results')}.md, .csv and .tex", soft_wrap=True)
    _print_places(summary)


def _print_places(summary: Summary) -> None:
    if (report := Path(summary.folder, REPORT_FILE)).exists():
        out.print(f"Report: {report}", soft_wrap=True)
    if summary.storage:
        out.print(f"Stored in: {summary.storage}", soft_wrap=True)
    uri = summary.mlflow.tracking_uri
    beside = uri == store.sqlite_uri(Path(summary.folder).parent / store.DATABASE)
    out.print(f"MLflow: czsl ui {shlex.quote(summary.folder)}" if beside else f"MLflow: {uri}", soft_wrap=True)


def _print_accuracy(accuracy: Accuracy | None, title: str) -> None:
    if accuracy:
        parts = f"seen {accuracy.seen:.1f}%, unseen {accuracy.unseen:.1f}%"
        out.print(f"{title} at the bias chosen on validation: {accuracy.accuracy:.1f}% ({parts})", soft_wrap=True)
