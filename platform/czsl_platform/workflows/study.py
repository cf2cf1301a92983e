"""A study, which is an ablation or a reproduction: train each row with each seed, and take means over the seeds."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from statistics import fmean, stdev
from typing import Any

from czsl_models.registry import find_recipe
from czsl_platform.execution.evaluator import Rejected
from czsl_platform.report.study_tables import table_files
from czsl_platform.runs.records import BackboneNote, Comparison, SeedResult, StudyRow, StudySummary
from czsl_platform.runs.trial import Trial, usable_trials
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.tracking.entries import with_rows
from czsl_platform.workflows.designs import StudyDesign
from czsl_platform.workflows.reproduction import compare_with_paper
from czsl_platform.workflows.session import Session

logger = logging.getLogger(__name__)


def run_study(session: Session, design: StudyDesign) -> StudySummary:
    plan, folder = session.plan, session.folder
    trials = session.train(FixedTrials(design.trials()))
    _evaluate(session, [trial for trial in trials if trial.usable and not folder.has(_results_file(trial.id))])
    results = {trial.id: folder.read_record(_results_file(trial.id), SeedResult) for trial in usable_trials(trials)}
    if len(results) < len(trials):
        failed = f"{len(trials) - len(results)} of {len(trials)} trials failed, and are left out"
        logger.warning(f"{failed}. Unless they diverged, `{folder.resume_command}` tries them again.")
    comparison = Comparison()
    if plan.request.command == "reproduce":
        comparison = compare_with_paper(find_recipe(design.name), plan.config.settings, plan.dataset)
    summary = StudySummary(
        **session.summary_fields(),
        **dict(comparison),
        study=design.name,
        backbones=[BackboneNote(name=name, note=info.note) for name, info in plan.backbones.items()],
        seeds=list(design.seeds),
        rows=rows_over_seeds(design, results),
        gda=session.baseline(usable_trials(trials)[0].params),
    )
    for trial in usable_trials(trials):
        session.track_final(trial, results[trial.id])
    session.tracker.log_results(with_rows(session.entry, summary))
    session.finish(summary)
    session.tracker.log_files(*(folder.put(name, content) for name, content in table_files(summary).items()))
    return summary


def rows_over_seeds(design: StudyDesign, results: Mapping[int, SeedResult]) -> list[StudyRow]:
    rows = []
    for label, params in design.rows.items():
        trials = [number for number in results if design.label_of(number) == label]
        figures = _spread([results[number].model_dump() for number in trials]) if trials else {}
        rows.append(StudyRow(label=label, params=params, trials=trials, **figures))
    return rows


def _spread(samples: Sequence[Any]) -> dict[str, Any]:
    """The samples' own nesting, with each figure replaced by its mean and sample standard deviation."""
    first = samples[0]
    if isinstance(first, float):
        return {"mean": fmean(samples), "sd": stdev(samples) if len(samples) > 1 else None}
    return {key: _spread([each[key] for each in samples]) for key in first if isinstance(first[key], dict | float)}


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
            else:
                folder.put_trial_files(outcome.trial, outcome.model)
                folder.write(_results_file(outcome.trial), outcome.result)


def _results_file(trial: int) -> str:
    return f"trials/{trial}/results.json"
