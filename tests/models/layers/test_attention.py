import pytest
import torch

from czsl_models.cams.config import CamsConfig
from czsl_models.cams.latents import Branch
from czsl_models.layers.attention import Attention


@pytest.mark.parametrize(("width", "heads"), [(512, 8), (768, 12), (1024, 16)])
def test_the_heads_at_the_papers_widths(width, heads):
    assert Attention(width).heads == heads
    assert Branch(width, 8, CamsConfig()).layer.attention.heads == 8


def test_it_starts_as_torchs_own_attention_does():
    torch.manual_seed(0)
    ours, theirs = Attention(256), torch.nn.MultiheadAttention(256, 4)
    weights = [(each.weight, theirs.in_proj_weight) for each in (ours.query, ours.key, ours.value)]
    for weight, expected in [*weights, (ours.out.weight, theirs.out_proj.weight)]:
        assert weight.std().item() == pytest.approx(expected.std().item(), rel=0.02)
    assert not any(each.bias.any() for each in (ours.query, ours.key, ours.value, ours.out))
