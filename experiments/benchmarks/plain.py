"""The baselines: what the field's code does, written plainly. Tests check that their results equal czsl's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl_models.backbones.blocks import Adapters, LastBlock
from czsl_models.backbones.towers import ImageTower, TextTower, Towers
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.eva.adapter import Adapter
from czsl_models.eva.network import Eva
from czsl_models.prompts.encoder import CPU_ROWS, GPU_ROWS, ROW_TOKENS, Prompt, PromptEncoder

TOKENS = 8


class PlainAdapter(Adapter):
    def forward(self, hidden: Tensor) -> Tensor:
        return self.scale * self.separate(hidden.flatten(0, -2)).view_as(hidden)


class PlainEva(Eva):
    """Every prompt has 8 tokens of its own, on every worker, and every block computes every token.

    Its blocks are open_clip's own modules, and its shared and routed experts run apart.
    """

    adapter_class = PlainAdapter

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        image = self.backbone.image
        plain = _PlainImageTower(image.stem, image.blocks, image.head, image.width)
        original = self.backbone
        self.backbone = replace(original, network=Towers(plain, lambda: original.text, lambda: original.tokenizer))

    def encoder(self, prompts: Sequence[Prompt]) -> PromptEncoder:
        return PlainEncoder(prompts, self.backbone.text)


class PlainEncoder(PromptEncoder):
    def __init__(self, prompts: Sequence[Prompt], tower: TextTower) -> None:
        self._tower = tower
        self._tokens = torch.tensor([(*prompt, *[0] * (TOKENS - len(prompt))) for prompt in prompts]).to(
            tower.words.device
        )
        self._ends = torch.tensor([len(prompt) - 1 for prompt in prompts]).to(tower.words.device)

    def __call__(self, table: Tensor, adapters: Adapters = (), lower: object = None) -> Tensor:
        """Without gradients, its chunks have as many tokens as czsl's, so that the CPU's caches help both alike."""
        rows = CPU_ROWS if table.is_cpu else GPU_ROWS
        step = len(self._tokens) if torch.is_grad_enabled() else rows * ROW_TOKENS // TOKENS
        parts = zip(self._tokens.split(step), self._ends.split(step), strict=True)
        return torch.cat([self._encode(table[tokens], ends, adapters) for tokens, ends in parts])

    def _encode(self, embedded: Tensor, ends: Tensor, adapters: Adapters) -> Tensor:
        x = embedded + self._tower.positions[:TOKENS]
        causal = torch.ones(len(x), TOKENS, TOKENS, dtype=torch.bool, device=x.device).tril()
        output = plain_blocks(self._tower.blocks, x, adapters, causal[:, None]).output
        features: Tensor = self._tower.head(output[range(len(x)), ends])
        return features


class _PlainImageTower(ImageTower):
    def forward(self, pictures: Tensor, adapters: Adapters = (), recompute: bool = False) -> LastBlock:
        x = self.stem(pictures).float()
        last = plain_blocks(self.blocks, x, adapters)
        return LastBlock(*(tokens[:, :1] for tokens in vars(last).values()))


def plain_blocks(blocks: Iterable[Any], x: Tensor, adapters: Adapters = (), mask: Tensor | None = None) -> LastBlock:
    blocks, given = list(blocks), list(adapters)
    for block, adapter in zip(blocks, [None] * (len(blocks) - len(given)) + given, strict=True):
        x = x + block.ls_1(block.attn(block.ln_1(x), attn_mask=mask))
        normed = block.ln_2(x)
        unadapted = x + block.ls_2(block.mlp(normed))
        x = unadapted + adapter(normed) if adapter else unadapted
    return LastBlock(x, unadapted, normed)


def plain_auc(scores: Tensor, labels: Tensor, seen: Tensor) -> float:
    """The field's `auc`, by one top-k over the whole matrix for each bias."""
    is_seen = seen[labels]

    def hits(bias: float) -> Tensor:
        return (scores + bias * ~seen).topk(1).indices[:, 0] == labels

    gaps = scores[:, seen].amax(1) - scores[range(len(labels)), labels] - 1e-4
    biases = gaps[hits(1000) & ~is_seen].sort().values.tolist()
    outcomes = [hits(bias).float() for bias in (*biases[:: max(len(biases) // 20, 1)], 1000)]
    of_seen, of_unseen = ([outcome[kind].mean().item() for outcome in outcomes] for kind in (is_seen, ~is_seen))
    return 100 * float(np.trapezoid(of_seen, of_unseen))
