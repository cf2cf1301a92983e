"""Domain-expert adaption (EVA eq. 1-3)."""

import math
from typing import cast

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
        is_shared = torch.arange(config.routed_experts + config.shared_experts) >= config.routed_experts
        self.open_gates = nn.Buffer(is_shared.float(), persistent=False)  # of the routed experts, and then the shared

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, -2)
        is_dense = not tokens.is_cpu or torch.compiler.is_dynamo_compiling()  # see `LowRankExperts.mix_chosen`
        is_plain = type(self.shared) is type(self.routed) is LowRankExperts
        output = self.merged(tokens) if self.top_k and is_dense and is_plain else self.separate(tokens)
        output = output if self.scale == 1 else self.scale * output
        return output if hidden.ndim == 2 else output.view_as(hidden)

    def separate(self, tokens: Tensor) -> Tensor:
        output = self.shared.mix(tokens) if self.shared.count else torch.zeros_like(tokens)
        return output + self.routed.mix_chosen(tokens, *self.route(tokens)) if self.top_k else output

    def merged(self, tokens: Tensor) -> Tensor:
        """The same sum in two products, for `LowRankExperts`. A shared expert is one whose gate is always 1."""
        routed, shared = cast(LowRankExperts, self.routed), cast(LowRankExperts, self.shared)
        downs, up = [routed.down.flatten(0, 1), shared.down.flatten(0, 1)], torch.cat([routed.up, shared.up])
        if type(self).route is Adapter.route:
            hidden, chosen, gates = self._down_with_router(tokens, downs)
        else:
            hidden, (chosen, gates) = F.linear(tokens, torch.cat(downs)), self.route(tokens)
        every = self.open_gates.expand(tokens.shape[0], -1).scatter(1, chosen, gates.to(self.open_gates.dtype))
        gated = torch.unflatten(routed.activation(hidden), 1, up.shape[:2]) * every.to(hidden.dtype)[..., None]
        return gated.flatten(1) @ up.flatten(0, 1)

    def _down_with_router(self, tokens: Tensor, downs: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The router's values are float32's, but its gradient goes through the experts' product.

        So the backward pass needs only the rounded tokens, which that product keeps anyway.
        """
        hidden, logits = F.linear(tokens, torch.cat([*downs, self.router])).split(
            [sum(map(len, downs)), len(self.router)], 1
        )
        if logits.dtype != self.router.dtype:
            with torch.no_grad(), torch.autocast(tokens.device.type, enabled=False):
                rounding = F.linear(tokens, self.router) - logits
            logits = logits + rounding
        logits, chosen = logits.topk(self.top_k)
        return hidden, chosen, logits.softmax(-1)

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's K experts and their gates (eq. 1), in float32 so that rounding makes no ties."""
        with torch.autocast(tokens.device.type, enabled=False):
            logits, chosen = F.linear(tokens.to(self.router.dtype), self.router).topk(self.top_k)
            return chosen, logits.softmax(-1)

    def each_expert(self, tokens: Tensor) -> Tensor:
        """The output of every expert, whether or not the router chose it: [tokens, experts, width]."""
        return self.scale * torch.cat([kind.each(tokens) for kind in (self.shared, self.routed) if kind.count], dim=1)
