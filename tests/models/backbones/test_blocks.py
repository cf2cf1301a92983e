import pickle
import weakref
from copy import deepcopy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import nn

from czsl_models.backbones import products
from czsl_models.backbones.blocks import FrozenBlock, run_blocks
from czsl_models.core.precision import autocast, exact_enough
from experiments.benchmarks.plain import plain_blocks
from tests.small import CPU, shake

TANH = partial(nn.GELU, "tanh")


@pytest.fixture(
    params=[{"act_layer": QuickGELU}, {"act_layer": nn.GELU, "ls_init_value": 0.7}, {"act_layer": TANH}],
    ids=["quick", "scaled", "tanh"],
)
def blocks(request):
    torch.manual_seed(0)
    return [shake(ResidualAttentionBlock(32, 4, **request.param)).requires_grad_(False) for _ in range(3)]


@pytest.fixture(params=["plain", "oneDNN"])
def product(request, monkeypatch):
    """Either kind of product, whichever this processor would get."""
    if request.param == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("torch is built without oneDNN")
    dtypes = (torch.float32, torch.bfloat16) if request.param == "oneDNN" else ()
    monkeypatch.setattr(products, "one_dnn_dtypes", lambda: dtypes)
    return products.OneDnnLinear if dtypes else products.Linear


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_blocks_give_the_output_and_gradient_of_open_clips(blocks, product, dtype, tolerance):
    if (
        product is products.OneDnnLinear
        and dtype == torch.bfloat16
        and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        pytest.skip("oneDNN has no bfloat16 on this processor")
    assert_equal_to_plain_blocks(blocks, dtype, tolerance)
    with autocast(CPU, dtype):
        assert type(FrozenBlock.of(blocks[0]).widen) is product


def test_float16_gives_them_too(blocks):
    assert_equal_to_plain_blocks(blocks, torch.float16, 3e-3)


def assert_equal_to_plain_blocks(blocks, dtype, tolerance):
    x, mask = torch.randn(2, 5, 32, requires_grad=True), torch.ones(2, 5, 5).bool().tril()
    run = partial(run_blocks, blocks, x, [], torch.arange(5).expand(2, -1), mask)
    with autocast(CPU, dtype):
        output = run().output
        with torch.no_grad():
            fused = run().output
    wanted = plain_blocks(blocks, x, mask=mask[:, None]).output
    gradients = [torch.autograd.grad(values.square().sum(), x)[0] for values in (output, wanted)]
    for ours, plain in ((output, wanted), (fused, wanted), gradients):
        assert (ours - plain).norm() < tolerance * plain.norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
def test_packed_weights_give_the_plain_product_and_gradient_and_can_be_copied():
    """bfloat16 takes this path, which a processor without it can check only in float32."""
    torch.manual_seed(0)
    weight, bias, x = torch.randn(24, 16), torch.randn(24), torch.randn(5, 16, requires_grad=True)
    linear = products.OneDnnLinear.of(weight, bias, torch.float32, 1.7)
    output, wanted = linear(x, F.silu), F.silu(F.linear(x, 1.7 * weight, bias))
    torch.testing.assert_close(output, wanted)
    torch.testing.assert_close(linear(x.detach(), F.silu), wanted)
    torch.testing.assert_close(*(torch.autograd.grad(values.sum(), x) for values in (output, wanted)))
    for copied in (deepcopy(linear), pickle.loads(pickle.dumps(linear))):
        torch.testing.assert_close(copied(x, F.silu), wanted)


def test_the_quick_form_of_gelu_equals_torchs_for_any_size_of_input():
    x = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e30, -1e5, 1e5, 1e30])])
    torch.testing.assert_close(products.tanh_gelu(x), F.gelu(x.double(), approximate="tanh").float())


@torch.no_grad()
def test_an_export_traces_only_plain_operations(blocks, product):
    class Tower(nn.Module):
        def forward(self, x):
            return run_blocks(blocks, x, [], torch.zeros(2, 1).long()).output

    graph = str(torch.export.export(Tower(), (torch.randn(2, 5, 32),), strict=False).graph)
    assert "addmm" in graph
    assert "mkldnn" not in graph
    assert "addcmul" not in graph


def test_the_weights_are_rounded_once_and_float32_has_no_copy(blocks, product):
    with autocast(CPU, torch.bfloat16):
        first, second = FrozenBlock.of(blocks[0]), FrozenBlock.of(blocks[0])
    assert (first is second, first.qkv.bias.dtype) == (True, torch.bfloat16)
    qkv = FrozenBlock.of(blocks[0]).qkv
    matrix = qkv.matrix if product is products.Linear else qkv._packed
    assert matrix.data_ptr() == blocks[0].attn.in_proj_weight.data_ptr()


@pytest.mark.parametrize("is_rejected", [False, True])
def test_rounded_weights_are_freed_if_their_precision_is_rejected(blocks, is_rejected):
    copies = {}

    def compute(dtype):
        with autocast(CPU, dtype):
            copies[dtype] = weakref.ref(FrozenBlock.of(blocks[0]))
        return torch.tensor([[1.0, is_rejected and dtype != torch.float32]])

    exact_enough(compute, torch.bfloat16, CPU)
    assert (copies[torch.bfloat16]() is None) == is_rejected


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
