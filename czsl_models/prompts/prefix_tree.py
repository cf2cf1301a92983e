"""Encoding many prompts at the cost of their distinct prefixes.

The text tower is causal and adapters act on each token alone, so prompts that begin alike have the same activations
there. Their prefix tree is laid out depth first in rows, and a token attends only to its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.backbones.towers import TextTower
from czsl_models.prompts.packed import PackedPrompts, Prompt

ROW_TOKENS = 128  # longer rows repeat fewer ancestors, but attention costs their square


@dataclass(frozen=True)
class PrefixTree(PackedPrompts):
    depths: Tensor  # [rows, tokens], a token's position in its prompts
    last: Tensor  # [rows, tokens], the place of a token's last descendant

    @classmethod
    def pack(cls, prompts: Sequence[Prompt], device: torch.device, row_tokens: int = ROW_TOKENS) -> Self:
        rows = [_Row()]
        places = {}  # each prompt's row, and its place among that row's reads
        for prompt in sorted(set(prompts)):
            if rows[-1].tokens and rows[-1].length_with(prompt) > row_tokens:
                rows.append(_Row())
            places[prompt] = len(rows) - 1, len(rows[-1].reads)
            rows[-1].add(prompt)
        reads = _padded([row.reads for row in rows], device)
        order = [row * reads.shape[1] + read for row, read in (places[prompt] for prompt in prompts)]
        return cls(
            tokens=_padded([row.tokens for row in rows], device),
            depths=_padded([row.depths for row in rows], device),
            last=_padded([row.last for row in rows], device),
            reads=reads,
            order=torch.tensor(order).to(device),
        )

    def embed(self, tower: TextTower, table: Tensor, rows: slice | list[int]) -> Tensor:
        return F.embedding(self.tokens[rows], table) + tower.positions[self.depths[rows]]

    def mask(self, rows: slice | list[int]) -> Tensor:
        """A token sees itself and its ancestors. Padding sees only itself."""
        places = torch.arange(self.last.shape[1], device=self.last.device)
        query = places[:, None]
        return (places == query) | ((places < query) & (query <= self.last[rows, None, :]))


@dataclass
class _Row:
    """Part of the tree, grown from prompts in sorted order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    last: list[int] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)
    path: list[int] = field(default_factory=list)  # the places of the latest prompt's tokens

    def shared(self, prompt: Prompt) -> int:
        """The length of the prefix that this prompt shares with the latest one."""
        depth = 0
        while depth < min(len(prompt), len(self.path)) and self.tokens[self.path[depth]] == prompt[depth]:
            depth += 1
        return depth

    def length_with(self, prompt: Prompt) -> int:
        return len(self.tokens) + len(prompt) - self.shared(prompt)

    def add(self, prompt: Prompt) -> None:
        shared = self.shared(prompt)
        self.path[shared:] = range(len(self.tokens), self.length_with(prompt))
        self.tokens += prompt[shared:]
        self.depths += range(shared, len(prompt))
        self.last += self.path[shared:]
        for place in self.path:
            self.last[place] = self.path[-1]
        self.reads.append(self.path[-1])


def _padded(rows: list[list[int]], device: torch.device) -> Tensor:
    length = max(map(len, rows))
    return torch.tensor([row + [0] * (length - len(row)) for row in rows], device=device)
