from types import SimpleNamespace

import numpy as np
import pytest
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, MedianStoppingRule

from czsl_platform.search.stopping import should_stop
from tests.platform.commands import epoch, trial

EPOCHS = 13


class TuneTrial:
    def __init__(self, number):
        self.trial_id = number


def rays(name, grace):
    if name == "asha":
        return ASHAScheduler("epoch", "score", "max", max_t=EPOCHS, grace_period=grace, reduction_factor=2)
    return MedianStoppingRule("epoch", "score", "max", grace_period=grace) if name == "median" else FIFOScheduler()


@pytest.mark.parametrize("name", ["asha", "median", "none"])
@pytest.mark.parametrize("grace", [1, 2, 3])
@pytest.mark.parametrize("at_once", [1, 4])
def test_each_rule_decides_as_rays_scheduler_does_however_trials_overlap(name, grace, at_once):
    random, scheduler, controller = (
        np.random.default_rng(grace),
        rays(name, grace),
        SimpleNamespace(get_live_trials=list),
    )
    trials, theirs, stops = [trial(number, "running", planned=EPOCHS) for number in range(30)], {}, 0
    waiting = list(trials)
    while waiting:
        ours = waiting[random.integers(min(at_once, len(waiting)))]
        if ours.id not in theirs:
            scheduler.on_trial_add(controller, theirs.setdefault(ours.id, TuneTrial(ours.id)))
        ours.add(latest := epoch(len(ours.history) + 1, float(random.integers(12))))  # with ties
        verdict = scheduler.on_trial_result(
            controller, theirs[ours.id], {"epoch": latest.number, "score": latest.score}
        )
        if latest.number < EPOCHS:
            assert should_stop(name, grace, ours, trials) == (verdict == "STOP")
            stops += verdict == "STOP"
        if verdict == "STOP" or latest.number == EPOCHS:
            waiting.remove(ours)
    assert bool(stops) == (name != "none")
