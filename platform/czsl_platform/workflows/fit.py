"""`czsl fit`: compare some models over folds, the cheapest first, and train the chosen one on every picture."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain

from czsl_models.core.model_files import read_description
from czsl_models.core.results import Refit
from czsl_models.errors import InputError, RunError
from czsl_models.evaluation.intervals import Estimate
from czsl_models.io.budget import UNLIMITED, Budget, OutOfTimeError
from czsl_platform.execution.evaluator import Evaluator, explaining_failures
from czsl_platform.logs import warning_on_failure
from czsl_platform.report.sentences import leaderboard_so_far
from czsl_platform.runs.folder import SUMMARY_FILE, RunFolder
from czsl_platform.runs.records import Accuracy, Answer, Expected, Row, Summary
from czsl_platform.runs.repair import fault_of
from czsl_platform.search.sources import TrialList
from czsl_platform.workflows.advice import Advice
from czsl_platform.workflows.refit import choices_of
from czsl_platform.workflows.rows import Evaluation, RowMaker, ranked
from czsl_platform.workflows.session import Plan, Session, open_session
from czsl_platform.workflows.study import finish_study

ENDING_SECONDS = 15  # of the budget are kept for the audit, the report and MLflow
AFTER_CACHES_SHARE = 0.25  # the first model's folds take about this share of the time that filling its caches took
EVALUATION_SHARE = 0.25  # evaluating a model's folds takes about this share of the time that training them took
NO_TIME = "it did not fit in --time-budget. `czsl resume` with a larger one carries on"
SUSPECTS = 5

logger = logging.getLogger(__name__)


def fit(plan: Plan) -> Summary:
    spec, left_out, names = plan.spec, dict(plan.left_out), plan.dataset.vocabulary
    asked = time.monotonic()
    plan.executor.call(lambda _: None)  # the wait for a cluster's nodes does not count towards the budget
    budget = Budget(plan.request.started + time.monotonic() - asked + (spec.time_budget or math.inf) - ENDING_SECONDS)
    _fill_first_caches(plan, budget)
    with open_session(plan) as run:
        evaluations = _compare(run, budget, left_out) if spec.folds else []
        chosen, choices, evaluations = _refit_one(run, evaluations, left_out)
        own = [each for each in evaluations if each.trial.spec.row == chosen]
        rows, selected, in_halves, suspects = [], None, None, []
        expected = Expected(seen=None, unseen=None, interval={"seen": None, "unseen": None})
        if evaluations:
            table, in_halves = RowMaker(spec, evaluations), _seen_in_halves(run, chosen, choices)
            rows = _finished_rows(table)
            selected = table.selected(first_level=True) or rows[0]
            expected = _expected(table.refit_accuracy(selected), in_halves, selected)
        with warning_on_failure("the labels could not be audited"):
            suspects = plan.executor.call(Evaluator.suspects, spec.rows[chosen])[:SUSPECTS]
        advice = Advice(plan.dataset, run.folder, [each.trial for each in own])
        answer = Answer(
            pictures=len(plan.dataset.splits["train"]),
            lacking_pairs=len(names.states) * len(names.objects) - len(plan.dataset.photographed),
            refit=choices,
            left_out=left_out,
            weakest_states=advice.weakest("state"),
            weakest_objects=advice.weakest("object"),
            photograph_next=advice.photograph_next(),
            suspects=suspects,
            seen_in_halves=in_halves,
            reliability=[group for each in own for group in each.jackknives.reliability.get("seen", ())],
        )
        results = {"rows": ranked(rows), "selected": selected, "expected": expected, "fit": answer}
        return finish_study(run, evaluations, model=chosen, **results)


def _fill_first_caches(plan: Plan, budget: Budget) -> None:
    """Encode what the first model reads, and refuse a budget that is too short even for that.

    An encoding that would end too late is given up, and `lacking` adds up the seconds that those would have needed.
    """
    first, started, lacking = next(iter(plan.spec.rows.values())), time.monotonic(), 0.0
    end = started + budget.seconds_left / (1 + AFTER_CACHES_SHARE)
    # One pass serves every model. Only the mirror images of the later ones wait for their turn.
    own, *others = plan.needs.values()
    steps: list[Callable[..., None]] = [
        partial(plan.executor.encode, [*own, *(need for need in chain(*others) if not need.output.mirrored)])
    ]
    steps += [partial(plan.executor.call, Evaluator.cache_prompts, first)] if plan.spec.time_budget else []
    for step in steps:
        try:
            with suppress(RunError), explaining_failures():  # the model fails again in its own turn
                step(budget=Budget(end - lacking))
        except OutOfTimeError as late:
            lacking += late.seconds_needed
    if started + (needed := time.monotonic() - started + lacking) > end:
        least = (plan.spec.time_budget or 0) + (started + needed - end) * (1 + AFTER_CACHES_SHARE)
        raise InputError(
            f"--time-budget {plan.spec.time_budget:g} is too short for any model. "
            f"The least is about {math.ceil(least / 10) * 10} seconds."
        )


def _compare(run: Session, budget: Budget, left_out: dict[str, str]) -> list[Evaluation]:
    """The evaluations of each model that has finished every fold. Until one has, the budget cuts nothing short."""
    spec, evaluations = run.plan.spec, list[Evaluation]()
    for name in spec.rows:
        try:
            evaluations += _cross_validate(run, name, budget if evaluations else UNLIMITED)
        except (OutOfTimeError, RunError) as error:
            _leave_out(name, NO_TIME if isinstance(error, OutOfTimeError) else str(error), left_out)
        else:
            logger.info(leaderboard_so_far(ranked(RowMaker(spec, evaluations).rows()), spec.selection_metric))
    if not evaluations:
        raise RunError(f"every model failed. The first: {next(iter(left_out.values()))}")
    return evaluations


def _cross_validate(run: Session, name: str, budget: Budget) -> list[Evaluation]:
    plan = run.plan
    with explaining_failures():
        plan.executor.encode(plan.needs[name], budget)
        if budget != UNLIMITED:  # or else they would be encoded within an epoch, which nothing cuts short
            plan.executor.call(Evaluator.cache_prompts, plan.spec.rows[name], budget=budget)
    # Training the folds gets a share of the time that is left. The rest is for their evaluation, for the refit and for
    # the test on halves. Each of the last two trains on every picture once.
    in_folds = plan.spec.seeds * sum(len(fold.splits["train"]) for fold in plan.folds)
    share = 1 / (1 + EVALUATION_SHARE + 2 * len(plan.dataset.splits["train"]) / in_folds)
    source = TrialList(trial for trial in plan.spec.grid() if trial.row == name)
    trials = run.train(source, share * budget.seconds_left)
    if len(trials) < source.count or any(trial.status == "interrupted" for trial in trials):
        raise OutOfTimeError
    evaluations = run.evaluate(trials, budget=budget) if all(trial.usable for trial in trials) else []
    if failed := [trial for trial in trials if not trial.usable]:
        raise RunError(f"trial {failed[0].id} {failed[0].status}: {failed[0].error}")
    return evaluations


def _refit_one(
    run: Session, evaluations: list[Evaluation], left_out: dict[str, str]
) -> tuple[str, Refit, list[Evaluation]]:
    """Choose a model and save its refit. If that fails, its evaluations are dropped, and another model is chosen."""
    spec = run.plan.spec
    chosen, choices = next(iter(spec.rows)), Refit(params={}, bias={"closed": 0, "open": 0})
    if evaluations:
        chosen = _first_among_level(_finished_rows(RowMaker(spec, evaluations)))
        own = [each for each in evaluations if each.trial.spec.row == chosen]
        choices = choices_of([each.result for each in own], [each.trial for each in own])
    if not _earlier_answer(run.folder, chosen, choices):
        logger.info(f"Training {chosen} on all {len(run.plan.dataset.splits['train']):,} pictures")
        try:
            with explaining_failures():
                model = run.plan.executor.call(Evaluator.refit, spec.rows[chosen], choices)
        except RunError as error:
            if not (others := [each for each in evaluations if each.trial.spec.row != chosen]):
                raise
            _leave_out(chosen, f"its refit failed: {str(error).strip().splitlines()[-1]}", left_out)
            return _refit_one(run, others, left_out)
        run.folder.put_best(model)
    return chosen, choices, evaluations


def _leave_out(name: str, reason: str, left_out: dict[str, str]) -> None:
    left_out[name] = reason
    logger.warning(f"{name} is left out: {reason}")


def _finished_rows(table: RowMaker) -> list[Row]:
    return [row for row in table.rows() if row.trials]


def _first_among_level(rows: list[Row]) -> str:
    """The first model that is the best or level with it. They are listed the cheapest first."""
    return next(row.label for row in rows if row.behind_best and row.behind_best.verdict in ("best", "level"))


def _earlier_answer(folder: RunFolder, chosen: str, choices: Refit) -> Answer | None:
    """The answer of an earlier command, if that made the same refit."""
    if fault_of(folder.path / SUMMARY_FILE) or fault_of(folder.best):
        return None
    earlier = folder.summary()
    is_same = earlier.model == read_description(folder.best)["config"]["model"]["name"] == chosen
    return earlier.fit if is_same and earlier.fit and earlier.fit.refit == choices else None


def _seen_in_halves(run: Session, chosen: str, choices: Refit) -> Accuracy | None:
    if (earlier := _earlier_answer(run.folder, chosen, choices)) and earlier.seen_in_halves:
        return earlier.seen_in_halves
    logger.info(f"Testing {chosen} on each half of the pictures in turn")
    with warning_on_failure("that failed, so the expected accuracy may be too high"):
        return run.plan.executor.call(Evaluator.seen_in_halves, run.plan.spec.rows[chosen], choices)
    return None


def _expected(in_folds: Estimate, in_halves: Accuracy | None, selected: Row) -> Expected:
    """The accuracies in the open world. Both estimates for seen pairs can flatter the model, so the lower is given."""
    seen = Accuracy(value=in_folds.value, interval=in_folds.interval())
    if in_halves and in_halves.value < seen.value:
        seen = in_halves
    accuracies = selected.test["open"].at_saved_bias
    assert accuracies
    unseen = accuracies.metrics["unseen"]
    return Expected(seen=seen.value, unseen=unseen.mean, interval={"seen": seen.interval, "unseen": unseen.interval})
