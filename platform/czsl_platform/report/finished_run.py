"""A finished run as the report reads it, and its tables."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from czsl_models.core.results import Bin
from czsl_models.core.tagging_results import Suspect
from czsl_models.data.findings import printable
from czsl_models.errors import DamagedFileError
from czsl_platform.report.answer import accepted_table, label_tables
from czsl_platform.report.results import costs_table, results_table, study_leaderboard, val_key
from czsl_platform.report.tables import Cell, Table
from czsl_platform.runs.folder import INSIGHTS_FILE, JACKKNIFE_FILE, THUMBNAILS_FILE, RunFolder
from czsl_platform.runs.records import Jackknives, Summary
from czsl_platform.runs.trial import Trial, format_params


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    name: str
    commands: list[str]
    summary: Summary
    config: dict[str, Any]
    trials: list[Trial]
    insights: dict[str, Any]  # empty where the run has none

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> Self:
        commands, summary = folder.info().commands, folder.summary()
        insights = folder.read(INSIGHTS_FILE) if folder.has(INSIGHTS_FILE) else {}
        return cls(folder, printable(name), commands, summary, folder.spec().config, folder.read_trials(), insights)

    def jackknives(self, trial: int) -> Jackknives | None:
        name = f"trials/{trial}/{JACKKNIFE_FILE}"
        return self.folder.read_record(name, Jackknives) if self.folder.has(name) else None

    @property
    def reliability(self) -> list[Bin]:
        """The calibration bins of a search's winner or a fit's model. Other runs have none."""
        if self.summary.best and (jackknives := self.jackknives(self.summary.best.trial)):
            return jackknives.reliability.get("all", [])
        return self.summary.fit.reliability if self.summary.fit else []

    @cached_property
    def suspects(self) -> list[tuple[Suspect, str]]:
        """A fit's labels to check, each with its thumbnail if the run has kept one."""
        jpegs = {}
        with suppress(DamagedFileError):
            jpegs = self.folder.read(THUMBNAILS_FILE)["jpegs"]
        return [(each, jpegs.get(each.path, "")) for each in self.summary.fit.suspects] if self.summary.fit else []

    def trial_name(self, trial: Trial) -> str:
        fold = "" if trial.spec.fold is None else f", fold {trial.spec.fold}"
        seed = f", seed {trial.spec.seed}" * (len(self.summary.seeds) > 1)
        return f"trial {trial.id}" if self.summary.best else f"{trial.spec.row}{fold}{seed}"

    @property
    def states(self) -> list[str]:
        return list(self.insights["vocabulary"]["states"])

    @property
    def objects(self) -> list[str]:
        return list(self.insights["vocabulary"]["objects"])

    def pair_name(self, pair: list[int]) -> str:
        return f"{self.states[pair[0]]} · {self.objects[pair[1]]}"

    def is_seen(self, pair: list[int]) -> bool:
        return tuple(pair) in self._seen

    @cached_property
    def _seen(self) -> set[tuple[int, ...]]:
        return set(map(tuple, self.insights["vocabulary"]["seen"]))


def run_tables(run: FinishedRun) -> dict[str, Table]:
    found = {"results": results_table(run.summary), "trials": _trials(run)} if run.trials else {}
    if (costs := costs_table(run.summary)).rows:
        found["costs"] = costs
    if (fit := run.summary.fit) and fit.labels:
        found |= {"accepted": accepted_table(fit.accepted), **label_tables(fit.labels)}
    if not run.summary.best and len((board := study_leaderboard(run.summary)).rows) > 1:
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
