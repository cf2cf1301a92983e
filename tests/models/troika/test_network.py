from math import e, log

import pytest
import torch
import torch.nn.functional as F

from czsl_models.core.model import Batch, Primitives
from czsl_models.layers.branches import BranchCandidates, Branches
from czsl_models.troika import network
from czsl_models.troika.traction import Traction
from tests.models import by_hand
from tests.small import kept_for_backward, shake

TROIKA = {"model": {"name": "troika", "rank": 4, "traction_layers": 2, "primitive_weight": 0.3}}
# Probabilities of 1/8, 2/8 and 5/8 for the pairs; 1/4 and 3/4 for the states; 4/5 and 1/5 for the objects.
LOGITS = Branches(*(torch.tensor([each]).log() for each in ([1.0, 2.0, 5.0], [1.0, 3.0], [4.0, 1.0])))
OWNERS = Primitives(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 0]))


def with_logits(model):
    model.embed, model.logits = lambda inputs: inputs, lambda tokens, texts: LOGITS
    return model


def test_the_loss_of_a_case_worked_by_hand(make_model):
    batch = Batch(None, torch.tensor([1]), torch.tensor([0]), torch.tensor([2]), None, 1)
    loss = with_logits(make_model(TROIKA))(batch)["loss"]
    assert loss.item() == pytest.approx(log(8 / 5) + 0.3 * (log(4 / 3) + log(5 / 4)))


def test_both_forms_of_score_in_a_case_worked_by_hand(make_model):
    def scores(form):
        model = with_logits(make_model(TROIKA | {"model.score_form": form}))
        return model.score(None, BranchCandidates(None, OWNERS))[0].exp().tolist()

    raised = [1 * e**0.2, 2 * e**0.05, 5 * e**0.6]
    assert scores("logit") == pytest.approx([each / sum(raised) for each in raised])
    assert scores("probability") == pytest.approx([1 / 8 + 0.2, 2 / 8 + 0.05, 5 / 8 + 0.6])


@torch.no_grad()
def test_traction_in_a_case_worked_by_hand():
    """Equal keys, so the prompt (1, 0) finds the mean of the normalised tokens (1, -1), (-1, 1) and (-1, 1)."""
    traction = Traction(2, layers=1, dropout=0)
    for weight in traction.layers.parameters():
        weight.zero_()
    traction.layers[0].attention.value.weight.copy_(torch.eye(2))
    traction.layers[0].attention.out.weight.copy_(3 * torch.eye(2))
    contexts = traction.contexts(torch.tensor([[[9.0, 1.0], [0.0, 5.0], [2.0, 7.0]]]))
    drawn = torch.tensor([1.0, 0.0]) + 0.1 * torch.tensor([1.0 - 1, 0.0 + 1])
    torch.testing.assert_close(traction(torch.tensor([[1.0, 0.0]]), contexts)[0, 0], drawn / drawn.norm())


def plain_logits(model, picture, texts):
    tokens = model.backbone.image.head(by_hand.image_blocks(model, picture, model.adapters.blocks)[-1])
    images = tokens[0], model.state_branch(tokens[:1])[0], model.object_branch(tokens[:1])[0]
    for image, own in zip(images, texts, strict=True):
        drawn = own
        for layer in model.traction.layers:
            drawn = drawn + by_hand.attention(layer.attention, drawn, model.traction.norm(tokens))
            drawn = drawn + by_hand.feed_forward(layer.feed_forward, drawn)
        yield model.backbone.logit_scale * F.normalize(own + model.traction.strength * drawn) @ (image / image.norm())


@pytest.mark.parametrize("chunk", [2, 64])
@pytest.mark.parametrize("blocks", [None, 1])
def test_logits_in_any_chunks_equal_a_plain_reading_of_the_method(make_model, dataset, monkeypatch, blocks, chunk):
    monkeypatch.setattr(network, "CPU_PROMPTS", chunk)
    model = shake(make_model(TROIKA | {"model.image_blocks": blocks, "train.token_cache": 0}))
    pictures, grid = by_hand.batch_of(model, dataset).inputs, model.vocabulary.grid()
    texts = by_hand.three_branches(model, grid)
    expected = list(map(torch.stack, zip(*(plain_logits(model, each, texts) for each in pictures), strict=True)))
    found = model.logits(model.embed(pictures), model.embed_pairs(grid).texts)
    torch.testing.assert_close(list(found), expected, atol=1e-4, rtol=1e-4)


def test_recomputing_keeps_less_and_gives_the_same_gradients_with_dropout(make_model, dataset, monkeypatch):
    def gradients(changes):
        model = shake(make_model(TROIKA | changes)).train()
        torch.manual_seed(0)
        with kept_for_backward() as kept:
            loss = model(by_hand.batch_of(model, dataset, 20))["loss"]
        return torch.autograd.grad(loss, list(model.parameters())), sum(kept.values())

    monkeypatch.setattr(network, "CPU_PROMPTS", 2)
    (whole, all_bytes), (again, fewer_bytes) = map(
        gradients, [{}, {"train.prompt_memory": 1e-9, "train.recompute": True}]
    )
    torch.testing.assert_close(again, whole)
    assert all(gradient.any() for gradient in whole)
    assert fewer_bytes < all_bytes / 2
