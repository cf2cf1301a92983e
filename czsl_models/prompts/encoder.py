"""Encoding prompts: laid out in rows of tokens, divided among the workers, and within a memory budget."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones.blocks import Adapters, first_adapted, run_blocks, run_frozen
from czsl_models.backbones.towers import Backbone, TextTower
from czsl_models.core import distributed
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

ROW_TOKENS = 128  # in a prefix tree. Longer rows repeat fewer ancestors, but attention costs their square

# What --train.prompt-memory is by default:
CPU_GIGABYTES = 3
GPU_SHARE = 1 / 3  # of the worker's memory


@dataclass(frozen=True)
class PackedPrompts(ABC):
    """Prompts that are laid out in rows of tokens for a text tower."""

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
        """Each prompt's feature: [prompts, width].

        Args:
            tower: The frozen text tower.
            table: The token embeddings [rows, block width] that the prompts index.
            adapters: One for each of the tower's top blocks, the lowest first.
            memory: About so many bytes of activations are kept for the backward pass. Beyond that, the rows go in
                chunks, and all but the last are computed again when their gradient is due.
            lower: What `beneath_adapters` gave.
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

        if torch.is_grad_enabled():
            *earlier, last = self._chunks(self._rows_that_fit(memory, table, len(blocks)))
            chunks = [checkpoint(encode_rows, rows, use_reentrant=False) for rows in earlier]
            chunks.append(encode_rows(last))
        else:
            chunks = list(map(encode_rows, self._with_progress()))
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

    def _rows_that_fit(self, memory: float, table: Tensor, blocks: int) -> int:
        """How many rows' activations in so many blocks fit in `memory` bytes. It is at least one."""
        row_bytes = ACTIVATION_BYTES * self.tokens.shape[1] * table.shape[1] * blocks
        if autocast_dtype(table.device):
            row_bytes = int(row_bytes * HALF_PRECISION_SHARE)
        return max(int(min(memory / row_bytes, len(self.tokens))), 1)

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


@dataclass(frozen=True)
class PrefixTree(PackedPrompts):
    """For a causal tower: many prompts at the cost of their distinct prefixes.

    Adapters act on each token alone, so prompts that begin alike have the same activations there. Their prefix tree is
    laid out depth first in rows, and a token attends only to its ancestors.
    """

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


class PromptEncoder:
    """Encodes a fixed list of prompts. Every worker must make the same calls, since they exchange features."""

    def __init__(self, prompts: Sequence[Prompt], tower: TextTower, gigabytes: float | None) -> None:
        device = tower.words.device
        self._tower = tower
        self._count = len(prompts)
        self._memory = prompt_budget(gigabytes, device)
        self._places = None
        if 1 < distributed.size() <= len(prompts):
            # Neighbours in sorted order share their prefixes, so they go to the same worker.
            order = sorted(range(len(prompts)), key=prompts.__getitem__)
            places = distributed.share(np.array(order))
            self._places = torch.tensor(places, device=device)
            prompts = [prompts[place] for place in places]
        # This worker's part.
        self.packed = PrefixTree.pack(prompts, device) if tower.padding is None else PaddedPrompts.pack(prompts, tower)

    def __call__(self, table: Tensor, adapters: Adapters = (), lower: Rows | None = None) -> Tensor:
        """Every prompt's feature: [prompts, width].

        Args:
            table: The token embeddings [rows, block width] that the prompts index, such as `SoftPrompts.table()`.
            adapters: One for each of the tower's top blocks, the lowest first.
            lower: The cached tokens that enter the first adapted block, from `PackedPrompts.beneath_adapters`.
        """
        features = self.packed.encode(self._tower, table, adapters, self._memory, lower)
        if self._places is None:
            return features
        return distributed.gather_with_gradient(features.float(), self._places, self._count)


def prompt_budget(gigabytes: float | None, device: torch.device) -> float:
    """The bytes that --train.prompt-memory stands for."""
    if device.type == "cuda" and not gigabytes:
        process_share = torch.cuda.get_per_process_memory_fraction(device)
        return float(GPU_SHARE * process_share * torch.cuda.get_device_properties(device).total_memory)
    return 1e9 * (gigabytes or CPU_GIGABYTES)
