"""`czsl fit`: compare some models over folds, the cheapest first, and train the chosen one on every picture."""

import logging
import math
import time
from functools import partial

from czsl_models.core.model_files import read_description
from czsl_models.core.results import Refit
from czsl_models.data.dataset import Dataset
from czsl_models.errors import RunError
from czsl_models.evaluation.intervals import Estimate
from czsl_models.io.deadline import TooLateError, ending_by
from czsl_platform.execution.evaluator import Evaluator, explaining_failures
from czsl_platform.report.sentences import leaderboard_so_far
from czsl_platform.runs.audit import Suspect
from czsl_platform.runs.folder import SUMMARY_FILE, RunFolder
from czsl_platform.runs.records import Accuracy, Answer, Expected, Params, Row, StudySummary
from czsl_platform.runs.soundness import fault_of
from czsl_platform.runs.trial import Trial
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.tracking.model import log_model
from czsl_platform.workflows.advice import Advice
from czsl_platform.workflows.designs import StudyDesign
from czsl_platform.workflows.fit_setup import FitSetup
from czsl_platform.workflows.logs import warning_on_failure
from czsl_platform.workflows.refit import choices_of
from czsl_platform.workflows.rows import RowMaker, ranked
from czsl_platform.workflows.session import Session
from czsl_platform.workflows.study import Study

EVALUATION_SHARE = 0.25  # of the time that a model's folds take to train
NO_TIME = "it did not fit in --time-budget. `czsl resume` with a larger one carries on"
SUSPECTS = 5
NOT_ESTIMATED = Expected(seen=None, unseen=None, interval={"seen": None, "unseen": None})

logger = logging.getLogger(__name__)


def run_fit(session: Session, design: StudyDesign, setup: FitSetup) -> StudySummary:
    study, plan, folder = Study(session, design), session.plan, session.folder
    finished = _compare(study, setup) if design.folds else {}
    with session.evaluator({}) as evaluator:
        chosen, choices = _refit_one(study, setup, finished, evaluator)
        in_halves = _seen_in_halves(study, chosen, choices, evaluator) if finished else None
        suspects = _suspects(evaluator, design.rows[chosen], plan.dataset)
    trials, own = _all(finished), finished.get(chosen, [])
    rows: list[Row] = []
    selected, expected = None, NOT_ESTIMATED
    if trials:
        maker = study.rows(trials)
        rows = _with_trials(maker)
        selected = maker.selected(first_level=True) or rows[0]
        expected = _expected(maker.refit_accuracy(selected), in_halves, selected)
    advice = Advice(plan.dataset, folder, own)
    answer = Answer(
        pictures=len(plan.dataset.splits["train"]),
        lacking_pairs=len(plan.dataset.vocabulary.states) * len(plan.dataset.vocabulary.objects)
        - len(plan.dataset.photographed),
        refit=choices,
        left_out=setup.left_out,
        weakest_states=advice.weakest("state"),
        weakest_objects=advice.weakest("object"),
        photograph_next=advice.photograph_next(),
        suspects=suspects,
        seen_in_halves=in_halves,
        reliability=[each for trial in own for each in study.jackknives(trial).reliability.get("seen", ())],
    )
    summary = study.summary(model=chosen, rows=ranked(rows), selected=selected, expected=expected, fit=answer)
    session.tracker.log_files(folder.best)
    session.tracker.log_with(partial(log_model, folder.best))
    study.finish(summary, trials)
    return summary


def _compare(study: Study, setup: FitSetup) -> dict[str, list[Trial]]:
    """The trials of each model that has finished every fold. The leaderboard is logged as it grows."""
    finished: dict[str, list[Trial]] = {}
    for name in study.design.rows:
        try:
            finished[name] = _cross_validate(study, setup, name, setup.deadline if finished else math.inf)
        except TooLateError:
            setup.leave_out(name, NO_TIME)
        except RunError as error:
            setup.leave_out(name, str(error))
        else:
            logger.info(
                leaderboard_so_far(
                    ranked(study.rows(_all(finished)).of_design()), study.session.plan.config.selection_metric
                )
            )
    if not finished:
        raise RunError(f"every model failed. The first: {next(iter(setup.left_out.values()))}")
    return finished


