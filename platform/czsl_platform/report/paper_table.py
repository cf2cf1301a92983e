"""Test results as papers print them: a line for each model, the worlds side by side, and the best in bold."""

from collections.abc import Sequence

from czsl_models.data.dataset import WORLDS
from czsl_models.io.files import Files
from czsl_platform.report.experiment_results import (
    PEAK_MEMORY,
    cost_texts,
    figure,
    named_rows,
    results_table,
    rows_of,
    study_csv,
)
from czsl_platform.report.sentences import repeats, scored_on, what_ran
from czsl_platform.report.tables import interval_text, latex_table, latex_text
from czsl_platform.runs.records import Figure, Figures, Row, Summary

COLUMNS = {"seen": "S", "unseen": "U", "hm": "HM", "auc": "AUC", "auc_exact": "exact"}
WITH_INTERVAL = ("auc", "auc_exact")
LEGEND = (
    "Test figures in percent: the best seen (S) and unseen (U) accuracy and harmonic mean (HM), and the AUC over the "
    "usual sample of biases and over all of them (exact), with its 95% interval over pairs beneath."
)


def table_files(summary: Summary) -> Files:
    markdown = results_table(summary).markdown()
    return {"results.md": markdown, "results.tex": run_table(summary), "results.csv": study_csv(summary)}


def run_table(summary: Summary) -> bytes:
    rows = rows_of(summary, summary.model)
    caption = f"{what_ran(summary)}. {repeats(summary)} {scored_on(summary)}"
    if "probability" in summary.scales:
        for row in named_rows(summary):
            rows.append(
                row.labelled(f"{row.label}, on probabilities").model_copy(update={"test": row.test_probability})
            )
    for label, worlds in summary.published_rows.items():
        test = {world: Figures.model_validate(figures) for world, figures in worlds.items()}
        rows = [*rows, Row.model_validate({"label": label, "params": {}, "trials": [], "test": test})]
    expected = len(summary.seeds) * (len(summary.folds) or 1)
    incomplete = [
        f"{row.label} has {len(row.trials)} of its {expected} trials."
        for row in summary.rows
        if len(row.trials) < expected
    ]
    return paper_table(rows, " ".join([caption, *incomplete, *summary.notes]))


def paper_table(rows: Sequence[Row], caption: str, is_ranked: bool = True) -> bytes:
    """The rows as a LaTeX table. If they are ranked, the best figure of each column is bold."""
    keys = [(world, key) for world in WORLDS for key in COLUMNS]
    cells = [[figure(row.test.get(world), key) for world, key in keys] for row in rows]
    bests = [max((cell.mean for cell in column if cell), default=None) for column in zip(*cells, strict=True)]
    has_costs = any(any(cost_texts(row)) for row in rows)
    cost_names = ["Parameters", "GB"] if has_costs else []
    no_costs = [""] * len(cost_names)
    body = []
    for row, figures in zip(rows, cells, strict=True):
        values = (_value(cell, best if is_ranked else None) for cell, best in zip(figures, bests, strict=True))
        costs = [text or "--" for text in cost_texts(row)] if has_costs else []
        body.append([latex_text(row.label), *values, *costs])
        intervals = [
            _interval(cell) if key in WITH_INTERVAL else "" for cell, (_, key) in zip(figures, keys, strict=True)
        ]
        if any(intervals):
            body.append(["", *intervals, *no_costs])
    worlds = [rf"\multicolumn{{{len(COLUMNS)}}}{{|c}}{{{world.capitalize()} world}}" for world in WORLDS]
    head = [["", *worlds, *no_costs], ["Model", *(COLUMNS[key] for _, key in keys), *cost_names]]
    legend = LEGEND
    if is_ranked:
        legend += " The best of each column is bold."
    columns = "l" + ("|" + "c" * len(COLUMNS)) * len(WORLDS)
    if has_costs:
        legend += f" Parameters are the trainable ones, and GB is the peak memory. {PEAK_MEMORY}"
        columns += "|rr"
    return latex_table(f"{caption} {legend}", columns, head, body)


def _value(cell: Figure | None, best: float | None) -> str:
    if not cell:
        return "--"
    text = f"{cell.mean:.1f}"
    return rf"\textbf{{{text}}}" if best is not None and text == f"{best:.1f}" else text


def _interval(cell: Figure | None) -> str:
    return rf"{{\tiny {latex_text(interval_text(cell.interval))}}}" if cell and cell.interval else ""
