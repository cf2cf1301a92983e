"""The jackknife against plain recomputation, and the intervals' coverage in a world whose truth is known."""

from dataclasses import fields
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from czsl_models.core.results import SAVED
from czsl_models.evaluation.intervals import Estimate, mean_over_folds, mean_over_seeds
from czsl_models.evaluation.measuring import WorldFigures
from czsl_models.evaluation.ranking import Flips, GroupedTopK, Ranking

KEYS = ("auc_exact", "auc", f"{SAVED}unseen")
REPEATS = 300


def part(flips, kept):
    return Flips(*(getattr(flips, field.name)[kept] for field in fields(Flips)))


def scored(seed, pictures=60, topk=1, coarse=False, unseen=3):
    random, pairs = np.random.default_rng(seed), torch.tensor(list(product(range(3), range(3))))
    labels = torch.tensor([*range(9), *random.integers(0, 9, pictures)])
    scores = torch.tensor(random.normal(size=(len(labels), 9))) + 1.5 * torch.eye(9)[labels]
    groups = GroupedTopK((torch.tensor(random.permutation(9)) < unseen).long(), 2)
    return Ranking([scores.round() if coarse else scores], labels, pairs, groups, topk).flips(topk)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10_000), st.sampled_from([0, 30, 170, 500]), st.integers(1, 2), st.booleans())
def test_the_jackknife_equals_plain_recomputation(seed, pictures, topk, with_ties):
    flips = scored(seed, pictures, topk, with_ties)
    found = WorldFigures.of(flips, topk, saved_bias=0.3).jackknife
    assert found.figures.keys() - found.without.keys() == {"hm_exact", "bias", "topk", f"{SAVED}bias"}
    for number, pair in enumerate(found.pairs):
        plain = WorldFigures.of(part(flips, (flips.label != pair).any(1)), topk, saved_bias=0.3).jackknife.figures
        assert {key: each[number] for key, each in found.without.items()} == pytest.approx(
            {key: plain[key] for key in found.without}
        )


def test_an_interval_adds_the_two_sides_variances_with_welchs_degrees_of_freedom():
    """For a mean, the jackknife's variance is the usual one, so this is Welch's own interval."""
    seen, unseen = np.array([30.0, 34, 35, 41]), np.array([10.0, 12, 20])
    means = [[(side.sum() - each) / (len(side) - 1) for each in side] for side in (seen, unseen)]
    without = np.array([*(means[0] + unseen.mean()), *(means[1] + seen.mean())])
    estimate = Estimate(seen.mean() + unseen.mean(), range(7), np.arange(7) < 4, without)
    assert estimate.interval() == pytest.approx(stats.ttest_ind(seen, -unseen, equal_var=False).confidence_interval())


def test_one_pair_on_a_side_gives_no_interval_and_none_at_all_gives_the_accuracies():
    assert set(WorldFigures.of(scored(0, unseen=1)).fields()["interval"].values()) == {None}
    flips = scored(0)
    measured = WorldFigures.of(part(flips, flips.seen), saved_bias=0)
    accuracy = measured.at_saved_bias
    assert accuracy.interval["accuracy"][0] < accuracy.accuracy == accuracy.seen < accuracy.interval["accuracy"][1]
    assert (accuracy.unseen, "auc" in measured.metrics) == (None, False)


def test_seeds_that_disagree_widen_the_interval():
    one = Estimate.of(WorldFigures.of(scored(0, 500)).jackknife, "auc_exact")
    moved = [Estimate(one.value + shift, one.pairs, one.seen, one.without + shift) for shift in (-9, 0, 9)]
    assert mean_over_seeds([one] * 3).interval() == pytest.approx(one.interval())
    (low, high), (wider_low, wider_high) = one.interval(), mean_over_seeds(moved).interval()
    assert wider_low < low < high < wider_high


def simulate(random, effects, seen):
    """Pictures of pairs that differ in how easy they are. The hardest pictures are never hits."""
    owner = np.repeat(np.arange(len(effects)), random.integers(10, 30, len(effects)))
    margin, is_seen = np.where(seen, 1.5, 0.3)[owner] + effects[owner] + random.normal(size=len(owner)), seen[owner]
    point = np.where(is_seen, 1, -1) * np.where(margin > -1, margin, -np.inf)
    label, right = np.stack([owner, owner], 1), np.stack([margin > 0] * 2, 1)
    flips = Flips(label, is_seen, point, point, right, right, np.stack([label] * 2, 1), point)
    return WorldFigures.of(flips, saved_bias=0).jackknife


@cache
def truth(ease):
    random = np.random.default_rng(0)
    return simulate(random, random.normal(ease, 0.7, 20_000), np.arange(20_000) % 2 == 0).figures


def study(random, ease, unseen, folds):
    """Two equally good models on the same pairs. Each has strengths of its own, which last from fold to fold."""
    pairs = unseen * folds if folds > 1 else unseen + 12
    shared, sets = random.normal(ease, 0.5, pairs), np.arange(pairs) // unseen
    models = []
    for effects in shared + random.normal(0, 0.4, (2, pairs)):
        found = []
        for fold in range(folds):
            tested = np.flatnonzero((sets != (fold + 1) % folds) | (folds == 1))
            one = simulate(random, effects[tested] + random.normal(0, 0.08**0.5, len(tested)), sets[tested] != fold)
            found.append(one.model_copy(update={"pairs": [(pair, pair) for pair in tested]}))
        models.append({key: mean_over_folds([Estimate.of(each, key) for each in found]) for key in KEYS})
    return models


@pytest.mark.parametrize(
    ("ease", "unseen", "folds", "least"),
    [
        *((-0.6, unseen, 1, 0.9) for unseen in (3, 6, 25)),  # the true AUC is near 50
        (-0.6, 4, 5, 0.9),
        (0, 4, 5, 0.9),  # and here near 80
        (0, 3, 1, 0.85),  # where three pairs that are all easy give a narrow interval, which lies too high
    ],
)
def test_intervals_cover_the_truth_and_equal_models_are_seldom_called_different(ease, unseen, folds, least):
    random, true = np.random.default_rng(unseen), truth(ease)
    studies = [study(random, ease, unseen, folds) for _ in range(REPEATS)]
    for key in KEYS:
        low, high = np.array([model[key].interval() for models in studies for model in models]).T
        covered = np.mean((low <= true[key]) & (true[key] <= high))
        different = np.mean(
            [a[key].lead_over(b[key]).is_clear or b[key].lead_over(a[key]).is_clear for a, b in studies]
        )
        print(f"{key} is {true[key]:.0f}: covered {covered:.1%}, called different {different:.1%}")
        assert least <= covered <= 0.995
        assert different <= 0.1
