"""Encoding prompts with a tower that is not causal, such as SigLIP's.

Every token sees the padding, so prompts share nothing, and a shorter padding would give another feature.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.backbones.blocks import Adapters, run_blocks
from czsl_models.backbones.towers import TextTower
from czsl_models.prompts.prefix_tree import Prompt, encode_in_chunks

PADDING = -1


@dataclass(frozen=True)
class PaddedPrompts:
    tokens: Tensor  # [prompts, context]

    @classmethod
    def pack(cls, prompts: Sequence[Prompt], tower: TextTower) -> Self:
        rows = [[*prompt, *[PADDING] * (len(tower.positions) - len(prompt))] for prompt in prompts]
        return cls(torch.tensor(rows, device=tower.words.device))

    def encode(self, tower: TextTower, table: Tensor, adapters: Adapters = (), memory: float = math.inf) -> Tensor:
        """The feature at the last place: [prompts, width]."""

        def encode_rows(rows: slice) -> Tensor:
            tokens = self.tokens[rows]
            x = F.embedding(tokens.clamp(min=0), table).where(tokens[..., None] != PADDING, tower.words[tower.padding])
            last = torch.full_like(tokens[:, :1], tokens.shape[1] - 1)
            features: Tensor = tower.head(run_blocks(tower.blocks, x + tower.positions, adapters, last).output[:, 0])
            return features

        return encode_in_chunks(encode_rows, self.tokens, tower, memory)
