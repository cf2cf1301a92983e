"""The report's sentence and tables."""

from collections.abc import Sequence
from typing import Any

from czsl_models.data.dataset import WORLDS
from czsl_platform.cli.live import format_params
from czsl_platform.report.record import Record
from czsl_platform.studies.tables import TEST_METRICS, study_table
from czsl_platform.tables import Cell, Table, what_ran

FIGURES = ("val auc_exact", *(f"test {name}" for name in TEST_METRICS), "test accuracy at the saved bias")


def headline(run: Record) -> str:
    summary = run.summary
    if run.is_study:
        rows = [row for row in summary["rows"] if row["trials"]]
        best = max(rows, key=lambda row: row["val"]["closed"]["auc_exact"]["mean"])
        figure = best["test"]["closed"]["auc_exact"]["mean"]
        return f"The best row on validation, “{best['label']}”, has a mean closed-world test AUC of {figure:.1f}."
    best, untrained = summary["best"]["test"], summary["untrained"]["test"]
    return (
        f"The winner, trial {summary['best']['trial']}, has a closed-world test AUC of "
        f"{best['closed']['auc_exact']:.1f}, against {untrained['closed']['auc_exact']:.1f} untrained, and labels "
        f"{best['closed']['at_saved_bias']['accuracy']:.1f}% of the test pictures rightly. In the open world, its AUC "
        f"is {best['open']['auc_exact']:.1f} against {untrained['open']['auc_exact']:.1f}."
    )


def tables(run: Record) -> dict[str, Table]:
    found = {"results": study_table(run.summary) if run.is_study else _results(run), "trials": _trials(run)}
    return found | ({"confusions": _confusions(run), "pairs": _pairs(run)} if run.insights else {})


def comparison(runs: Sequence[Record]) -> Table:
    rows: list[list[Cell]] = []
    for world in WORLDS:
        for run in runs:
            if run.is_study:
                lines = (line for line in study_table(run.summary).rows if tuple(line[1:3]) == (world, "log"))
                rows += [[run.name, line[0], world, *line[4:], None] for line in lines]
            else:
                rows.append([run.name, run.summary["model"], world, *_figures(run.summary["best"], world)])
    notes = [f"{run.name}: {what_ran(run.summary)}." for run in runs]
    if len({run.summary["data"]["fingerprint"] for run in runs}) > 1:
        notes.append("These runs differ in their data or its split, so their figures cannot be compared.")
    return Table("Each run's winner, or a study's rows. Percent.", ("run", "model", "world", *FIGURES), rows, 3, notes)


def _results(run: Record) -> Table:
    models = {"winner": run.summary["best"], "untrained": run.summary["untrained"]}
    rows = [[world, name, *_figures(result, world)] for world in WORLDS for name, result in models.items()]
    return Table(f"{what_ran(run.summary)}. Percent.", ("world", "model", *FIGURES), rows, labels=2)


def _figures(result: dict[str, Any], world: str) -> list[Cell]:
    test = result["test"][world]
    return [
        result["val"][world]["auc_exact"],
        *(test[name] for name in TEST_METRICS),
        test["at_saved_bias"]["accuracy"],
    ]


def _trials(run: Record) -> Table:
    rows: list[list[Cell]] = [
        [
            trial.id,
            ": ".join(filter(None, (trial.status, trial.error))),
            format_params(trial.params),
            len(trial.history),
            trial.best_epoch["number"] if trial.best_epoch else None,
            trial.val_auc,
        ]
        for trial in run.trials
    ]
    header = ("trial", "status", "settings", "epochs", "best epoch", "val auc_exact")
    return Table("The trials, with each one's best closed-world AUC on validation.", header, rows, labels=3)


def _confusions(run: Record) -> Table:
    rows: list[list[Cell]] = [
        [_marked(run, each["label"]), _marked(run, each["predicted"]), each["pictures"]]
        for each in run.insights["confusions"]
    ]
    caption = "The commonest confusions on test, in the closed world at the saved bias."
    return Table(caption, ("label", "predicted", "pictures"), rows, labels=2)


def _pairs(run: Record) -> Table:
    states, objects = run.states, run.objects
    rows: list[list[Cell]] = [
        [
            states[each["pair"][0]],
            objects[each["pair"][1]],
            "seen" if run.is_seen(each["pair"]) else "unseen",
            each["pictures"],
            100 * each["hits"] / each["pictures"],
        ]
        for each in sorted(run.insights["pairs"], key=lambda each: each["pair"])
    ]
    caption = "Each pair's test accuracy, in the closed world at the saved bias. Percent."
    return Table(caption, ("state", "object", "pair", "pictures", "accuracy"), rows, labels=3)


def _marked(run: Record, pair: list[int]) -> str:
    return run.pair_name(pair) + ("" if run.is_seen(pair) else " (unseen)")
