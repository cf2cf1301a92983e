"""A model's prompts, divided among the workers that train it and encoded within a memory budget."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from czsl_models.backbones.blocks import Adapters
from czsl_models.backbones.towers import TextTower
from czsl_models.core import distributed
from czsl_models.data.store import Rows
from czsl_models.prompts.packed import PaddedPrompts, Prompt
from czsl_models.prompts.prefix_tree import PrefixTree

CPU_GIGABYTES = 3
GPU_SHARE = 1 / 3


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
