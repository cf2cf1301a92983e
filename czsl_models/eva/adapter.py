"""Domain-expert adaption (EVA eq. 1-3)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.eva.config import EvaConfig


class Experts(nn.Module):
    """Some experts `B A h` (eq. 2), stacked. B starts at zero, so a new model equals its backbone."""

    def __init__(self, count: int, width: int, config: EvaConfig) -> None:
        super().__init__()
        bound = 1 / math.sqrt(width)
        self.down = nn.Parameter(torch.empty(count, config.rank, width).uniform_(-bound, bound))  # A
        self.up = nn.Parameter(torch.zeros(count, config.rank, width))  # B, transposed
        self.activation = nn.GELU() if config.expert_gelu else nn.Identity()

    def each(self, tokens: Tensor) -> Tensor:
        """Every expert's own output: [tokens, experts, width]."""
        return torch.einsum("ter,erd->ted", self._hidden(tokens), self.up)

    def mix(self, tokens: Tensor, gates: Tensor | None = None) -> Tensor:
        """The sum over all experts, weighted by gates [tokens, experts], as one dense product."""
        if torch.compiler.is_exporting() and not len(self.down):  # ONNX cannot reshape an empty tensor
            return torch.zeros_like(tokens)
        hidden = self._hidden(tokens)
        return (hidden if gates is None else hidden * gates[..., None]).flatten(1) @ self.up.flatten(0, 1)

    def dispatch(self, tokens: Tensor, chosen: Tensor, gates: Tensor) -> Tensor:
        """The same sum, with each token sent only to its experts. `chosen` and `gates` are [tokens, K]."""
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=len(self.down)).tolist()
        sources = order // chosen.shape[1]
        inputs = tokens.index_select(0, sources).split(counts)
        weights = gates.flatten().index_select(0, order)[:, None].split(counts)
        outputs = [
            (self.activation(F.linear(share, down)) * weight) @ up
            for share, weight, down, up in zip(inputs, weights, self.down, self.up, strict=True)
        ]
        return torch.zeros_like(tokens).index_add(0, sources, torch.cat(outputs).to(tokens.dtype))

    def _hidden(self, tokens: Tensor) -> Tensor:
        hidden = self.activation(F.linear(tokens, self.down.flatten(0, 1)))
        return torch.unflatten(hidden, 1, self.down.shape[:2])  # [tokens, experts, rank]


class Adapter(nn.Module):
    """Shared experts for every token, and K routed ones chosen for each (eq. 3)."""

    def __init__(self, width: int, config: EvaConfig, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.top_k = config.top_k
        self.shared = Experts(config.shared_experts, width, config)
        self.routed = Experts(config.routed_experts, width, config)
        # One gate is always 1, so at K = 1 no gradient reaches the router, and weight decay alone would erase it.
        router = torch.empty(config.routed_experts, width).uniform_(-1, 1) / math.sqrt(width)
        self.router = nn.Parameter(router, requires_grad=config.top_k > 1)

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, -2)
        output = self.shared.mix(tokens)
        if self.top_k:
            output = output + self._routed_output(tokens)
        return self.scale * output.view_as(hidden)

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's K experts and their gates (eq. 1), in float32 so that rounding makes no ties."""
        with torch.autocast(tokens.device.type, enabled=False):
            logits, chosen = F.linear(tokens.to(self.router.dtype), self.router).topk(self.top_k)
            return chosen, logits.softmax(-1)

    def each_expert(self, tokens: Tensor) -> Tensor:
        """The output of every expert, routed to or not: [tokens, experts, width]."""
        return self.scale * torch.cat([self.shared.each(tokens), self.routed.each(tokens)], dim=1)

    def _routed_output(self, tokens: Tensor) -> Tensor:
        chosen, gates = self.route(tokens)
        experts = len(self.router)
        # Dispatch saves arithmetic, but on a GPU it would stall on reading each expert's count.
        # Nor can an exported graph split by those counts.
        if tokens.is_cpu and self.top_k < experts and not torch.compiler.is_exporting():
            return self.routed.dispatch(tokens, chosen, gates)
        return self.routed.mix(tokens, gates.new_zeros(len(tokens), experts).scatter(1, chosen, gates))
