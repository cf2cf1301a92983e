"""The image adapters of Troika and CAMS: one beside each block's attention, and one beside its feed-forward network."""

from functools import partial

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.compiling import run_block
from czsl_models.backbones.frozen_block import FrozenBlock
from czsl_models.backbones.towers import ImageTower, block_width

SCALE = 0.1


class BlockAdapters(nn.Module):
    def __init__(self, width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.attention = _bottleneck(width, rank, dropout)
        self.feed_forward = _bottleneck(width, rank, dropout)


def adapted_block(block: FrozenBlock, adapters: BlockAdapters, mask: Tensor | None, x: Tensor) -> Tensor:
    """The frozen block with its two adapters, which read the residual stream before its norms."""
    flat = x.flatten(0, 1)
    flat = flat + block.attend(flat, x.shape[1], mask) + SCALE * adapters.attention(flat)
    output: Tensor = flat + block.feed_forward(block.norm_2(flat)) + SCALE * adapters.feed_forward(flat)
    return output.view_as(x)


class TowerAdapters(nn.Module):
    """Adapters for the top `blocks` of an image tower, or for all of them. A pooling head gets none."""

    def __init__(self, tower: ImageTower, blocks: int | None, rank: int, dropout: float) -> None:
        super().__init__()
        count = min(blocks or len(tower.body), len(tower.body))
        self.depth = len(tower.body) - count  # of the first adapted block
        self.blocks = nn.ModuleList(BlockAdapters(block_width(tower), rank, dropout) for _ in range(count))

    def forward(self, tower: ImageTower, tokens: Tensor, recompute: bool) -> list[Tensor]:
        """Every token after each adapted block. `tokens` are those that enter the first."""
        outputs = []
        for block, adapters in zip(tower.body[self.depth :], self.blocks, strict=True):
            adapted = partial(run_block, adapted_block, FrozenBlock.of(block), adapters, None)
            tokens = checkpoint(adapted, tokens, use_reentrant=False) if recompute else adapted(tokens)
            outputs.append(tokens)
        return outputs


def _bottleneck(width: int, rank: int, dropout: float) -> nn.Module:
    """A bottleneck adapter. Its output starts at zero, so a new model equals its backbone."""
    down = nn.Linear(width, rank)
    up = nn.Linear(rank, width)
    for weight in (down.bias, up.weight, up.bias):
        nn.init.zeros_(weight)
    return nn.Sequential(down, nn.ReLU(), nn.Dropout(dropout), up)
