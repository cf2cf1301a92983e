"""`czsl compare`, `czsl ablate` and `czsl reproduce`: train each row in each fold with each seed, and make a table."""

import logging
from typing import Any

from czsl_models.registry import find_study
from czsl_platform.report.paper_table import table_files
from czsl_platform.runs.records import PaperComparison, Summary
from czsl_platform.runs.trial import usable_trials
from czsl_platform.search.sources import TrialList
from czsl_platform.workflows.reproduction import compare_with_papers
from czsl_platform.workflows.rows import RowMaker, TrialEvaluation, ranked
from czsl_platform.workflows.session import ExperimentPlan, Session, open_session

logger = logging.getLogger(__name__)


def compare(plan: ExperimentPlan) -> Summary:
    with open_session(plan) as session:
        evaluations = _train_and_evaluate(session)
        table = RowMaker(plan.spec, evaluations)
        return _finish_study(session, evaluations, rows=ranked(table.rows()), selected=table.selected())


def ablate(plan: ExperimentPlan) -> Summary:
    return _study_with_baselines(plan, PaperComparison(notes=list(find_study(plan.spec.subject).departures)))


def reproduce(plan: ExperimentPlan) -> Summary:
    return _study_with_baselines(plan, compare_with_papers(plan.request.recipes, plan.spec.variants(), plan.dataset))


def _finish_study(session: Session, evaluations: list[TrialEvaluation], **results: Any) -> Summary:
    """As `Session.finish`, and write the table as Markdown, CSV and LaTeX too."""
    summary = session.finish(evaluations, **results)
    session.tracker.log_files(*(session.folder.put(name, content) for name, content in table_files(summary).items()))
    return summary


def _study_with_baselines(plan: ExperimentPlan, paper: PaperComparison) -> Summary:
    with open_session(plan) as session:
        evaluations = _train_and_evaluate(session)
        table = RowMaker(plan.spec, evaluations)
        trials = [evaluation.trial.spec for evaluation in evaluations]
        first_row_by_fold = {trial.fold: trial for trial in trials if trial.row == trials[0].row}
        fitted = session.baselines(list(first_row_by_fold.values()))
        baselines = [table.baseline(name, folds) for name, folds in fitted.items()]
        return _finish_study(
            session,
            evaluations,
            rows=table.rows(),
            baselines=baselines,
            baseline=baselines[0] if baselines else None,
            selected=table.selected(),
            **dict(paper),
        )


def _train_and_evaluate(session: Session) -> list[TrialEvaluation]:
    trials = session.train(TrialList(session.plan.spec.grid()))
    evaluations = session.evaluate(usable_trials(trials))
    failed = len(trials) - len(usable_trials(trials))  # counted now, since an evaluation can fail a trial
    if failed:
        logger.warning(
            f"{failed} of {len(trials)} trials failed, and are left out. "
            f"Unless they diverged, `{session.folder.resume_command}` tries them again."
        )
    return evaluations
