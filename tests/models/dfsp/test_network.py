from math import log

import pytest
import torch
import torch.nn.functional as F

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Vocabulary
from czsl_models.dfsp import network
from czsl_models.dfsp.fusion import Memory, primitive_loss, sums_by_name
from czsl_models.errors import InputError
from tests.models import by_hand
from tests.small import shake, small_model

DFSP = {"model": {"name": "dfsp"}, "train.token_cache": 0}


def test_decomposing_in_a_case_worked_by_hand():
    owners = Primitives(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 0]))
    sums = sums_by_name(torch.tensor([1.0, 10, 100]), owners, Vocabulary("abc", "xy", ()))
    assert sums.tolist() == [11, 100, 0, 101, 10]
    # The first state's logit is the mean of 0 and log 9, and the third state has no pair.
    loss = primitive_loss(torch.tensor([[1.0, 9, 5]]).log(), owners.states, 3, torch.tensor([0]))
    assert loss.item() == pytest.approx(log(8 / 3))


@torch.no_grad()
def test_the_memory_reads_its_tokens_position_by_position():
    memory = Memory(prompt_tokens=4, text_width=1, image_tokens=1, image_width=1, dropout=0)
    weights = {"channels.weight": [[2.0]], "channels.bias": [0.0], "tokens.weight": [[1.0, 10, 100, 1000]]}
    memory.load_state_dict({name: torch.tensor(value) for name, value in (weights | {"tokens.bias": [0.5]}).items()})
    assert memory(torch.tensor([[[1.0], [2.0]], [[3.0], [4.0]]])).item() == 2 * 4231 + 0.5


def plain_logits(model, pictures, pairs):
    """Of the towers' own features, and of the fused ones."""
    soft, image, text, fusion = model.prompts, model.backbone.image, model.backbone.text, model.image_fusion
    prompts = torch.stack([by_hand.text_blocks(model, soft.prefix, soft.states[s], soft.objects[o]) for s, o in pairs])
    means = [prompts[[pair[side] == name for pair in pairs]].mean(0) for side in (0, 1) for name in range(3)]
    memory = model.memory.tokens(model.memory.channels(torch.stack(means, dim=1)).flatten(0, 1).T).T

    def fused(tokens):
        tokens = tokens + by_hand.attention(fusion.attention, fusion.token_norm(tokens), fusion.memory_norm(memory))
        return by_hand.transformer_layer(
            fusion.self_attention, tokens + by_hand.feed_forward(fusion.feed_forward, tokens)
        )

    tokens = torch.stack([by_hand.image_blocks(model, each)[-1] for each in pictures])
    v, t = image.head(tokens[:, 0]), text.head(prompts[:, 6])
    mixed_v = 0.8 * v + 0.2 * image.head(torch.stack([fused(each)[0] for each in tokens]))
    mixed_t = 0.8 * t + 0.2 * text.head(
        torch.stack([by_hand.transformer_layer(model.text_fusion, p)[6] for p in prompts])
    )
    return [model.backbone.logit_scale * F.normalize(a) @ F.normalize(b).T for a, b in ((v, t), (mixed_v, mixed_t))]


def test_the_loss_and_its_gradients_equal_a_plain_reading_of_the_method(make_model, dataset):
    model = shake(make_model(DFSP))
    batch, seen = by_hand.batch_of(model, dataset), model.vocabulary.seen
    plain, fused = plain_logits(model, batch.inputs, seen)
    expected = F.cross_entropy(fused, batch.pairs) + 0.1 * F.cross_entropy(plain, batch.pairs)
    for side, labels in enumerate((batch.states, batch.objects)):
        means = torch.stack([plain[:, [pair[side] == name for pair in seen]].mean(1) for name in range(3)], dim=1)
        expected = expected + 0.01 * F.cross_entropy(means, labels)
    found = model(batch)["loss"]
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("chunk", [2, 4096])
@torch.no_grad()
def test_scores_in_any_chunks_have_the_memory_of_all_candidates(make_model, dataset, monkeypatch, chunk):
    monkeypatch.setattr(network, "PAIRS_AT_ONCE", chunk)
    model = shake(make_model(DFSP))
    pictures, grid, seen = by_hand.batch_of(model, dataset).inputs, model.vocabulary.grid(), model.vocabulary.seen
    found = model.score(model.embed(pictures), model.embed_pairs(grid))
    torch.testing.assert_close(found, plain_logits(model, pictures, grid)[1].log_softmax(1), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model.embed_pairs(grid).memory, model.embed_pairs(seen).memory)
    torch.testing.assert_close(model.embed_pairs(seen[:2]).memory, model.embed_pairs(seen).memory)


def test_it_says_that_it_takes_no_new_word(make_model):
    with pytest.raises(InputError, match="dfsp cannot take new words, such as 'mauve'"):
        make_model(DFSP).with_names(["mauve"], [])


def test_siglip_is_refused_with_a_backbone_that_serves(siglip, dataset):
    with pytest.raises(InputError, match=r"class token.*--backbone ViT-B/32"):
        small_model(siglip, dataset, DFSP)
