from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from czsl_models.core.model import Primitives
from czsl_models.stack.members import Parts
from czsl_models.stack.weights import HeldOut, combine, equal_weights, fit_weights, inner_folds, spreads

OWNERS = Primitives(*torch.cartesian_prod(torch.arange(12), torch.arange(12)).T)


def member(labels, on_states, on_objects):
    """Noise, with so strong a signal on each picture's state and object."""
    states, objects = (
        strength * F.one_hot(side[labels], 12) + torch.randn(len(labels), 12)
        for strength, side in ((on_states, OWNERS.states), (on_objects, OWNERS.objects))
    )
    return Parts(states, objects, torch.zeros(1, 144))


def held_out(strengths):
    """One fold, and the equal weights for it."""
    torch.manual_seed(0)
    labels = torch.randint(144, (600,))
    parts = [member(labels, *each) for each in strengths]
    start = equal_weights(torch.stack(list(map(spreads, parts))))
    return [HeldOut(parts, torch.arange(600), labels, torch.zeros(144).bool())], start


def fit(strengths, by_part=True):
    return fit_weights(*held_out(strengths), OWNERS, by_part)


def accuracy(strengths, weights):
    labels = torch.randint(144, (5000,))
    return (combine([member(labels, *each) for each in strengths], weights, OWNERS).argmax(1) == labels).float().mean()


def test_each_member_is_trusted_for_what_it_knows():
    weights = fit([(2, 0), (0, 2)])
    assert weights[0, 0] > 4 * weights[1, 0] > 0
    assert weights[1, 1] > 4 * weights[0, 1] > 0
    tied = fit([(2, 0), (0, 2)], by_part=False)
    assert torch.equal(tied[:, 0], tied[:, 1])


def test_one_good_member_is_not_drowned_by_eleven_that_know_nothing():
    strengths = [(3, 3), *[(0, 0)] * 11]
    assert accuracy(strengths, fit(strengths)) > accuracy(strengths[:1], torch.ones(1, 3)) - 0.03


@pytest.mark.parametrize("strength", [100, 5.5])
def test_the_weights_keep_their_scale_if_few_pictures_or_none_are_wrong(strength):
    folds, start = held_out([(strength, strength), (0, 0)])
    factors = fit_weights(folds, start, OWNERS, by_part=True) / start
    assert factors.mean().item() == pytest.approx(1)
    assert factors[0, 0] > factors[1, 0]


def test_the_scale_is_fitted_if_many_pictures_are_wrong():
    """For a signal in unit noise, the log loss is least where the weight is the signal's strength."""
    assert fit([(3, 3)])[0, :2].tolist() == pytest.approx([3, 3], rel=0.15)


def test_the_inner_folds_hold_out_whole_groups_and_pairs(dataset):
    train = dataset.splits["train"]
    train = replace(train, groups=tuple(f"{label} {row % 3}" for row, label in enumerate(train.labels)))
    seen, unseen = set(), set()
    for fitted, scored in inner_folds(train, 0):
        assert not {train.groups[row] for row in fitted} & {train.groups[row] for row in scored}
        for row in scored.tolist():
            (seen if train.labels[row] in {train.labels[each] for each in fitted} else unseen).add(train.labels[row])
    assert seen == unseen == set(train.pairs)