def _cross_validate(study: Study, setup: FitSetup, name: str, deadline: float) -> list[Trial]:
    """Time is kept back for this model's evaluation, for its refit, and for as much again in halves."""
    session, design = study.session, study.design
    planned = {number: params for number, params in design.trials().items() if design.label_of(number) == name}
    with ending_by(deadline):
        setup.fill_caches(name)
    in_folds = len(design.seeds) * sum(len(fold.splits["train"]) for fold in session.plan.folds)
    share = 1 / (1 + EVALUATION_SHARE + 2 * len(session.plan.dataset.splits["train"]) / in_folds)
    trials = session.train(FixedTrials(planned), planned, share * (deadline - time.monotonic()))
    if len(trials) < len(planned) or any(trial.status == "interrupted" for trial in trials):
        raise TooLateError(deadline)
    if all(trial.usable for trial in trials):
        study.evaluate(trials)
    if failed := [trial for trial in trials if not trial.usable]:
        raise RunError(f"trial {failed[0].id} {failed[0].status}: {failed[0].error}")
    return trials


def _refit_one(
    study: Study, setup: FitSetup, finished: dict[str, list[Trial]], evaluator: Evaluator
) -> tuple[str, Refit]:
    """Choose a model, and save its refit. One whose refit fails is taken out of `finished`, and another is chosen."""
    folder, dataset = study.session.folder, study.session.plan.dataset
    while True:
        chosen, choices = next(iter(study.design.rows)), Refit(params={}, bias={"closed": 0, "open": 0})
        if finished:
            chosen = _cheapest_of_the_best(_with_trials(study.rows(_all(finished))))
            choices = choices_of(list(map(study.result, finished[chosen])), finished[chosen])
        if _earlier_answer(folder, chosen, choices):
            return chosen, choices
        logger.info(f"Training {chosen} on all {len(dataset.splits['train']):,} pictures")
        try:
            with explaining_failures():
                model = evaluator.refit(study.design.rows[chosen], dataset, choices)
        except RunError as error:
            if len(finished) < 2:
                raise
            del finished[chosen]
            setup.leave_out(chosen, f"its refit failed: {str(error).strip().splitlines()[-1]}")
        else:
            folder.put_best(model)
            return chosen, choices


def _all(finished: dict[str, list[Trial]]) -> list[Trial]:
    return [trial for own in finished.values() for trial in own]


def _with_trials(maker: RowMaker) -> list[Row]:
    """In the order in which the models are listed."""
    return [row for row in maker.of_design() if row.trials]


def _earlier_answer(folder: RunFolder, chosen: str, choices: Refit) -> Answer | None:
    """That of an earlier command, if it made the same refit."""
    if fault_of(folder.path / SUMMARY_FILE) or fault_of(folder.best):
        return None
    earlier = folder.read_record(SUMMARY_FILE, StudySummary)
    is_same = earlier.model == read_description(folder.best)["config"]["model"]["name"] == chosen
    return earlier.fit if is_same and earlier.fit and earlier.fit.refit == choices else None


def _seen_in_halves(study: Study, chosen: str, choices: Refit, evaluator: Evaluator) -> Accuracy | None:
    if (earlier := _earlier_answer(study.session.folder, chosen, choices)) and earlier.seen_in_halves:
        return earlier.seen_in_halves
    logger.info(f"Testing {chosen} on each half of the pictures in turn")
    with warning_on_failure("that failed, so the expected accuracy may be too high"):
        return evaluator.seen_in_halves(study.design.rows[chosen], study.session.plan.dataset, choices)
    return None


def _suspects(evaluator: Evaluator, params: Params, dataset: Dataset) -> list[Suspect]:
    with warning_on_failure("the labels could not be audited"):
        return evaluator.suspects(params, dataset, SUSPECTS)
    return []


def _cheapest_of_the_best(rows: list[Row]) -> str:
    return next(row.label for row in rows if row.behind_best and row.behind_best.verdict in ("best", "level"))


def _expected(in_folds: Estimate, in_halves: Accuracy | None, selected: Row) -> Expected:
    """In the open world, in which a refitted model predicts. Either figure for seen pairs can be too high."""
    seen = Accuracy(value=in_folds.value, interval=in_folds.interval())
    if in_halves and in_halves.value < seen.value:
        seen = in_halves
    accuracies = selected.test["open"].at_saved_bias
    assert accuracies
    unseen = accuracies.metrics["unseen"]
    return Expected(seen=seen.value, unseen=unseen.mean, interval={"seen": seen.interval, "unseen": unseen.interval})
