import pytest
import torch
import torch.nn.functional as F

from czsl_models.eva import EvaConfig
from czsl_models.eva.adapter import Adapter
from experiments.benchmarks.fake_cuda import kept_bytes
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


def _with_gradients(adapter, compute, tokens):
    output = compute(tokens)
    weights = [each for each in adapter.parameters() if each.requires_grad and each.numel()]
    return output, *torch.autograd.grad(output.float().square().sum(), [tokens, *weights])


class _SigmoidRouting(Adapter):
    def route(self, tokens):
        gates, chosen = (tokens @ self.router.T).sigmoid().topk(self.top_k)
        return chosen, gates


@pytest.mark.parametrize("kind", [Adapter, _SigmoidRouting])
@pytest.mark.parametrize(
    "options", [{}, {"top_k": 1}, {"shared_experts": 0}, {"shared_experts": 2, "expert_gelu": True}]
)
def test_merged_experts_give_the_separate_ones_output_and_gradients(kind, options):
    adapter, tokens = shake(kind(16, EvaConfig(rank=4, **options))), torch.randn(30, 16, requires_grad=True)
    found, wanted = (_with_gradients(adapter, each, tokens) for each in (adapter.merged, adapter.separate))
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)


def test_in_half_precision_the_merged_router_chooses_as_in_float32_and_keeps_no_float32_tokens():
    torch.manual_seed(0)
    adapter, tokens = shake(Adapter(64, EvaConfig(rank=4))), 1 * torch.randn(500, 64, requires_grad=True)
    with kept_bytes() as kept, torch.autocast("cpu", torch.bfloat16):
        _, chosen, gates = adapter._down_with_router(tokens, [adapter.routed.down.flatten(0, 1)])
        found = _with_gradients(adapter, adapter.merged, tokens)
    torch.testing.assert_close((chosen, gates), adapter.route(tokens))
    assert tokens.untyped_storage() not in kept
    for ours, exact in zip(found, _with_gradients(adapter, adapter.separate, tokens), strict=True):
        assert torch.cosine_similarity(ours.flatten().float(), exact.flatten(), 0) > 0.999
