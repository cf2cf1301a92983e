from math import e, log

import pytest
import torch
import torch.nn.functional as F

from czsl_models.cams.latents import GatedCrossAttention
from czsl_models.core.model import Batch, Primitives
from czsl_models.layers.branches import BranchCandidates, Branches
from tests.models import by_hand
from tests.small import shake

CAMS = {"model": {"name": "cams", "rank": 4, "latents": 3, "global_weight": 0.75}}


@pytest.fixture
def worked(make_model):
    """At T = 2, the tower's pair logits are (log 16, 0), and the branches' (0, log 81), (0, log 3) and (log 4, 0)."""
    model, texts = make_model(CAMS), Branches(torch.eye(2), torch.eye(2), torch.eye(2))
    model.logit_scale.data.fill_(2)
    model.embed = lambda inputs: torch.tensor([[[16.0, 1], [1, 81], [1, 3], [4, 1]]]).log() / 2
    model.seen_texts = lambda: texts
    return model


def test_the_loss_of_a_case_worked_by_hand(worked):
    batch = Batch(None, torch.tensor([1]), torch.tensor([0]), torch.tensor([1]), None, 1)
    expected = log(17 / 1) + log(82 / 81) + 0.5 * (log(4 / 3) + log(5 / 4))
    assert worked(batch)["loss"].item() == pytest.approx(expected)


def test_the_score_of_a_case_worked_by_hand(worked):
    """The pairs (0, 1) and (1, 0). 16 to the power of 3/4 is 8, and 81 to the power of 1/4 is 3."""
    candidates = BranchCandidates(worked.seen_texts(), Primitives(torch.tensor([0, 1]), torch.tensor([1, 0])))
    raised = [8 * e ** (1 / 4 * 1 / 5), 3 * e ** (3 / 4 * 4 / 5)]
    found = worked.score(worked.embed(None), candidates)[0].exp().tolist()
    assert found == pytest.approx([each / sum(raised) for each in raised])


@torch.no_grad()
def test_the_gate_in_a_case_worked_by_hand():
    """The latent is normalised to (1, -1), and finds the one token, (-1, 1). Their product, -1, sets the gate."""
    layer = GatedCrossAttention(2, dropout=0)
    for name, weight in layer.named_parameters():
        if not name.startswith("norm"):
            weight.copy_(torch.eye(2) if weight.shape == (2, 2) else 0)
    found = layer(torch.tensor([[[5.0, 1.0]]]), torch.tensor([[[0.0, 8.0]]]))
    torch.testing.assert_close(found[0, 0], torch.tensor([5 - 1 / (1 + e), 1 + 1 / (1 + e)]))


def plain_features(model, picture):
    outputs = by_hand.image_blocks(model, picture, model.adapters.blocks)
    reader, latents = model.reader, model.latents
    for tokens in outputs[-len(model.adapters.blocks) :]:
        queries, normed = reader.attention.query(reader.norm(latents)), reader.norm(tokens)
        found = by_hand.attend(queries, reader.attention.key(normed), reader.attention.value(normed), 1)
        latents = latents + reader.attention.out(
            (reader.query_gate(queries) * reader.value_gate(found)).sigmoid() * found
        )
        latents = latents + by_hand.feed_forward(reader.feed_forward, latents)
    means = [by_hand.transformer_layer(branch.layer, latents).mean(0) for branch in model.branches]
    branches = [model.branch_norm(mean) @ branch.projection for mean, branch in zip(means, model.branches, strict=True)]
    return F.normalize(torch.stack([model.backbone.image.head(outputs[-1][0]), *branches]))


@pytest.mark.parametrize("blocks", [1, 8])
def test_features_and_prompts_equal_a_plain_reading_of_the_method(make_model, dataset, blocks):
    model = shake(make_model(CAMS | {"model.image_blocks": blocks, "train.token_cache": 0}))
    pictures, grid = by_hand.batch_of(model, dataset).inputs, model.vocabulary.grid()
    torch.testing.assert_close(model.embed(pictures), torch.stack([plain_features(model, each) for each in pictures]))
    torch.testing.assert_close(list(model.embed_pairs(grid).texts), by_hand.three_branches(model, grid))


def test_every_weight_gets_a_gradient_from_cached_tokens(make_model, dataset):
    model = shake(make_model(CAMS | {"model.image_blocks": 1})).train()
    batch = by_hand.batch_of(model, dataset)
    assert batch.inputs.ndim == 3
    model(batch)["loss"].backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []
