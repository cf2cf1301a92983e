import math
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.prompts.encoder import PrefixTree
from tests.small import CPU, kept_for_backward, shake, small_model


def plain_encoding(model, prompts, table):
    """Each prompt alone, through open_clip's own blocks, with the adapters hooked on beside their FFNs."""
    tower = model.backbone.text
    hooks = [
        block.mlp.register_forward_hook(lambda _, inputs, output, adapter=adapter: output + adapter(inputs[0]))
        for block, adapter in zip(tower.blocks, model.text_adapters, strict=True)
    ]
    features = []
    for prompt in prompts:
        causal = torch.ones(len(prompt), len(prompt), dtype=torch.bool).tril()
        x = table[list(prompt)] + tower.positions[: len(prompt)]
        for block in tower.blocks:
            x = block(x[None], attn_mask=causal)[0]
        features.append(tower.head(x)[-1])
    for hook in hooks:
        hook.remove()
    return torch.stack(features)


@pytest.fixture(scope="module")
def model(clip, dataset):
    return shake(small_model(clip, dataset, {}))


@pytest.mark.parametrize("memory", [1, 150_000, math.inf])
@pytest.mark.parametrize("row_tokens", [1, 12, 128])
def test_the_tree_equals_plain_encoding_in_values_and_gradients(model, row_tokens, memory):
    soft = model.prompts
    prompts = soft.of_objects() + soft.of_pairs([(2, 1), *product(range(3), range(3))]) + soft.of_states()
    weights = [*soft.parameters(), *model.text_adapters.parameters()]
    direction = torch.randn(len(prompts), 24, generator=torch.Generator().manual_seed(0))

    fast = PrefixTree.pack(prompts, CPU, row_tokens).encode(
        model.backbone.text, soft.table(), model.text_adapters, memory
    )
    plain = plain_encoding(model, prompts, soft.table())

    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-5)
    for ours, theirs in zip(*(torch.autograd.grad(each, weights, direction) for each in (fast, plain)), strict=True):
        assert theirs.abs().max() > 0
        torch.testing.assert_close(ours, theirs, atol=1e-4 * theirs.abs().max().item(), rtol=0)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple), min_size=1, max_size=12),
    st.integers(1, 20),
)
def test_any_prompts_are_encoded_exactly_even_if_one_begins_another(model, prompts, row_tokens):
    table = model.prompts.table()
    with torch.no_grad():
        fast = PrefixTree.pack(prompts, CPU, row_tokens).encode(model.backbone.text, table, model.text_adapters)
        torch.testing.assert_close(fast, plain_encoding(model, prompts, table), atol=1e-5, rtol=1e-5)


def test_more_rows_than_one_chunk_keep_their_order(model):
    prompts, table = list(product(range(5), repeat=3))[::-1], model.prompts.table()
    with torch.no_grad():
        fast = PrefixTree.pack(prompts, CPU, row_tokens=3).encode(model.backbone.text, table, model.text_adapters)
        torch.testing.assert_close(fast, plain_encoding(model, prompts, table), atol=1e-5, rtol=1e-5)


def test_a_pair_costs_little_more_than_its_last_two_tokens():
    prompts = [(0, 2, 3, 4, 10 + state, 100 + obj, 1) for state in range(50) for obj in range(30)]
    assert PrefixTree.pack(prompts, CPU).tokens.numel() < 2.2 * len(prompts)


def test_the_activations_that_are_kept_fit_the_memory(model):
    tree = PrefixTree.pack(list(product(range(10), repeat=3)), CPU)

    def kept(memory):
        with kept_for_backward() as sizes:
            tree.encode(model.backbone.text, model.prompts.table(), model.text_adapters, memory)
        return sum(sizes.values())

    assert 1e6 < kept(2e6) <= 2e6 < kept(math.inf) / 2
