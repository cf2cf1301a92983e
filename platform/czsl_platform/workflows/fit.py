"""`czsl fit`: compare some models over folds of pictures, and train the chosen one on every picture."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from statistics import median_high
from typing import Any, NamedTuple

from czsl_models.core.model_files import read_description
from czsl_models.core.results import Refit
from czsl_models.core.tagging_results import CrossValidation, Shots
from czsl_models.errors import DamagedFileError, InputError, RunError
from czsl_models.io.budget import UNLIMITED, Budget, OutOfTimeError
from czsl_models.tagging.folds import plan_folds
from czsl_platform.execution.evaluator import Evaluator, explaining_failures
from czsl_platform.report.answer import shots_found, standings
from czsl_platform.report.insights import keep_thumbnails
from czsl_platform.runs.folder import SUMMARY_FILE
from czsl_platform.runs.records import Answer, Contender, Params, Row, Summary
from czsl_platform.runs.repair import fault_of
from czsl_platform.search.sources import TrialList
from czsl_platform.workflows.promise import contenders, details_of, expected_of
from czsl_platform.workflows.rows import Evaluation, RowMaker, ranked
from czsl_platform.workflows.session import Plan, Session, open_session
from czsl_platform.workflows.study import finish_study

ENDING_SECONDS = 15  # of the budget are kept for the report and MLflow
AFTER_CACHES_SHARE = 0.25  # the first model's folds take about this share of the time that filling its caches took
EVALUATION_SHARE = 0.25  # evaluating a model's folds takes about this share of the time that training them took
SHOTS_FILE, VALIDATIONS = "shots.json", "validation"
NO_TIME = "it did not fit in --time-budget. `czsl resume` with a larger one carries on"

logger = logging.getLogger(__name__)


class Tested(NamedTuple):
    """A model that has been through all its folds."""

    evaluations: list[Evaluation]  # on the folds of pairs, if the run has any
    params: Params  # those of its row, with the epochs that these chose
    validation: CrossValidation | None  # None if the data is too small


def fit(plan: Plan) -> Summary:
    spec, left_out, asked = plan.spec, dict(plan.left_out), time.monotonic()
    plan.executor.call(lambda _: None)  # the wait for a cluster's nodes does not count towards the budget
    budget = Budget(plan.request.started + time.monotonic() - asked + (spec.time_budget or math.inf) - ENDING_SECONDS)
    _fill_first_caches(plan, budget)
    with open_session(plan) as run:
        if earlier := _finished_earlier(run):
            evaluations = [each for name in spec.rows for each in _run_trials(run, name, UNLIMITED)]
            results = {"model": earlier.model, "expected": earlier.expected, "fit": earlier.fit}
        else:
            tested = _compare(run, budget, left_out)
            results = _ship_one(run, tested, left_out)
            evaluations = [each for model in tested.values() for each in model.evaluations]
        if not evaluations:
            rows = [
                Row.model_validate({"label": name, "params": params, "trials": []})
                for name, params in spec.rows.items()
            ]
            return run.finish([], rows=rows, **results)
        table = RowMaker(spec, evaluations)
        rows = [row for row in table.rows() if row.trials]
        selected = table.selected(first_level=True) or rows[0]
        return finish_study(run, evaluations, rows=ranked(rows), selected=selected, **results)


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


def _finished_earlier(run: Session) -> Summary | None:
    """The summary of an earlier command that left nothing to do. A resume does not change what that one shipped."""
    if fault_of(run.folder.path / SUMMARY_FILE) or fault_of(run.folder.best):
        return None
    earlier, spec = run.folder.summary(), run.plan.spec
    finished = sum(trial.usable for trial in run.folder.read_trials())
    is_whole = earlier.fit and not earlier.fit.left_out.keys() & spec.rows.keys() and len(earlier.seeds) == spec.seeds
    is_whole = is_whole and finished == (len(spec.grid()) if spec.folds else 0)
    return (
        earlier if is_whole and earlier.model == read_description(run.folder.best)["config"]["model"]["name"] else None
    )


def _compare(run: Session, budget: Budget, left_out: dict[str, str]) -> dict[str, Tested]:
    """Each model that has finished every fold. Until one has, the budget cuts nothing short."""
    tested: dict[str, Tested] = {}
    for name in run.plan.spec.rows:
        try:
            tested[name] = _test(run, name, budget if tested else UNLIMITED)
        except (OutOfTimeError, RunError) as error:
            _leave_out(name, NO_TIME if isinstance(error, OutOfTimeError) else str(error), left_out)
        else:
            if so_far := standings(_contenders(tested)):
                logger.info("\n  ".join(["Leaderboard so far, on held-out pictures:", *so_far]))
    if not tested:
        raise RunError(f"every model failed. The first: {left_out[next(iter(run.plan.spec.rows))]}")
    return tested


def _test(run: Session, name: str, budget: Budget) -> Tested:
    plan, spec, params = run.plan, run.plan.spec, run.plan.spec.rows[name]
    with explaining_failures():
        plan.executor.encode(plan.needs[name], budget)
        if budget != UNLIMITED:  # or else they would be encoded within an epoch, which nothing cuts short
            plan.executor.call(Evaluator.cache_prompts, params, budget=budget)
    if evaluations := _run_trials(run, name, budget):
        best_epochs = (each.trial.best_epoch.number for each in evaluations if each.trial.best_epoch)
        params = params | {"epochs": median_high(best_epochs)}
    shots = _shots(run, params)
    file = f"{VALIDATIONS}/{list(spec.rows).index(name)}-{params.get('epochs', spec.epochs)}.json"
    with suppress(DamagedFileError):  # as when it has not been made yet
        return Tested(evaluations, params, run.folder.read_record(file, CrossValidation))
    if budget.seconds_left <= 0:
        raise OutOfTimeError
    logger.info(f"Cross-validating {name} over folds of pictures")
    with explaining_failures():  # the folds leave a tenth of the time for the training on every picture
        own = Budget.of(0.9 * budget.seconds_left)
        validation = plan.executor.call(
            Evaluator.cross_validate, params, shots, spec.new_share, spec.split_seed, budget=own
        )
    if validation:
        run.folder.write(file, validation)
    return Tested(evaluations, params, validation)


def _shots(run: Session, params: Params) -> Shots:
    """The first model's features find them. They are stored, so that every model gets the same folds on any machine."""
    with suppress(DamagedFileError):  # as when it has not been made yet
        return run.folder.read_record(SHOTS_FILE, Shots)
    with explaining_failures():
        shots = run.plan.executor.call(Evaluator.find_shots, params)
    logger.info(shots_found(shots.pictures, len(shots.things)))
    run.folder.remove_folder(VALIDATIONS)  # any that it holds are of other folds
    run.folder.write(SHOTS_FILE, shots)
    return shots


