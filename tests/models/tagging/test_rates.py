import numpy as np
import pytest
from scipy.stats import binomtest

from czsl_models.saved.tagging_results import threshold_for
from czsl_models.tagging.rates import Hits, thresholds
from experiments.benchmarks.thresholds import CURVES, simulate


def hits_of(right, groups=None):
    return Hits(np.asarray(right), np.ones(len(right)), np.arange(len(right)) if groups is None else groups)


def test_without_groups_the_interval_is_clopper_and_pearsons():
    exact = binomtest(700, 1000).proportion_ci()
    assert hits_of(np.arange(1000) < 700).rate().interval == pytest.approx(
        (100 * exact.low, 100 * exact.high), abs=0.02
    )


@pytest.mark.parametrize("right", [np.arange(40) < 30, np.ones(40, bool)], ids=["some wrong", "none wrong"])
def test_copies_within_groups_add_no_certainty(right):
    copied = hits_of(right.repeat(6), np.arange(40).repeat(6))
    assert copied.rate().interval == pytest.approx(hits_of(right).rate().interval, abs=0.5)


def test_the_interval_holds_the_true_accuracy_of_grouped_pictures():
    random, held = np.random.default_rng(0), 0
    for _ in range(200):
        groups = np.arange(30).repeat(random.integers(1, 12, 30))
        low, high = hits_of(random.random(len(groups)) < random.beta(2, 1, 30)[groups], groups).rate().interval
        held += low <= 200 / 3 <= high
    assert 184 <= held < 200


def test_a_threshold_reaches_its_precision_in_nine_draws_of_ten():
    """The probabilities are uniform and honest, so the precision above t is (1 + t) / 2."""
    random, reached = np.random.default_rng(0), []
    for _ in range(40):
        probabilities = random.random(1000)
        found = thresholds(hits_of(random.random(1000) < probabilities), probabilities, np.ones(1000, bool))
        reached.append((1 + threshold_for(found, 80).probability) / 2)
        assert threshold_for(found, 99.9) is None
    assert np.mean(np.array(reached) >= 0.8) >= 0.9
    assert np.mean(reached) < 0.85


def test_where_precision_levels_off_under_the_goal_thresholds_keep_their_bound():
    misses, _ = simulate(CURVES["level, just under the goal"], 0.8, pictures=500, draws=100)
    assert misses <= 5


def test_an_early_error_does_not_cost_a_model_that_is_well_over_the_goal_its_threshold():
    right = np.arange(1000) % 10 > 0  # the most probable answer is wrong
    rising = thresholds(hits_of(right), np.linspace(1, 0.5, 1000), np.ones(1000, bool))
    assert threshold_for(rising, 85).coverage == 100
    assert threshold_for(rising, 90) is None


@pytest.mark.parametrize(("found", "is_better"), [(3, False), (25, True)])
def test_a_rate_beats_the_commonest_answer_only_if_it_is_clearly_higher(found, is_better):
    """Of 200 pictures, 31 have the rare name. The model finds some of those, and gives it wrongly to one."""
    is_common = np.arange(200) >= 31
    right = (np.arange(200) < found) | (np.arange(200) > 31)
    rate = hits_of(right).rate_beside("no", is_common)
    assert rate.value > rate.commonest == 84.5
    assert rate.beats_commonest == is_better


def test_unfamiliar_pictures_are_not_counted_as_accepted():
    is_familiar = np.arange(200) < 150
    lowest = threshold_for(thresholds(hits_of(is_familiar), np.full(200, 0.9), is_familiar), 95)
    assert (lowest.coverage, lowest.precision) == (75, 100)
