import pytest

from czsl_models.cams.config import CamsConfig
from czsl_models.cams.latents import Branch
from czsl_models.layers.attention import Attention


@pytest.mark.parametrize(("width", "heads"), [(512, 8), (768, 12), (1024, 16)])
def test_the_heads_at_the_papers_widths(width, heads):
    assert Attention(width).heads == heads
    assert Branch(width, 8, CamsConfig()).layer.attention.heads == 8
