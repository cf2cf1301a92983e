"""`czsl compare`, `czsl ablate` and `czsl reproduce`: train each row in each fold with each seed, and make a table."""

import logging
from typing import Any

from czsl_models.registry import find_study
from czsl_platform.report.paper_table import table_files
from czsl_platform.runs.records import PaperFigures, Summary
from czsl_platform.runs.trial import usable_trials
from czsl_platform.search.sources import TrialList
from czsl_platform.workflows.reproduction import compare_with_papers
from czsl_platform.workflows.rows import Evaluation, RowMaker, ranked
from czsl_platform.workflows.session import Plan, Session, open_session

logger = logging.getLogger(__name__)


def compare(plan: Plan) -> Summary:
    with open_session(plan) as run:
        evaluations = _train_and_evaluate(run)
        table = RowMaker(plan.spec, evaluations)
        return finish_study(run, evaluations, rows=ranked(table.rows()), selected=table.selected())


def ablate(plan: Plan) -> Summary:
    return _study_with_baselines(plan, PaperFigures(notes=list(find_study(plan.spec.subject).departures)))


def reproduce(plan: Plan) -> Summary:
    return _study_with_baselines(plan, compare_with_papers(plan.request.recipes, plan.spec.variants(), plan.dataset))


def finish_study(run: Session, evaluations: list[Evaluation], **results: Any) -> Summary:
    """As `Session.finish`, and write the table as Markdown, CSV and LaTeX too."""
    summary = run.finish(evaluations, **results)
    run.tracker.log_files(*(run.folder.put(name, content) for name, content in table_files(summary).items()))
    return summary


def _study_with_baselines(plan: Plan, paper: PaperFigures) -> Summary:
    with open_session(plan) as run:
        evaluations = _train_and_evaluate(run)
        table, trials = RowMaker(plan.spec, evaluations), [each.trial.spec for each in evaluations]
        one_a_fold = {trial.fold: trial for trial in trials if trial.row == trials[0].row}
        baselines = [table.baseline(name, fitted) for name, fitted in run.baselines([*one_a_fold.values()]).items()]
        rows = {"rows": table.rows(), "baselines": baselines, "baseline": next(iter(baselines), None)}
        return finish_study(run, evaluations, **rows, selected=table.selected(), **dict(paper))


def _train_and_evaluate(run: Session) -> list[Evaluation]:
    trials = run.train(TrialList(run.plan.spec.grid()), needs=run.plan.needs)
    evaluations = run.evaluate(usable_trials(trials))
    if failed := len(trials) - len(usable_trials(trials)):
        logger.warning(
            f"{failed} of {len(trials)} trials failed, and are left out. "
            f"Unless they diverged, `{run.folder.resume_command}` tries them again."
        )
    return evaluations
