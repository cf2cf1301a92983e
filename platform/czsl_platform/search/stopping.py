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
    """Whether a trial should stop after its latest epoch.

    Args:
        scheduler: The rule to apply.
        grace_epochs: The first epoch after which a trial may be stopped.
        trial: The trial to judge.
        trials: All trials of the run. It is compared with those that have come at least as far.
    """
    epochs = len(trial.history)
    others = [other for other in trials if other is not trial and len(other.history) >= epochs]
    if scheduler == "none" or epochs < grace_epochs or not others:
        return False
    if scheduler == "asha":
        multiple, rest = divmod(epochs, grace_epochs)
        is_rung = rest == 0 and multiple.bit_count() == 1  # ASHA compares after 1, 2, 4, ... times the grace period
        return is_rung and trial.history[-1].score < median(other.history[epochs - 1].score for other in others)
    means = [fmean(epoch.score for epoch in other.history[grace_epochs - 1 : epochs]) for other in others]
    return len(means) >= FEWEST_FOR_MEDIAN and (trial.score or 0) < median(means)
