"""Domain-expert adaption (EVA eq. 1-3)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.eva.config import EvaConfig
from czsl_models.eva.experts import Experts, LowRankExperts


class Adapter(nn.Module):
    """Shared experts for every token, and K routed ones chosen for each (eq. 3)."""

    experts_class: type[Experts] = LowRankExperts

    def __init__(self, width: int, config: EvaConfig, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.top_k = config.top_k
        self.shared = self.experts_class(config.shared_experts, width, config)
        self.routed = self.experts_class(config.routed_experts, width, config)
        # One gate is always 1, so at K = 1 no gradient reaches the router, and weight decay alone would erase it.
        router = torch.empty(config.routed_experts, width).uniform_(-1, 1) / math.sqrt(width)
        self.router = nn.Parameter(router, requires_grad=config.top_k > 1)

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, -2)
        output = self.shared.mix(tokens) if self.shared.count else torch.zeros_like(tokens)
        if self.top_k:
            output = output + self.routed.mix_chosen(tokens, *self.route(tokens))
        return self.scale * output.view_as(hidden)

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's K experts and their gates (eq. 1), in float32 so that rounding makes no ties."""
        with torch.autocast(tokens.device.type, enabled=False):
            logits, chosen = F.linear(tokens.to(self.router.dtype), self.router).topk(self.top_k)
            return chosen, logits.softmax(-1)

    def each_expert(self, tokens: Tensor) -> Tensor:
        """The output of every expert, whether or not the router chose it: [tokens, experts, width]."""
        return self.scale * torch.cat([kind.each(tokens) for kind in (self.shared, self.routed) if kind.count], dim=1)
