"""A study, which is an ablation, a comparison or a reproduction: train each row in each fold and with each seed."""

import logging
from contextlib import closing
from typing import Any

from czsl_models.data.splits.export import write_table
from czsl_models.io.checksums import digest
from czsl_models.registry import find_study
from czsl_platform.execution.evaluator import Rejected
from czsl_platform.report.paper_table import table_files
from czsl_platform.runs.estimates import Jackknives, jackknife_file
from czsl_platform.runs.predictions import predictions_file
from czsl_platform.runs.records import BackboneNote, Fold, PaperFigures, SeedResult, StudySummary
from czsl_platform.runs.trial import Trial, usable_trials
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.tracking.entries import with_rows
from czsl_platform.workflows.designs import StudyDesign
from czsl_platform.workflows.reproduction import compare_with_papers
from czsl_platform.workflows.rows import Evaluated, RowMaker, ranked
from czsl_platform.workflows.session import Session

logger = logging.getLogger(__name__)


def run_study(session: Session, design: StudyDesign) -> StudySummary:
    study, plan = Study(session, design), session.plan
    trials = session.train(FixedTrials(design.trials()))
    study.evaluate(trials)
    usable = usable_trials(trials)
    if len(usable) < len(trials):
        failed = f"{len(trials) - len(usable)} of {len(trials)} trials failed, and are left out"
        logger.warning(f"{failed}. Unless they diverged, `{session.folder.resume_command}` tries them again.")
    rows, paper = study.rows(usable), PaperFigures()
    if plan.request.command == "reproduce":
        paper = compare_with_papers(plan.request.recipes, design.variants(plan.config.settings), plan.dataset)
    elif plan.request.command == "ablate":
        paper = PaperFigures(notes=list(find_study(design.name).departures))
    if plan.request.is_comparison:
        summary = study.summary(rows=ranked(rows.of_design()), selected=rows.selected())
    else:
        baseline = rows.baseline(session.baselines(_one_a_fold(design, usable)))
        summary = study.summary(rows=rows.of_design(), selected=rows.selected(), baseline=baseline, **dict(paper))
    study.finish(summary, usable)
    return summary


class Study:
    """The steps between a study's trained trials and its summary."""

    def __init__(self, session: Session, design: StudyDesign) -> None:
        self.session, self.design, self._folder = session, design, session.folder
        self._folds = _keep_folds(session)

    def evaluate(self, trials: list[Trial]) -> None:
        """Those that need it. One whose model is at fault becomes a failed trial."""
        due = {trial.id: trial for trial in trials if trial.usable and not self._is_evaluated(trial)}
        if not due:
            return
        logger.info(f"Evaluating {len(due)} trials")
        with closing(self.session.assess(list(due))) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Rejected):
                    self._reject(due[outcome.trial], outcome.error)
                    continue
                assert outcome.test_probability
                self.session.keep(outcome)
                more = {"test_probability": outcome.test_probability.results, "seconds": outcome.seconds}
                self._folder.write(_results_file(outcome.trial), SeedResult.model_validate(dict(outcome.result) | more))

    def result(self, trial: Trial) -> SeedResult:
        return self._folder.read_record(_results_file(trial.id), SeedResult)

    def jackknives(self, trial: Trial) -> Jackknives:
        return self._folder.read_record(jackknife_file(trial.id), Jackknives)

    def rows(self, trials: list[Trial]) -> RowMaker:
        plan, evaluated = self.session.plan, []
        for trial in sorted(trials, key=lambda trial: trial.id):
            seconds = self.result(trial).seconds + sum(epoch.seconds for epoch in trial.history)
            evaluated.append(Evaluated(trial.id, self.jackknives(trial), seconds))
        return RowMaker(self.design, evaluated, plan.config.selection_metric, not plan.request.is_comparison)

    def summary(self, **fields: Any) -> StudySummary:
        backbones = [BackboneNote(name=name, note=info.note) for name, info in self.session.plan.backbones.items()]
        own = {
            "study": self.design.name,
            "backbones": backbones,
            "seeds": list(self.design.seeds),
            "folds": self._folds,
        }
        return StudySummary.model_validate(self.session.summary_fields() | own | fields)

    def finish(self, summary: StudySummary, trials: list[Trial]) -> None:
        session = self.session
        for trial in trials:
            session.track_final(trial, self.result(trial))
        session.tracker.log_results(with_rows(session.entry, summary))
        session.finish(summary)
        session.tracker.log_files(*(self._folder.put(name, content) for name, content in table_files(summary).items()))

    def _is_evaluated(self, trial: Trial) -> bool:
        """Studies of format 1 may have only the first of these."""
        files = _results_file(trial.id), jackknife_file(trial.id), predictions_file(trial.id)
        if not all(map(self._folder.has, files)):
            return False
        table = self._folder.path / files[2]
        if digest(table.read_bytes()) != self._folder.read(files[1]).get("predictions_sha256"):
            logger.warning(f"{table} is damaged (its checksum is wrong). It is made again.")
            return False
        return True

    def _reject(self, trial: Trial, error: str) -> None:
        trial.discard(f"it could not be evaluated: {error}")
        logger.warning(f"trial {trial.id} failed: {trial.error}")
        self._folder.write_trial(trial)
        self.session.track(trial)


def _keep_folds(session: Session) -> list[Fold]:
    total, records = len(session.plan.dataset.splits["train"]), []
    for number, fold in enumerate(session.plan.folds):
        write_table(fold, path := session.folder.path / f"folds/{number}.csv")
        session.folder.publish(path)
        pictures = {name: len(split) for name, split in fold.splits.items()}
        records.append(Fold(fingerprint=fold.fingerprint, pictures=pictures, left_out=total - sum(pictures.values())))
    return records


def _one_a_fold(design: StudyDesign, trials: list[Trial]) -> list[Trial]:
    """Of the first row that has any."""
    first = [trial for trial in trials if design.label_of(trial.id) == design.label_of(trials[0].id)]
    return list({design.fold_of(trial.id): trial for trial in first}.values())


def _results_file(trial: int) -> str:
    return f"trials/{trial}/results.json"