def _run_trials(run: Session, name: str, budget: Budget) -> list[Evaluation]:
    """Train and evaluate a model on each fold of pairs."""
    if not (plan := run.plan).folds:
        return []
    # These get their share of the time that is left, by the pictures that they and the later steps train on.
    in_trials = plan.spec.seeds * sum(len(fold.splits["train"]) for fold in plan.folds)
    later = len(plan.dataset.splits["train"]) + sum(
        len(part.train) for part in plan_folds(plan.dataset, plan.spec.split_seed)
    )
    source = TrialList(trial for trial in plan.spec.grid() if trial.row == name)
    trials = run.train(source, budget.seconds_left / (1 + EVALUATION_SHARE + later / in_trials))
    if len(trials) < source.count or any(trial.status == "interrupted" for trial in trials):
        raise OutOfTimeError
    evaluations = run.evaluate(trials, budget=budget) if all(trial.usable for trial in trials) else []
    if failed := [trial for trial in trials if not trial.usable]:
        raise RunError(f"trial {failed[0].id} {failed[0].status}: {failed[0].error}")
    return evaluations


def _ship_one(run: Session, tested: dict[str, Tested], left_out: dict[str, str]) -> dict[str, Any]:
    """Save the first model that is level with the best, and return the summary's values for it.

    If its training fails, it is taken out of `tested`, and another is chosen.
    """
    data, models = run.plan.dataset, _contenders(tested)
    chosen = next((each.model for each in models if each.behind_best.verdict != "behind"), next(iter(tested)))
    _, params, validation = tested[chosen]
    params = params | (validation.params if validation else {})
    shots = _shots(run, params)
    logger.info(f"Training {chosen} on all {len(data.splits['train']):,} pictures")
    try:
        with explaining_failures():
            files = run.plan.executor.call(Evaluator.ship, params, shots, validation.rules if validation else None)
    except RunError as error:
        del tested[chosen]
        if not tested:
            raise
        _leave_out(chosen, f"its refit failed: {str(error).strip().splitlines()[-1]}", left_out)
        return _ship_one(run, tested, left_out)
    run.folder.remove(SUMMARY_FILE)  # an earlier command's must not stand beside the new model
    run.folder.put_best(files)
    keep_thumbnails(validation.suspects if validation else [], run.folder)
    saved = read_description(run.folder.best)
    choices = {**(validation.params if validation else {}), "epochs": saved["config"]["epochs"]}
    answer = Answer(
        pictures=len(data.splits["train"]),
        lacking_pairs=len(data.vocabulary.states) * len(data.vocabulary.objects) - len(data.vocabulary.seen),
        refit=Refit(params=choices, bias=saved["bias"], temperature=saved["temperature"]),
        left_out=left_out,
        models=models,
        **details_of(validation),
    )
    return {"model": chosen, "expected": expected_of(validation, shots), "fit": answer}


def _contenders(tested: dict[str, Tested]) -> list[Contender]:
    return contenders({name: each.validation for name, each in tested.items() if each.validation})


def _leave_out(name: str, reason: str, left_out: dict[str, str]) -> None:
    left_out[name] = reason
    logger.warning(f"{name} is left out: {reason}")
