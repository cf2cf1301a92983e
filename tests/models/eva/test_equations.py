"""Each equation against a case small enough to work by hand."""

from math import inf, log

import pytest
import torch
from torch import tensor

from czsl_models.core.model import Primitives
from czsl_models.eva import EvaConfig, equations
from czsl_models.evaluation import ranking

# One picture, with p_c = 0.1, 0.2 and 0.7 for the pairs (state 0, object 0), (0, 1) and (1, 0).
LOGITS = tensor([[1.0, 2.0, 7.0]]).log()
OWNERS = Primitives(states=tensor([0, 0, 1]), objects=tensor([0, 1, 0]))


def log_probs(owners, tau=1.0, literal=False, count=2):
    return equations.primitive_log_probs(LOGITS, owners, count, tensor(log(tau)), literal)


def test_the_pair_loss_is_the_mean_surprise_of_the_labels():
    assert equations.pair_loss(LOGITS.repeat(2, 1), tensor([2, 0])) == pytest.approx(-(log(0.7) + log(0.1)) / 2)


def test_the_state_loss_compares_each_states_best_pair():
    assert equations.primitive_loss(log_probs(OWNERS.states), tensor([0])) == pytest.approx(-log(2 / (2 + 7)))


def test_the_object_loss_is_sharpened_by_tau():
    assert equations.primitive_loss(log_probs(OWNERS.objects, tau=2), tensor([1])) == pytest.approx(-log(4 / (49 + 4)))


def test_the_literal_form_is_tau_times_the_best_probability():
    torch.testing.assert_close(log_probs(OWNERS.states, tau=3, literal=True).exp(), tensor([[0.6, 2.1]]))


@pytest.mark.parametrize("literal", [False, True])
def test_a_state_with_no_pair_is_impossible_and_spoils_no_gradient(literal):
    logits, log_tau = LOGITS.clone().requires_grad_(), tensor(0.0, requires_grad=True)
    result = equations.primitive_log_probs(logits, OWNERS.states, 3, log_tau, literal)
    equations.primitive_loss(result, tensor([0])).backward()
    assert result[0, 2] == -inf
    assert logits.grad.isfinite().all()
    assert log_tau.grad.isfinite()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"affinity_weight": 0.1}, 0),  # affinities 1, 0.86, 0.1
        ({"affinity_weight": 0.5}, 1),  # 1, 1.1, 0.5
        ({"affinity_weight": 3}, 2),  # 1, 2.6, 3
        ({"intra_modal": False}, 0),
        ({"inter_modal": False, "affinity_weight": 0}, 2),
    ],
)
def test_the_variant_with_the_highest_affinity_is_chosen(fields, expected):
    variants = tensor([[[1, 0], [0.8, 0.6], [0, 1]]])
    chosen = equations.select_variant(variants, tensor([[1.0, 0]]), tensor([[0, 1.0]]), EvaConfig(**fields))
    assert torch.equal(chosen, variants[:, expected])


def test_the_variant_loss_is_cross_entropy_over_all_texts():
    # Cosines 0.8 and 0.6 at this scale give the odds 3 to 1.
    loss = equations.variant_loss(tensor([[0.8, 0.6]]), torch.eye(2), tensor([1]), logit_scale=5 * log(3))
    assert loss == pytest.approx(log(4))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 1 + 0.5 * (2 + 4) + 0.1 * (10 + 30)),
        ({"text_to_image": False}, 5),
        ({"inter_modal": False}, 8),
        ({"inter_modal": False, "intra_modal": False}, 4),
    ],
)
def test_the_objective_weighs_the_five_losses(fields, expected):
    parts = {"pair": 1, "state": 2, "object": 4, "state_variant": 10, "object_variant": 30}
    assert equations.total_loss(parts, EvaConfig(**fields)) == pytest.approx(expected)


def test_inference_is_the_log_of_a_sum_of_probabilities():
    fused = equations.fuse(LOGITS, Primitives(log_probs(OWNERS.states), log_probs(OWNERS.objects)), OWNERS, 0.5)
    expected = [0.1 + 0.5 * (2 / 9 + 7 / 9), 0.2 + 0.5 * (2 / 9 + 2 / 9), 0.7 + 0.5 * (7 / 9 + 7 / 9)]
    torch.testing.assert_close(fused, tensor([expected]).log())


@pytest.mark.parametrize("spread", [3, 300], ids=["as usual", "so far apart that probabilities underflow"])
@pytest.mark.parametrize("weight", [0.01, 1.0])
def test_the_grids_fusion_equals_the_general_one(spread, weight, monkeypatch):
    monkeypatch.setattr(ranking, "CACHED_SCORES", 60)
    logits = spread * torch.randn(7, 4 * 5, generator=torch.Generator().manual_seed(0))
    log_tau, owners = torch.tensor([0.3, -0.2]), Primitives(torch.arange(20) // 5, torch.arange(20) % 5)
    log_probs = Primitives(
        equations.primitive_log_probs(logits, owners.states, 4, log_tau[0], literal=False),
        equations.primitive_log_probs(logits, owners.objects, 5, log_tau[1], literal=False),
    )
    plain = equations.fuse(logits, log_probs, owners, weight)
    torch.testing.assert_close(equations.fuse_grid(logits.view(7, 4, 5), log_tau, weight).flatten(1), plain)
