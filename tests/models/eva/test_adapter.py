import pytest
import torch
import torch.nn.functional as F

from czsl_models.eva import EvaConfig
from czsl_models.eva.adapter import Adapter
from tests.small import shake

TOKENS = torch.randn(14, 6, generator=torch.Generator().manual_seed(0))


def make_adapter(**fields):
    torch.manual_seed(0)
    return shake(Adapter(6, EvaConfig(rank=3, **fields), scale=0.5))


def by_the_paper(adapter, token, gelu):
    """Eq. 1-3 for one token."""

    def expert(group, number):
        hidden = group.down[number] @ token
        return group.up[number].T @ (F.gelu(hidden) if gelu else hidden)

    logits = adapter.router @ token
    chosen = logits.argsort(descending=True)[: adapter.top_k]
    routed = sum(
        gate * expert(adapter.routed, number) for number, gate in zip(chosen, logits[chosen].softmax(0), strict=True)
    )
    return routed + sum(expert(adapter.shared, number) for number in range(len(adapter.shared.down)))


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize(("top_k", "shared"), [(0, 1), (1, 0), (2, 1), (4, 2), (8, 4)])
def test_the_adapter_follows_the_equations(top_k, shared, gelu):
    adapter = make_adapter(top_k=top_k, shared_experts=shared, expert_gelu=gelu)
    expected = 0.5 * torch.stack([by_the_paper(adapter, token, gelu) for token in TOKENS])
    torch.testing.assert_close(adapter(TOKENS.view(2, 7, 6)), expected.view(2, 7, 6))


def test_dispatch_equals_the_dense_product_in_values_and_gradients():
    adapter = make_adapter(expert_gelu=True)
    tokens = TOKENS[:3].clone().requires_grad_()  # so few that some experts get none
    weights = [tokens, adapter.router, *adapter.routed.parameters()]
    chosen, gates = adapter.route(tokens)
    fast = adapter.routed.dispatch(tokens, chosen, gates)
    dense = adapter.routed.mix(tokens, torch.zeros(3, 8).scatter(1, chosen, gates))
    torch.testing.assert_close(fast, dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weights, TOKENS[3:6], retain_graph=True) for each in (fast, dense))
    )


def test_each_expert_gives_the_shared_ones_first_and_the_unrouted_ones_too():
    adapter = make_adapter(shared_experts=2)
    outputs = adapter.each_expert(TOKENS)
    assert outputs.shape == (14, 10, 6)
    torch.testing.assert_close(outputs[:, 1], 0.5 * TOKENS @ adapter.shared.down[1].T @ adapter.shared.up[1])
    torch.testing.assert_close(outputs[:, 9], 0.5 * TOKENS @ adapter.routed.down[7].T @ adapter.routed.up[7])
