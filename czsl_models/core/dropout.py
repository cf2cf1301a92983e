"""Dropout for tensors that all pictures of an update share, such as a table of words."""

import numpy as np
import torch
from torch import Tensor, nn

from czsl_models.core.devices import send


class SharedDropout(nn.Module):
    """Uses the same mask on every worker and in every pass of an update, which `nn.Dropout` does not."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.seed = 0

    def forward(self, table: Tensor) -> Tensor:
        if not (self.training and self.p):
            return table
        kept = torch.rand(table.shape, generator=torch.Generator().manual_seed(self.seed)) >= self.p
        return table * send(kept, table.device) / (1 - self.p)


def seed_shared_dropout(model: nn.Module, update: np.random.SeedSequence) -> None:
    modules = [module for module in model.modules() if isinstance(module, SharedDropout)]
    for module, stream in zip(modules, update.spawn(len(modules)), strict=True):
        module.seed = int(stream.generate_state(1)[0])
