"""Each equation against a case small enough to work by hand."""

from math import log

import pytest
import torch
from torch import tensor

from czsl_models.core.model import Primitives
from czsl_models.scen import ScenConfig, equations


def test_the_contrastive_loss_sets_the_positives_cosine_against_the_negatives():
    # The cosines are 1, 0 and -1, whatever the lengths. At this temperature their odds are 2 : 1 : 1/2.
    loss = equations.contrastive_loss(tensor([[3.0, 0]]), tensor([[5.0, 0]]), tensor([[[0, 2.0], [-7, 0]]]), 1 / log(2))
    assert loss.item() == pytest.approx(-log(2 / 3.5))


def test_the_adversarial_losses():
    real, virtual = tensor([log(3)]), tensor([log(1 / 4)])  # D gives them 3/4 and 1/5
    assert equations.discriminator_loss(real, virtual).item() == pytest.approx(-log(3 / 4) - log(4 / 5))
    assert equations.generator_loss(virtual).item() == pytest.approx(-log(1 / 5))


def test_classification_and_inference_add_the_logs_of_the_two_probabilities(make_model):
    model = make_model({"model": {"name": "scen"}})
    for classifier, odds in ((model.state_classifier, [1.0, 2, 7]), (model.object_classifier, [5.0, 4, 1])):
        classifier.load_state_dict({"weight": torch.zeros(3, 300), "bias": tensor(odds).log()})
    codes = Primitives(torch.ones(1, 300), torch.ones(1, 300))
    assert model.classification_loss(codes, tensor([2]), tensor([1])).item() == pytest.approx(-log(0.7) - log(0.4))
    scores = model.score(model.embed(torch.ones(1, 24)), model.embed_pairs([(2, 1), (0, 0)]))
    torch.testing.assert_close(scores.exp(), tensor([[0.28, 0.05]]))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 0.1 * (1 + 2 + 4) + 0.5 * (10 + 30)),
        ({"contrastive": False}, 20.1),
        ({"transition": False}, 0.7),
        ({"contrastive": False, "transition": False}, 0.1),
    ],
)
def test_the_objective_always_keeps_the_classifiers_loss(fields, expected):
    parts = {
        "classification": 1,
        "state_contrastive": 2,
        "object_contrastive": 4,
        "generator": 10,
        "reclassification": 30,
    }
    assert equations.total_loss(parts, ScenConfig(transition_weight=0.5, **fields)) == pytest.approx(expected)
