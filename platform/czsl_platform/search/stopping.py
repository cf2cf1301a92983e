"""The rules that stop a weak trial early.

They decide as Ray Tune's `ASHAScheduler` and `MedianStoppingRule` do, which tests check. But they read only the trials'
records, so they need no state after a resume, and no Ray with `--in-process`.
"""

from collections.abc import Iterable
from statistics import fmean, median

from czsl_platform.runs.config import Scheduler
from czsl_platform.runs.trial import Trial

FEWEST_FOR_MEDIAN = 3  # other trials that have come as far


def should_stop(scheduler: Scheduler, grace_epochs: int, trial: Trial, trials: Iterable[Trial]) -> bool:
    """After the trial's latest epoch."""
    epochs = len(trial.history)
    others = [other for other in trials if other is not trial and len(other.history) >= epochs]
    if scheduler == "none" or epochs < grace_epochs or not others:
        return False
    if scheduler == "asha":
        doublings, rest = divmod(epochs, grace_epochs)
        is_rung = rest == 0 and doublings.bit_count() == 1
        return is_rung and trial.history[-1].score < median(other.history[epochs - 1].score for other in others)
    means = [fmean(epoch.score for epoch in other.history[grace_epochs - 1 : epochs]) for other in others]
    return len(means) >= FEWEST_FOR_MEDIAN and (trial.score or 0) < median(means)
