"""The image adapters of Troika and CAMS: one beside each block's attention, and one beside its feed-forward network."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.towers import ImageTower, block_width

SCALE = 0.1


class BlockAdapters(nn.Module):
    def __init__(self, width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.feed_forward = (_bottleneck(width, rank, dropout) for _ in range(2))

    def forward(self, block: Any, x: Tensor) -> Tensor:
        """The frozen block with its two adapters, which read the residual stream before its norms."""
        x = x + block.ls_1(block.attn(block.ln_1(x))) + SCALE * self.attention(x)
        output: Tensor = x + block.ls_2(block.mlp(block.ln_2(x))) + SCALE * self.feed_forward(x)
        return output


class TowerAdapters(nn.Module):
    """Adapters for the top `blocks` of an image tower, or for all of them. A pooling head gets none."""

    def __init__(self, tower: ImageTower, blocks: int | None, rank: int, dropout: float) -> None:
        super().__init__()
        count = min(blocks or len(tower.body), len(tower.body))
        self.depth = len(tower.body) - count  # of the first adapted block
        self.blocks = nn.ModuleList(BlockAdapters(block_width(tower), rank, dropout) for _ in range(count))

    def forward(self, tower: ImageTower, inputs: Tensor, recompute: bool) -> list[Tensor]:
        """Every token after each adapted block. `inputs` are pictures, or the tokens that enter the first of those."""
        outputs = [tower.beneath(self.depth, inputs) if inputs.ndim == 4 else inputs]
        for block, adapters in zip(tower.body[self.depth :], self.blocks, strict=True):
            adapted = partial(adapters, block)
            outputs.append(checkpoint(adapted, outputs[-1], use_reentrant=False) if recompute else adapted(outputs[-1]))
        return outputs[1:]


def _bottleneck(width: int, rank: int, dropout: float) -> nn.Module:
    """A bottleneck adapter. Its output starts at zero, so a new model equals its backbone."""
    down, up = nn.Linear(width, rank), nn.Linear(rank, width)
    for weight in (down.bias, up.weight, up.bias):
        nn.init.zeros_(weight)
    return nn.Sequential(down, nn.ReLU(), nn.Dropout(dropout), up)
