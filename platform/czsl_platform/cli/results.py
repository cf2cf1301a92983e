"""Results, for a person at a terminal."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from czsl_models.data.dataset import WORLDS
from czsl_platform.cli.live import format_params
from czsl_platform.cli.output import out
from czsl_platform.studies.tables import FIGURES, HEADINGS, TEST_METRICS, caption, lines
from czsl_platform.tables import what_ran
from czsl_platform.tracking import store


def print_metrics(title: str, metrics: Mapping[str, Any]) -> None:
    out.print(title, soft_wrap=True)
    table = Table("metric", "percent", box=box.SIMPLE_HEAD)
    for name in (*TEST_METRICS, "hm_exact", "state_acc", "object_acc"):
        table.add_row(name, f"{metrics[name]:.2f}")
    out.print(table)
    out.print(f"Top-{metrics['topk']}; hm is at the bias {metrics['bias']:.4g}, which these labels chose.")
    if "at_saved_bias" in metrics:
        _print_accuracy(metrics["at_saved_bias"], "Accuracy")


def print_summary(summary: Mapping[str, Any]) -> None:
    best, folder = summary["best"], Path(summary["folder"])
    out.print(f"\n{what_ran(summary)}", soft_wrap=True)
    table = Table("model", "world", "val\nauc_exact", *(f"test\n{name}" for name in TEST_METRICS), box=box.SIMPLE_HEAD)
    for world in WORLDS:
        for result in (*summary["top"], summary["untrained"]):
            name = f"trial {result['trial']}" if "trial" in result else "untrained"
            figures = [result["val"][world]["auc_exact"], *(result["test"][world][column] for column in TEST_METRICS)]
            table.add_row(name, world, *(f"{figure:.1f}" for figure in figures), style="bold" if result is best else "")
    out.print(table)
    out.print(f"Winner, chosen on validation: trial {best['trial']} {format_params(best['params'])}", soft_wrap=True)
    _print_accuracy(best["test"]["closed"]["at_saved_bias"], "Closed-world test accuracy")
    out.print(f"Saved model: {folder / 'best'}", soft_wrap=True)
    _print_places(summary)


def print_study(summary: Mapping[str, Any]) -> None:
    out.print(f"\n{caption(summary)}", soft_wrap=True)
    table = Table(*HEADINGS, *(name.replace(" ", "\n") for name in FIGURES), box=box.SIMPLE_HEAD, pad_edge=False)
    for line in lines(summary):
        table.add_row(*line.cells())
    # At its own width: a narrow terminal may fold a line, but must not cut a figure short.
    table.width = out.measure(table, options=out.options.update_width(1000)).maximum
    out.print(table, crop=False)
    for note in summary["notes"]:
        out.print(f"- {note}", soft_wrap=True)
    out.print(f"Tables: {Path(summary['folder']) / 'results'}.md, .csv and .tex", soft_wrap=True)
    _print_places(summary)


def _print_places(summary: Mapping[str, Any]) -> None:
    if (report := Path(summary["folder"], "report.html")).exists():
        out.print(f"Report: {report}", soft_wrap=True)
    if summary.get("storage"):
        out.print(f"Stored in: {summary['storage']}", soft_wrap=True)
    uri, runs = summary["mlflow"]["tracking_uri"], Path(summary["folder"]).parent
    beside = uri == store.sqlite_uri(runs / store.DATABASE)
    out.print(f"MLflow: czsl ui {shlex.quote(str(runs))}" if beside else f"MLflow: {uri}", soft_wrap=True)


def _print_accuracy(accuracy: Mapping[str, float], title: str) -> None:
    parts = f"seen {accuracy['seen']:.1f}%, unseen {accuracy['unseen']:.1f}%"
    out.print(f"{title} at the bias chosen on validation: {accuracy['accuracy']:.1f}% ({parts})", soft_wrap=True)
