"""Prompts laid out in rows of tokens for a text tower, and encoded within a memory budget."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.blocks import Adapters, first_adapted, run_blocks, run_frozen
from czsl_models.backbones.towers import Backbone, TextTower
from czsl_models.core.devices import send
from czsl_models.core.encoding import has_room, network_identity
from czsl_models.core.inputs import as_tensor
from czsl_models.core.precision import autocast_dtype
from czsl_models.data.store import Rows, StoreTable
from czsl_models.io.budget import within_budget
from czsl_models.io.progress import progress

Prompt = tuple[int, ...]  # rows of a table of token embeddings

PADDING = -1
CPU_ROWS, GPU_ROWS = 16, 256  # at once, when no gradient is kept; a CPU is fastest within its caches
ACTIVATION_BYTES = 80  # kept for the backward pass, for each token, block and unit of width, in float32
HALF_PRECISION_SHARE = 0.5  # of that, under autocast


@dataclass(frozen=True)
class PackedPrompts(ABC):
    tokens: Tensor  # [rows, tokens]
    reads: Tensor  # [rows, reads], the places where prompts are read
    order: Tensor  # [prompts], each prompt's place in the flattened `reads`

    @abstractmethod
    def embed(self, tower: TextTower, table: Tensor, rows: slice | list[int]) -> Tensor:
        """The tokens of these rows as they enter the first block: [rows, tokens, block width]."""

    def mask(self, rows: slice | list[int]) -> Tensor | None:
        """[rows, query, key]: true where a token may attend to another. None is everywhere."""
        return None

    def encode(
        self,
        tower: TextTower,
        table: Tensor,
        adapters: Adapters = (),
        memory: float = math.inf,
        lower: Rows | None = None,
    ) -> Tensor:
        """Each prompt's feature: [prompts, width]. `lower` is what `beneath_adapters` gave.

        About `memory` bytes of activations are kept for the backward pass. Beyond that, the rows go in chunks, and
        all but the last are computed again when their gradient is due.
        """
        depth = 0 if table.requires_grad else first_adapted(tower.blocks, adapters)
        frozen, blocks = tower.blocks[:depth], tower.blocks[depth:]

        def encode_rows(rows: slice) -> Tensor:
            mask = self.mask(rows)
            if lower is None:
                x = run_frozen(frozen, self.embed(tower, table, rows), mask)
            else:
                x = send(as_tensor(lower[rows]), table.device)
            features: Tensor = tower.head(run_blocks(blocks, x, adapters, self.reads[rows], mask).output)
            return features.flatten(0, 1)

        if not torch.is_grad_enabled():
            chunks = list(map(encode_rows, self._with_progress()))
            return torch.cat(chunks).index_select(0, self.order)
        row_bytes = ACTIVATION_BYTES * self.tokens.shape[1] * table.shape[1] * len(blocks)
        row_bytes = int(row_bytes * (HALF_PRECISION_SHARE if autocast_dtype(table.device) else 1))
        rows_that_fit = int(min(memory / row_bytes, len(self.tokens)))
        *earlier, last = self._chunks(max(rows_that_fit, 1))
        chunks = [checkpoint(encode_rows, rows, use_reentrant=False) for rows in earlier]
        chunks.append(encode_rows(last))
        return torch.cat(chunks).index_select(0, self.order)

    def beneath_adapters(self, backbone: Backbone, adapters: Adapters, gigabytes: float) -> Rows | None:
        """For prompts of the tower's own words: the tokens that enter the first adapted block, from the store."""
        tower = backbone.text
        depth = first_adapted(tower.blocks, adapters)
        layout = hashlib.sha256(b"".join(part.cpu().numpy().tobytes() for part in vars(self).values())).hexdigest()
        table = StoreTable.of(backbone.name, "prompts' tokens", [network_identity(backbone.info), depth])
        rows = {f"{layout} {row}": row for row in range(len(self.tokens))}

        def compute(keys: Sequence[str]) -> np.ndarray:
            places = [rows[key] for key in keys]
            x = self.embed(tower, tower.words, places)
            with torch.autocast(x.device.type, enabled=False):
                return run_frozen(tower.blocks[:depth], x, self.mask(places)).cpu().numpy()

        float32_bytes = 4 * self.tokens.numel() * tower.words.shape[1]
        if depth == 0 or not has_room([table], list(rows), float32_bytes, gigabytes):
            return None
        return table.computed(list(rows), compute, "Encoding prompts")

    def _chunks(self, step: int) -> list[slice]:
        """Slices of `step` rows, in order. Only the first may be shorter."""
        return [slice(max(end - step, 0), end) for end in reversed(range(len(self.tokens), 0, -step))]

    def _with_progress(self) -> Iterator[slice]:
        chunks = self._chunks(CPU_ROWS if self.tokens.is_cpu else GPU_ROWS)
        if len(chunks) == 1:
            yield from chunks
            return
        with progress("Encoding prompts", len(self.tokens)) as advance:
            for rows in within_budget(chunks, len(chunks)):
                yield rows
                advance(rows.stop - rows.start)


class PaddedPrompts(PackedPrompts):
    """For a tower that is not causal, such as SigLIP's.

    Every token sees the padding, so prompts share nothing, and a shorter padding would give another feature.
    """

    @classmethod
    def pack(cls, prompts: Sequence[Prompt], tower: TextTower) -> Self:
        context = len(tower.positions)
        padded = [list(prompt) + [PADDING] * (context - len(prompt)) for prompt in prompts]
        tokens = torch.tensor(padded, device=tower.words.device)
        reads = torch.full_like(tokens[:, :1], context - 1)  # each prompt is read at its row's last token
        return cls(tokens, reads, order=torch.arange(len(tokens), device=tokens.device))

    def embed(self, tower: TextTower, table: Tensor, rows: slice | list[int]) -> Tensor:
        tokens = self.tokens[rows]
        words = F.embedding(tokens.clamp(min=0), table).where(tokens[..., None] != PADDING, tower.words[tower.padding])
        return words + tower.positions
