"""`czsl sweep` and `czsl train`: search, evaluate the best trials, and choose the winner on validation."""

import logging
from functools import partial
from typing import Any

from czsl_models.core.results import SelectionMetric
from czsl_models.evaluation.assessor import warn_of_ruled_out
from czsl_models.registry import BASELINES
from czsl_models.saved.files import read_description
from czsl_platform.cluster.environment import quiet
from czsl_platform.execution.pool import explaining_failures
from czsl_platform.report.insights import keep_insights
from czsl_platform.runs.estimates import Repeats
from czsl_platform.runs.folder import PREDICTIONS_FILE
from czsl_platform.runs.records import BackboneRecord, Result, Row, Summary, TrialResult
from czsl_platform.runs.trial import Trial, best_first, usable_trials
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.workflows.experiment.plan import ExperimentPlan
from czsl_platform.workflows.experiment.rows import TrialEvaluation
from czsl_platform.workflows.experiment.run import ExperimentRun, open_experiment_run

logger = logging.getLogger(__name__)


def sweep(plan: ExperimentPlan) -> Summary:
    spec = plan.spec
    with open_experiment_run(plan) as run:
        with quiet("optuna"):
            search = OptunaSearch(spec, run.folder, plan.request.sampler)
            trials = run.train(search, spec.time_budget)
        top = _evaluate_top(run, trials)
        winner = top[0]
        untrained = _evaluate_before_training(run, winner)
        baselines = run.evaluate_baselines([winner.trial.spec])
        _keep_winner(run, winner, untrained)
        return _finish_sweep(run, top, untrained, baselines)


def _evaluate_top(run: ExperimentRun, trials: list[Trial]) -> list[TrialEvaluation]:
    """Evaluate the `--top` trials, and rank them on validation. If none can be evaluated, the next best are tried."""
    spec = run.plan.spec
    metric = spec.selection_metric
    top: list[TrialEvaluation] = []
    while not top:  # `evaluate` marks a trial as failed, and `_contenders` raises an error once all have
        best_trials = best_first(_contenders(trials))[: spec.top]
        top = run.evaluate(best_trials, with_insights=True)
    return sorted(top, key=lambda evaluation: -metric.of(evaluation.result.val[metric.world]))


def _evaluate_before_training(run: ExperimentRun, winner: TrialEvaluation) -> TrialEvaluation:
    logger.info("Evaluating the winner's model as it was before training")
    with explaining_failures():
        as_tuned = winner.trial.spec.model_copy(update={"params": winner.result.params})
        (untrained,) = run.evaluate_untrained([as_tuned], with_insights=True)
    return untrained


def _contenders(trials: list[Trial]) -> list[Trial]:
    """The trials to rank. If the time budget has let none complete, the unfinished ones are ranked too."""
    unfinished = [trial for trial in trials if trial.status == "interrupted" and trial.history]
    if not unfinished:
        return usable_trials(trials)
    if any(trial.status == "completed" for trial in trials):
        logger.warning(f"--time-budget has left {len(unfinished)} unfinished and unranked. `czsl resume` goes on.")
        return usable_trials(trials)
    logger.warning("no trial finished within --time-budget, so an unfinished one is evaluated. `czsl resume` goes on.")
    return unfinished + [trial for trial in trials if trial.usable]


def _keep_winner(run: ExperimentRun, winner: TrialEvaluation, untrained: TrialEvaluation) -> None:
    """Copy its model and predictions to the top of the run's folder, and keep what the report shows of it."""
    folder = run.folder
    dataset = run.plan.dataset
    folder.put_best(folder.read_model(winner.trial.id))
    predictions = folder.path / f"trials/{winner.trial.id}/{PREDICTIONS_FILE}"
    run.tracker.log_files(folder.put(PREDICTIONS_FILE, predictions.read_bytes()))
    keep_insights(winner.insights, untrained.insights, dataset.splits["test"], folder)
    warn_of_ruled_out(winner.result.ruled_out, dataset.vocabulary)


def _finish_sweep(
    run: ExperimentRun,
    top: list[TrialEvaluation],
    untrained: TrialEvaluation,
    baselines: dict[str, list[TrialEvaluation]],
) -> Summary:
    """Write the summary. The winner is the first of `top`, and each baseline has one evaluation."""
    spec = run.plan.spec
    winner = top[0]
    fields_of = partial(_result_fields, winner=winner, metric=spec.selection_metric)
    top_results = [TrialResult(trial=evaluation.trial.id, **fields_of(evaluation)) for evaluation in top]
    baseline_results = {name: Result(**fields_of(evaluation)) for name, (evaluation,) in baselines.items()}
    was_trained = any(epoch.losses for epoch in winner.trial.history)
    untrained_fields = fields_of(untrained) if was_trained else dict(untrained.result)
    return run.finish(
        top,
        rows=[Row.of(spec.subject, top_results[0]).model_copy(update={"peak_gb": winner.peak_gb})],
        baselines=[Row.of(name, result) for name, result in baseline_results.items()],
        best=top_results[0],
        top=top_results,
        untrained=Result(**untrained_fields),
        backbone=_backbone_of(run, winner),
        **{name: baseline_results.get(name) for name in BASELINES},
    )


def _backbone_of(run: ExperimentRun, winner: TrialEvaluation) -> BackboneRecord:
    description = read_description(run.folder.best)
    name = run.plan.spec.settings.replace(winner.trial.params).backbone
    return BackboneRecord(**description["backbone"] | {"name": name, "note": run.plan.backbones[name].note})


def _result_fields(evaluation: TrialEvaluation, winner: TrialEvaluation, metric: SelectionMetric) -> dict[str, Any]:
    """The fields of a model's result, with how far it is behind the winner on validation."""
    best = Repeats([(None, winner.jackknives)])
    repeats = best if evaluation is winner else Repeats([(None, evaluation.jackknives)])
    behind = repeats.behind(best, metric)
    return dict(evaluation.result) | {"behind_best": behind and behind.model_copy(update={"test": None})}
