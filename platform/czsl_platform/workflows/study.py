"""A study, which is an ablation, a comparison or a reproduction: train each row in each fold and with each seed."""

import logging
import math
from contextlib import closing

from czsl_models.data.splits.export import write_table
from czsl_models.registry import find_recipe
from czsl_platform.execution.evaluator import Rejected
from czsl_platform.report.paper_table import table_files
from czsl_platform.runs.estimates import Jackknives, jackknife_file
from czsl_platform.runs.records import BackboneNote, Fold, PaperFigures, Row, SeedResult, StudySummary
from czsl_platform.runs.trial import Trial, usable_trials
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.tracking.entries import with_rows
from czsl_platform.workflows.designs import StudyDesign
from czsl_platform.workflows.reproduction import compare_with_paper
from czsl_platform.workflows.rows import Evaluated, RowMaker
from czsl_platform.workflows.session import Session

logger = logging.getLogger(__name__)


def run_study(session: Session, design: StudyDesign) -> StudySummary:
    plan, folder, is_comparison = session.plan, session.folder, session.plan.request.command == "compare"
    folds = _keep_folds(session)
    trials = session.train(FixedTrials(design.trials()))
    _evaluate(session, [trial for trial in trials if trial.usable and not _is_evaluated(session, trial)])
    usable = usable_trials(trials)
    if len(usable) < len(trials):
        failed = f"{len(trials) - len(usable)} of {len(trials)} trials failed, and are left out"
        logger.warning(f"{failed}. Unless they diverged, `{folder.resume_command}` tries them again.")
    results = {trial.id: folder.read_record(_results_file(trial.id), SeedResult) for trial in usable}
    evaluated = [
        Evaluated(
            trial.id,
            folder.read_record(jackknife_file(trial.id), Jackknives),
            results[trial.id].seconds + sum(epoch.seconds for epoch in trial.history),
        )
        for trial in usable
    ]
    rows = RowMaker(design, evaluated, plan.config.selection_metric, with_spreads=not is_comparison)
    paper = PaperFigures()
    if plan.request.command == "reproduce":
        paper = compare_with_paper(find_recipe(design.name), plan.config.settings, plan.dataset)
    summary = StudySummary(
        **session.summary_fields(),
        **dict(paper),
        study=design.name,
        backbones=[BackboneNote(name=name, note=info.note) for name, info in plan.backbones.items()],
        seeds=list(design.seeds),
        folds=folds,
        rows=sorted(rows.of_design(), key=_place) if is_comparison else rows.of_design(),
        baseline=None if is_comparison else rows.baseline(session.baselines(_one_a_fold(design, usable))),
        selected=rows.selected(),
    )
    for trial in usable:
        session.track_final(trial, results[trial.id])
    session.tracker.log_results(with_rows(session.entry, summary))
    session.finish(summary)
    session.tracker.log_files(*(folder.put(name, content) for name, content in table_files(summary).items()))
    return summary


def _place(row: Row) -> float:
    """On a leaderboard."""
    return math.inf if not row.behind_best else -math.inf if row.behind_best.verdict == "best" else row.behind_best.mean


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


def _is_evaluated(session: Session, trial: Trial) -> bool:
    """Studies of format 1 may have results and no jackknives."""
    return session.folder.has(_results_file(trial.id)) and session.folder.has(jackknife_file(trial.id))


def _evaluate(session: Session, trials: list[Trial]) -> None:
    if not trials:
        return
    logger.info(f"Evaluating {len(trials)} trials")
    by_number, folder = {trial.id: trial for trial in trials}, session.folder
    with closing(session.assess(list(by_number))) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Rejected):
                trial = by_number[outcome.trial]
                trial.discard(f"it could not be evaluated: {outcome.error}")
                logger.warning(f"trial {trial.id} failed: {trial.error}")
                folder.write_trial(trial)
                session.track(trial)
                continue
            assert outcome.test_probability
            session.keep(outcome)
            more = {"test_probability": outcome.test_probability.results, "seconds": outcome.seconds}
            result = SeedResult.model_validate(dict(outcome.result) | more)
            folder.write(_results_file(outcome.trial), result)


def _results_file(trial: int) -> str:
    return f"trials/{trial}/results.json"
