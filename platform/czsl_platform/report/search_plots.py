"""Plots of the training and the search."""

from itertools import accumulate

import numpy as np
import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.storages.journal import JournalFileBackend, JournalStorage

from czsl_models.core.results import SelectionMetric
from czsl_platform.cluster.environment import quiet
from czsl_platform.report.drawing import ACCENT, MUTED, panels, short
from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.report.results import val_key
from czsl_platform.runs.folder import JOURNAL_FILE
from czsl_platform.runs.trial import best_first

MOST_CURVES, NAMED_CURVES, MOST_POINTS = 40, 6, 200
FEWEST_FOR_IMPORTANCE = 3


def training(run: FinishedRun) -> Figure | None:
    ranked = best_first(trial for trial in run.trials if trial.history)
    if not ranked:
        return None
    figure, (losses, scores) = panels(2, 3.4)
    for place, trial in enumerate(ranked[:MOST_CURVES]):
        stride = len(trial.history) // MOST_POINTS + 1
        history = [*trial.history[:-1:stride], trial.history[-1]]
        epochs = [epoch.number for epoch in history]
        named = place < NAMED_CURVES
        style = {
            "color": f"C{place}" if named else "#ccd2d7",
            "zorder": 100 - place,
            "marker": "." if len(epochs) < 20 else "",
        }
        losses.plot(epochs, [epoch.losses.get("loss", np.nan) for epoch in history], **style)  # type: ignore[arg-type]
        label = short(run.trial_name(trial), 40).lstrip("_") if named else None  # a legend skips such a label
        scores.plot(epochs, [epoch.score for epoch in history], label=label, **style)  # type: ignore[arg-type]
    losses.set(title="Training loss", ylabel="loss")
    metric = SelectionMetric.parse(run.summary.metric)
    scores.set(title=f"Validation, {metric.world} world", ylabel=f"{metric.key} (%)")
    for axes in (losses, scores):
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside right upper")
    return figure


def search(run: FinishedRun) -> Figure | None:
    scored = [trial for trial in run.trials if trial.usable]
    if not run.summary.best or len(run.trials) < 2:
        return None
    figure, (history, weights) = panels(2, 3.4)
    best = list(accumulate((trial.score or 0 for trial in scored), max))
    history.step([trial.id for trial in scored], best, where="post", color=MUTED, label="best so far")
    for status, face in (("completed", ACCENT), ("stopped", "white")):
        points = [(trial.id, trial.score or 0) for trial in scored if trial.status == status]
        if points:
            history.plot(*zip(*points, strict=True), "o", color=ACCENT, markerfacecolor=face, label=status)
    history.set(title="The search", xlabel="trial", ylabel=f"best val {val_key(run.summary)} (%)")
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    history.legend(frameon=True)  # without a frame, its marks would look like trials
    if shares := importances(run):
        weights.barh(
            [name.removeprefix("model.") for name in reversed(shares)], list(shares.values())[::-1], color=ACCENT
        )
        weights.set(title=f"Which settings mattered, in {len(scored)} trials", xlabel="importance, by Optuna")
    else:
        weights.text(
            0.5, 0.5, f"To tell which settings mattered takes\n{FEWEST_FOR_IMPORTANCE} trials that differ.", ha="center"
        )
        weights.set_axis_off()
    return figure


@quiet("optuna")
def importances(run: FinishedRun) -> dict[str, float]:
    """Optuna reads only complete trials, so a stopped one is given to it as complete, with its best epoch."""
    scores = {trial.id: trial.score for trial in run.trials if trial.usable}
    if len(scores) < FEWEST_FOR_IMPORTANCE or len(set(scores.values())) == 1 or not run.folder.has(JOURNAL_FILE):
        return {}
    journal = JournalStorage(JournalFileBackend(str(run.folder.path / JOURNAL_FILE)))
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=scores[trial.number])
        for trial in optuna.load_study(study_name=None, storage=journal).trials
        if trial.number in scores
    )
    return optuna.importance.get_param_importances(study)
