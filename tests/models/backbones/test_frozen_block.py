import pytest
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import nn

from czsl_models.backbones.blocks import run_blocks
from czsl_models.backbones.frozen_block import FrozenBlock
from czsl_models.core.precision import autocast, exact_enough
from experiments.benchmarks.plain import plain_blocks
from tests.small import CPU, shake


@pytest.fixture(
    params=[{"act_layer": QuickGELU}, {"act_layer": nn.GELU, "ls_init_value": 0.7}], ids=["quick", "scaled"]
)
def blocks(request):
    torch.manual_seed(0)
    return [shake(ResidualAttentionBlock(32, 4, **request.param)).requires_grad_(False) for _ in range(3)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
def test_blocks_give_the_output_and_gradient_of_open_clips(blocks, dtype, tolerance):
    x, mask = torch.randn(2, 5, 32, requires_grad=True), torch.ones(2, 5, 5).bool().tril()
    with autocast(CPU, dtype):
        found = run_blocks(blocks, x, [], torch.arange(5).expand(2, -1), mask).output
    wanted = plain_blocks(blocks, x, mask=mask[:, None]).output
    gradients = [torch.autograd.grad(each.square().sum(), x)[0] for each in (found, wanted)]
    for ours, own in ((found, wanted), gradients):
        assert (ours - own).norm() < tolerance * own.norm()


def test_the_weights_are_rounded_once_and_the_originals_stay(blocks):
    with autocast(CPU, torch.bfloat16):
        first, second = FrozenBlock.of(blocks[0]), FrozenBlock.of(blocks[0])
    assert (first is second, first.qkv.matrix.dtype) == (True, torch.bfloat16)
    assert FrozenBlock.of(blocks[0]).qkv.matrix.data_ptr() == blocks[0].attn.in_proj_weight.data_ptr()


@pytest.mark.parametrize(
    ("device", "errors", "chosen"),
    [
        ("cuda", (0, 0), torch.bfloat16),
        ("cuda", (0.2, 0), torch.float16),
        ("cuda", (0.2, torch.inf), torch.float32),
        ("cpu", (0.2, 0), torch.float32),
    ],
)
def test_half_precision_is_taken_only_if_every_row_keeps_its_direction(device, errors, chosen):
    def compute(dtype):
        rows = F.one_hot(torch.zeros(4).long(), 2).float()
        rows[-1, 1] = {torch.bfloat16: errors[0], torch.float16: errors[1], torch.float32: 0}[dtype]
        return (torch.arange(3), (rows,))

    assert exact_enough(compute, torch.bfloat16, torch.device(device)) == chosen
