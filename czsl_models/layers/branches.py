"""What Troika and CAMS have in common: an adapted image tower, and a branch each for pairs, states and objects."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.blocks import FrozenBlock
from czsl_models.backbones.compiling import run_block
from czsl_models.backbones.towers import ImageTower, block_width
from czsl_models.core.model import Batch, Primitives
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.layers.config import BranchesConfig
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.learned import SoftPrompts
from czsl_models.prompts.model import PromptedModel

ADAPTER_SCALE = 0.1  # of an adapter's output


class BlockAdapters(nn.Module):
    """One adapter beside a block's attention, and one beside its feed-forward network."""

    def __init__(self, width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.attention = _bottleneck(width, rank, dropout)
        self.feed_forward = _bottleneck(width, rank, dropout)


def adapted_block(block: FrozenBlock, adapters: BlockAdapters, mask: Tensor | None, x: Tensor) -> Tensor:
    """The frozen block with its two adapters, which read the residual stream before its norms."""
    flat = x.flatten(0, 1)
    flat = flat + block.attend(flat, x.shape[1], mask) + ADAPTER_SCALE * adapters.attention(flat)
    output: Tensor = flat + block.feed_forward(block.norm_2(flat)) + ADAPTER_SCALE * adapters.feed_forward(flat)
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


class Branches(NamedTuple):
    pairs: Tensor
    states: Tensor
    objects: Tensor


class BranchCandidates(NamedTuple):
    texts: Branches  # unit vectors: [pairs, width], [states, width] and [objects, width]
    owners: Primitives  # [pairs], each pair's state and object


class BranchedModel(PromptedModel[BranchCandidates]):
    embeds_under_autocast = True

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = settings.model
        assert isinstance(config, BranchesConfig)
        self.prompts = SoftPrompts(self.backbone, vocabulary, config.prefix, config.token_dropout, shared_prefix=False)
        self.adapters = TowerAdapters(self.backbone.image, config.image_blocks, config.rank, config.adapter_dropout)
        if self.adapters.depth:
            self.lower_blocks = self.backbone.lower_blocks(self.adapters.depth)

    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self.encoder(self.prompts.of_pairs(pairs))(self.prompts.table())

    def embed_pairs(self, pairs: Sequence[Pair]) -> BranchCandidates:
        return BranchCandidates(self._texts(self._prompts_of(pairs)), self.owners(pairs))

    def seen_texts(self) -> Branches:
        return self._texts(self._seen_prompts)

    def adapted_tokens(self, inputs: Tensor) -> list[Tensor]:
        """The tokens after each adapted block, each [batch, tokens, block width]."""
        tower = self.backbone.image
        if inputs.ndim == 4:
            inputs = self.frozen_in_step(partial(tower.beneath, self.adapters.depth, inputs))
        return self.adapters.forward(tower, inputs, self.training and self.settings.train.recompute)

    @cached_property
    def _seen_prompts(self) -> PromptEncoder:
        return self._prompts_of(self.vocabulary.seen)

    def _prompts_of(self, pairs: Sequence[Pair]) -> PromptEncoder:
        return self.encoder(self.prompts.of_pairs(pairs) + self.prompts.of_states() + self.prompts.of_objects())

    def _texts(self, prompts: PromptEncoder) -> Branches:
        texts = self.space.text(prompts(self.prompts.table()))
        states, objects = len(self.vocabulary.states), len(self.vocabulary.objects)
        return Branches(*texts.split([len(texts) - states - objects, states, objects]))


def branch_losses(logits: Branches, batch: Batch, primitive_weight: float) -> dict[str, Tensor]:
    """The three cross-entropies, and under `loss` their weighted sum."""
    pair = F.cross_entropy(logits.pairs, batch.pairs)
    state = F.cross_entropy(logits.states, batch.states)
    obj = F.cross_entropy(logits.objects, batch.objects)
    return {"loss": pair + primitive_weight * (state + obj), "pair": pair, "state": state, "object": obj}


def primitives_log_probability(logits: Branches, owners: Primitives) -> Tensor:
    """The log of `p(state) p(object)` for each candidate: [batch, pairs]."""
    return logits.states.log_softmax(1)[:, owners.states] + logits.objects.log_softmax(1)[:, owners.objects]
