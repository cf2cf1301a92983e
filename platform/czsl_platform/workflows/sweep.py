"""A sweep: search, choose the winner on validation, and only then look at the test split."""

import logging
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from czsl_models.evaluation.assessor import warn_of_ruled_out
from czsl_platform.cluster.environment import quiet
from czsl_platform.execution.evaluator import Assessed, Evaluator, Tuned, explaining_failures
from czsl_platform.report.insights import keep_insights
from czsl_platform.runs.estimates import Repeats
from czsl_platform.runs.predictions import PREDICTIONS_FILE, predictions_file
from czsl_platform.runs.records import Backbone, Result, SweepSummary, TrialResult
from czsl_platform.runs.trial import Trial, best_first, usable_trials
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.tracking.entries import with_winner
from czsl_platform.tracking.model import log_model
from czsl_platform.workflows.designs import SweepDesign
from czsl_platform.workflows.logs import warning_on_failure
from czsl_platform.workflows.session import Session

logger = logging.getLogger(__name__)


def run_sweep(session: Session, design: SweepDesign) -> SweepSummary:
    plan, folder, tracker, started = session.plan, session.folder, session.tracker, time.monotonic()
    with quiet("optuna"):
        sampler = plan.request.sampler or design.sampler
        trials = session.train(OptunaSearch(plan.config.settings, design.space, sampler, folder))
    best_trials = best_first(usable_trials(trials))[: design.top]
    logger.info(f"Evaluating the best {len(best_trials)} of {len(trials)} and the untrained backbone")
    with session.evaluator(design.space) as evaluator, explaining_failures():
        tuned = _select_winner(session, evaluator, best_trials)
        winner = next(iter(tuned.values()))
        untrained = evaluator.tune_untrained(winner.params)
        top = [Assessed(number, each, evaluator.test(each.model)) for number, each in tuned.items()]
        before = Assessed(top[0].trial, untrained, evaluator.test(untrained.model))
        insights = _insights(evaluator, winner, untrained)
        gda = session.baselines([trial for trial in trials if trial.id == top[0].trial], evaluator)

    for each in top:
        session.keep(each)
    folder.keep_winner(top[0].trial)
    folder.put(PREDICTIONS_FILE, (folder.path / predictions_file(top[0].trial)).read_bytes())
    warn_of_ruled_out(winner.ruled_out, plan.dataset.vocabulary)
    best = Repeats([(0, top[0].jackknives)])

    def against_winner(model: Assessed) -> Result:
        own = best if model is top[0] else Repeats([(0, model.jackknives)])
        behind = own.behind(best, plan.config.selection_metric)
        return model.result.model_copy(update={"behind_best": behind and behind.model_copy(update={"test": None})})

    results = {each.trial: TrialResult(trial=each.trial, **dict(against_winner(each))) for each in top}
    was_trained = any(epoch.losses for trial in best_trials for epoch in trial.history)
    keep_insights(insights, plan.dataset.splits["test"], folder)
    backbone = plan.config.settings.replace(winner.params).backbone
    summary = SweepSummary(
        **session.summary_fields(),
        backbone=Backbone(name=backbone, **asdict(replace(winner.backbone, note=plan.backbones[backbone].note))),
        best=results[top[0].trial],
        top=list(results.values()),
        untrained=against_winner(before) if was_trained else before.result,
        gda=against_winner(gda[0]) if gda else None,
        trials=[trial.summary() for trial in trials],
        seconds=time.monotonic() - started,
    )
    for trial in trials:
        session.track_final(trial, results.get(trial.id), winner=trial.id == summary.best.trial)
    tracker.log_results(with_winner(session.entry, summary, plan.config))
    tracker.log_files(folder.best, folder.path / PREDICTIONS_FILE)
    tracker.log_with(partial(log_model, folder.best))
    session.finish(summary)
    return summary


def _select_winner(session: Session, evaluator: Evaluator, trials: list[Trial]) -> dict[int, Tuned]:
    """Each trial's model after it is tuned on validation, the best first."""
    metric = session.plan.config.selection_metric
    tuned = {trial.id: evaluator.tune(session.folder.read_model(trial.id)) for trial in trials}
    return dict(sorted(tuned.items(), key=lambda item: -metric.of(item[1].val.results[metric.world])))


def _insights(evaluator: Evaluator, winner: Tuned, untrained: Tuned) -> dict[str, Any] | None:
    with warning_on_failure("the report will lack the winner's figures"):
        return evaluator.insights(winner.model, untrained.model)
    return None
