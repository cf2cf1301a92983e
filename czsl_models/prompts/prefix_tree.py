"""Encoding many prompts at the cost of their distinct prefixes.

The text tower is causal and adapters act on each token alone, so prompts that begin alike have the same activations
there. Their prefix tree is laid out depth first in rows, and a token attends only to its ancestors.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.blocks import Adapters, run_blocks
from czsl_models.backbones.towers import TextTower
from czsl_models.io.progress import progress

Prompt = tuple[int, ...]  # rows of a table of token embeddings

ROW_TOKENS = 128  # longer rows repeat fewer ancestors, but attention costs their square
CPU_ROWS, GPU_ROWS = 16, 256  # at once, when no gradient is kept; a CPU is fastest within its caches
MANY_CHUNKS = 8  # beyond these, progress is shown
ACTIVATION_BYTES = 80  # kept for the backward pass, for each token, block and unit of width, in float32


@dataclass(frozen=True)
class PrefixTree:
    tokens: Tensor  # [rows, tokens]
    depths: Tensor  # [rows, tokens], a token's position in its prompts
    last: Tensor  # [rows, tokens], the place of a token's last descendant
    reads: Tensor  # [rows, reads], the places where prompts end
    order: Tensor  # [prompts], each prompt's place in the flattened `reads`

    @classmethod
    def pack(cls, prompts: Sequence[Prompt], device: torch.device, row_tokens: int = ROW_TOKENS) -> Self:
        rows = [_Row()]
        places = {}
        for prompt in sorted(set(prompts)):
            if rows[-1].tokens and rows[-1].length_with(prompt) > row_tokens:
                rows.append(_Row())
            places[prompt] = len(rows) - 1, len(rows[-1].reads)
            rows[-1].add(prompt)
        reads = _padded([row.reads for row in rows], device)
        return cls(
            tokens=_padded([row.tokens for row in rows], device),
            depths=_padded([row.depths for row in rows], device),
            last=_padded([row.last for row in rows], device),
            reads=reads,
            order=torch.tensor([row * reads.shape[1] + read for row, read in map(places.__getitem__, prompts)]).to(
                device
            ),
        )

    def encode(self, tower: TextTower, table: Tensor, adapters: Adapters = (), memory: float = math.inf) -> Tensor:
        """The feature at each prompt's last token: [prompts, width]."""

        def encode_rows(rows: slice) -> Tensor:
            x = F.embedding(self.tokens[rows], table) + tower.positions[self.depths[rows]]
            ends = run_blocks(tower.blocks, x, adapters, self.reads[rows], _ancestors(self.last[rows]))
            features: Tensor = tower.head(ends.output)
            return features.flatten(0, 1)

        return encode_in_chunks(encode_rows, self.tokens, tower, memory).index_select(0, self.order)


def encode_in_chunks(encode_rows: Callable[[slice], Tensor], tokens: Tensor, tower: TextTower, memory: float) -> Tensor:
    """About `memory` bytes of activations are kept for the backward pass.

    Beyond that, the rows of `tokens` go in chunks, and all but the last are computed again when their gradient is due.
    """
    count, length = tokens.shape
    learning = torch.is_grad_enabled()
    row_bytes = ACTIVATION_BYTES * length * tower.words.shape[1] * len(tower.blocks)
    step = max(int(min(memory / row_bytes, count)), 1) if learning else CPU_ROWS if tokens.is_cpu else GPU_ROWS
    chunks = [slice(max(end - step, 0), end) for end in reversed(range(count, 0, -step))]
    if learning:
        earlier = [checkpoint(encode_rows, rows, use_reentrant=False) for rows in chunks[:-1]]
        return torch.cat([*earlier, encode_rows(chunks[-1])])
    features = []
    with progress("Encoding prompts", count) if len(chunks) > MANY_CHUNKS else nullcontext(lambda _: None) as advance:
        for rows in chunks:
            features.append(encode_rows(rows))
            advance(rows.stop - rows.start)
    return torch.cat(features)


@dataclass
class _Row:
    """Part of the tree, grown from prompts in sorted order."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    last: list[int] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)
    path: list[int] = field(default_factory=list)  # the places of the latest prompt's tokens

    def shared(self, prompt: Prompt) -> int:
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


def _ancestors(last: Tensor) -> Tensor:
    """[rows, query, key]: true where the key is the query or an ancestor of it. Padding sees only itself."""
    places = torch.arange(last.shape[1], device=last.device)
    query = places[:, None]
    return (places == query) | ((places < query) & (query <= last[:, None, :]))


def _padded(rows: list[list[int]], device: torch.device) -> Tensor:
    length = max(map(len, rows))
    return torch.tensor([row + [0] * (length - len(row)) for row in rows], device=device)
