"""The report's sentence and tables."""

from collections.abc import Sequence

from czsl_models.core.results import SelectionMetric
from czsl_models.data.dataset import WORLDS, World
from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.report.study_tables import TEST_METRICS, baselines, figure_names, study_table, val_key, what_ran
from czsl_platform.report.tables import Cell, Table
from czsl_platform.runs.records import Result, StudySummary, SweepSummary
from czsl_platform.runs.trial import format_params

ACCURACY = "test accuracy at the saved bias"


def headline(summary: SweepSummary | StudySummary) -> str:
    if isinstance(summary, StudySummary):
        metric, rows = SelectionMetric.parse(summary.metric), [row for row in summary.rows if row.trials]
        row = max(rows, key=lambda row: row.val[metric.world].metrics[metric.key].mean)
        figure = row.test["closed"].metrics["auc_exact"].mean
        return f"The best row on validation, “{row.label}”, has a mean closed-world test AUC of {figure:.1f}."
    best, untrained = summary.best.test, summary.untrained.test
    return (
        f"The winner, trial {summary.best.trial}, has a closed-world test AUC of "
        f"{best['closed'].auc_exact:.1f}, against {untrained['closed'].auc_exact:.1f} untrained, and labels "
        f"{_accuracy(summary.best, 'closed'):.1f}% of the test pictures rightly. In the open world, its AUC "
        f"is {best['open'].auc_exact:.1f} against {untrained['open'].auc_exact:.1f}."
    )


def results(summary: SweepSummary | StudySummary) -> Table:
    if isinstance(summary, StudySummary):
        return study_table(summary)
    models, key = {"winner": summary.best, **baselines(summary)}, val_key(summary)
    rows = [[world, name, *_figures(result, world, key)] for world in WORLDS for name, result in models.items()]
    return Table(f"{what_ran(summary)}. Percent.", ("world", "model", *figure_names(key), ACCURACY), rows, labels=2)


def tables(run: FinishedRun) -> dict[str, Table]:
    found = {"results": results(run.summary), "trials": _trials(run)}
    return found | ({"confusions": _confusions(run), "pairs": _pairs(run)} if run.insights else {})


def comparison(runs: Sequence[FinishedRun]) -> Table:
    rows: list[list[Cell]] = []
    key = SelectionMetric().key  # since the runs may have been selected by different ones
    for world in WORLDS:
        for run in runs:
            if isinstance(run.summary, StudySummary):
                lines = (line for line in study_table(run.summary, key).rows if tuple(line[1:3]) == (world, "log"))
                rows += [[run.name, line[0], world, *line[4:], None] for line in lines]
            else:
                models = {run.summary.model: run.summary.best, "gda (baseline)": run.summary.gda}
                rows += [[run.name, name, world, *_figures(each, world, key)] for name, each in models.items() if each]
    notes = [f"{run.name}: {what_ran(run.summary)}." for run in runs]
    if len({run.summary.data.fingerprint for run in runs}) > 1:
        notes.append("These runs differ in their data or its split, so their figures cannot be compared.")
    header = ("run", "model", "world", *figure_names(key), ACCURACY)
    return Table("Each run's winner or a study's rows, and the baseline. Percent.", header, rows, 3, notes)


def _figures(result: Result, world: World, key: str) -> list[Cell]:
    tests = (getattr(result.test[world], name) for name in TEST_METRICS)
    return [getattr(result.val[world], key), *tests, _accuracy(result, world)]


def _accuracy(result: Result, world: World) -> float | None:
    saved = result.test[world].at_saved_bias
    return saved.accuracy if saved else None


def _trials(run: FinishedRun) -> Table:
    rows: list[list[Cell]] = [
        [
            trial.id,
            ": ".join(filter(None, (trial.status, trial.error))),
            format_params(trial.params),
            len(trial.history),
            trial.best_epoch.number if trial.best_epoch else None,
            trial.score,
        ]
        for trial in run.trials
    ]
    header = ("trial", "status", "settings", "epochs", "best epoch", f"val {val_key(run.summary)}")
    return Table(f"The trials, with each one's best {run.summary.metric} on validation.", header, rows, labels=3)


def _confusions(run: FinishedRun) -> Table:
    rows: list[list[Cell]] = [
        [_marked(run, each["label"]), _marked(run, each["predicted"]), each["pictures"]]
        for each in run.insights["confusions"]
    ]
    caption = "The commonest confusions on test, in the closed world at the saved bias."
    return Table(caption, ("label", "predicted", "pictures"), rows, labels=2)


def _pairs(run: FinishedRun) -> Table:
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


def _marked(run: FinishedRun, pair: list[int]) -> str:
    return run.pair_name(pair) + ("" if run.is_seen(pair) else " (unseen)")
