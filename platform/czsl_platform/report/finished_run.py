"""A finished experiment or fit as the report reads it, and its tables."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from czsl_models import upgrade
from czsl_models.core.results import Bin
from czsl_models.errors import DamagedFileError
from czsl_models.saved.tagging_results import Suspect
from czsl_platform.report import fit_results, sentences
from czsl_platform.report.experiment_results import costs_table, results_table, study_leaderboard, val_key
from czsl_platform.report.tables import Cell, ReportTable
from czsl_platform.runs.folder import (
    HELD_OUT_FILE,
    INSIGHTS_FILE,
    JACKKNIFE_FILE,
    SUMMARY_FILE,
    THUMBNAILS_FILE,
    RunFolder,
)
from czsl_platform.runs.records import FitSummary, Jackknives, Summary
from czsl_platform.runs.trial import Trial, format_params


@dataclass(frozen=True)
class FinishedRun:
    """An experiment."""

    template: ClassVar[str] = "experiment.html.jinja"

    folder: RunFolder
    name: str
    summary: Summary
    config: dict[str, Any]
    trials: list[Trial]
    insights: dict[str, Any]  # empty where the run has none

    @classmethod
    def read(cls, folder: RunFolder, name: str, summary: Summary) -> Self:
        insights = folder.read(INSIGHTS_FILE) if folder.has(INSIGHTS_FILE) else {}
        return cls(folder, name, summary, folder.spec().config, folder.read_trials(), insights)

    @property
    def experiment(self) -> Self:
        return self

    @property
    def headline(self) -> str:
        return " ".join([sentences.headline(self.summary), *sentences.findings(self.summary)])

    def tables(self) -> dict[str, ReportTable]:
        tables = {"results": results_table(self.summary), "trials": _trials(self)}
        costs = costs_table(self.summary)
        if costs.rows:
            tables["costs"] = costs
        if not self.summary.best:
            leaderboard = study_leaderboard(self.summary)
            if len(leaderboard.rows) > 1:
                tables["leaderboard"] = leaderboard
        if self.insights:
            tables |= {"confusions": _confusions(self), "pairs": _pairs(self)}
        return tables

    def jackknives(self, trial: int) -> Jackknives | None:
        name = f"trials/{trial}/{JACKKNIFE_FILE}"
        return self.folder.read_record(name, Jackknives) if self.folder.has(name) else None

    @property
    def reliability(self) -> list[Bin]:
        """The calibration bins of a search's winner. A study has none."""
        jackknives = self.jackknives(self.summary.best.trial) if self.summary.best else None
        return jackknives.reliability.get("all", []) if jackknives else []

    def trial_name(self, trial: Trial) -> str:
        fold = "" if trial.spec.fold is None else f", fold {trial.spec.fold}"
        seed = f", seed {trial.spec.seed}" if len(self.summary.seeds) > 1 else ""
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


@dataclass(frozen=True)
class FinishedFit:
    template: ClassVar[str] = "fit.html.jinja"

    folder: RunFolder
    name: str
    summary: FitSummary
    experiment: FinishedRun | None  # if its summary also holds one

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> Self:
        summary = folder.fit_summary()
        comparison = upgrade.comparison_in_fit(folder.read(SUMMARY_FILE))
        experiment = FinishedRun.read(folder, name, Summary.model_validate(comparison)) if comparison else None
        return cls(folder, name, summary, experiment)

    @property
    def headline(self) -> str:
        return f"{fit_results.promise(self.summary.expected)} The model is {self.summary.model}."

    @property
    def notes(self) -> list[str]:
        return [*fit_results.label_notes(self.summary.fit.labels), *fit_results.breakdown(self.summary.expected)]

    @property
    def paragraphs(self) -> dict[str, list[str]]:
        """Lines under their headings."""
        return {
            "The model": fit_results.model_lines(self.summary),
            "Accuracy against the number of labels": fit_results.growth(self.summary.fit),
            "Most errors": fit_results.most_errors(self.summary.fit),
            "Photograph next, about ten of each": fit_results.photograph_next(self.summary.fit),
        }

    @property
    def suspects(self) -> list[Suspect]:
        """The labels to check. With three columns or more, each suspect shows only its most doubtful one.

        A state and an object would not say which columns they are from.
        """
        labels, suspects = self.summary.fit.labels, self.summary.fit.suspects
        if len(labels) < 3:
            return suspects
        object_header = next((label.header for label in reversed(labels) if label.kind != "set"), None)
        shown = []
        for suspect in suspects:
            other = "state" if suspect.column == object_header else "object"
            shown.append(
                suspect.model_copy(update={other: "", f"suggested_{other}": ""}) if suspect.column else suspect
            )
        return shown

    @property
    def held_out_file(self) -> str | None:
        return HELD_OUT_FILE if self.folder.has(HELD_OUT_FILE) else None

    def tables(self) -> dict[str, ReportTable]:
        return fit_results.fit_tables(self.summary) | (self.experiment.tables() if self.experiment else {})

    def thumbnail(self, path: str) -> str:
        """A JPEG in base64, or nothing if the run has kept none of this picture."""
        return self._thumbnails.get(path, "")

    @cached_property
    def _thumbnails(self) -> dict[str, str]:
        with suppress(DamagedFileError):
            return dict(self.folder.read(THUMBNAILS_FILE)["jpegs"])
        return {}


def _trials(run: FinishedRun) -> ReportTable:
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
    return ReportTable(f"The trials, with each one's best {run.summary.metric} on validation.", header, rows, labels=3)


def _confusions(run: FinishedRun) -> ReportTable:
    rows: list[list[Cell]] = [
        [_marked(run, confusion["label"]), _marked(run, confusion["predicted"]), confusion["pictures"]]
        for confusion in run.insights["confusions"]
    ]
    caption = "The commonest confusions on test, in the closed world at the saved bias."
    return ReportTable(caption, ("label", "predicted", "pictures"), rows, labels=2)


def _pairs(run: FinishedRun) -> ReportTable:
    states, objects = run.states, run.objects
    rows: list[list[Cell]] = [
        [
            states[tally["pair"][0]],
            objects[tally["pair"][1]],
            "seen" if run.is_seen(tally["pair"]) else "unseen",
            tally["pictures"],
            100 * tally["hits"] / tally["pictures"],
        ]
        for tally in sorted(run.insights["pairs"], key=lambda tally: tally["pair"])
    ]
    caption = "Each pair's test accuracy, in the closed world at the saved bias. Percent."
    return ReportTable(caption, ("state", "object", "pair", "pictures", "accuracy"), rows, labels=3)


def _marked(run: FinishedRun, pair: list[int]) -> str:
    return run.pair_name(pair) + ("" if run.is_seen(pair) else " (unseen)")
