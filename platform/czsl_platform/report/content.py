"""The report's tables."""

from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.report.results import results_table, study_leaderboard, val_key
from czsl_platform.report.tables import Cell, Table
from czsl_platform.runs.records import StudySummary
from czsl_platform.runs.trial import format_params


def tables(run: FinishedRun) -> dict[str, Table]:
    found = {"results": results_table(run.summary), "trials": _trials(run)}
    if isinstance(run.summary, StudySummary) and len((board := study_leaderboard(run.summary)).rows) > 1:
        found["leaderboard"] = board
    return found | ({"confusions": _confusions(run), "pairs": _pairs(run)} if run.insights else {})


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
