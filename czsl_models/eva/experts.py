"""The experts of an adapter (EVA eq. 2). Tokens are [tokens, width]."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.eva.config import EvaConfig


class Experts(nn.Module, ABC):
    """A group of experts of one kind. A subclass need only define `each`.

    Args:
        count: The number of experts, which may be 0.
        width: The length of a token.
        config: The model's settings, such as its `rank`.
    """

    def __init__(self, count: int, width: int, config: EvaConfig) -> None:
        super().__init__()
        self.count = count

    @abstractmethod
    def each(self, tokens: Tensor) -> Tensor:
        """Apply every expert to `tokens` [tokens, width], and return [tokens, experts, width]."""

    def mix(self, tokens: Tensor, gates: Tensor | None = None) -> Tensor:
        """The sum over all experts, weighted by any gates [tokens, experts]."""
        outputs = self.each(tokens)
        if gates is not None:
            outputs = outputs * gates[..., None]
        return outputs.sum(1)

    def mix_chosen(self, tokens: Tensor, chosen: Tensor, gates: Tensor) -> Tensor:
        """The sum over each token's own experts. `chosen` and `gates` are [tokens, K]."""
        return self.mix(tokens, gates.new_zeros(tokens.shape[0], self.count).scatter(1, chosen, gates))


class LowRankExperts(Experts):
    """The paper's experts, `B A h`, stacked. B starts at zero, so a new model equals its backbone."""

    def __init__(self, count: int, width: int, config: EvaConfig) -> None:
        super().__init__(count, width, config)
        bound = 1 / math.sqrt(width)
        self.down = nn.Parameter(torch.empty(count, config.rank, width).uniform_(-bound, bound))  # A
        self.up = nn.Parameter(torch.zeros(count, config.rank, width))  # B, transposed
        self.activation = nn.GELU() if config.expert_gelu else nn.Identity()

    def each(self, tokens: Tensor) -> Tensor:
        return torch.einsum("ter,erd->ted", self._hidden(tokens), self.up)

    def mix(self, tokens: Tensor, gates: Tensor | None = None) -> Tensor:
        """The same sum as `Experts.mix`, computed as one dense matrix product."""
        hidden = self._hidden(tokens)
        if gates is not None:
            hidden = hidden * gates[..., None]
        return hidden.flatten(1) @ self.up.flatten(0, 1)

    def mix_chosen(self, tokens: Tensor, chosen: Tensor, gates: Tensor) -> Tensor:
        # Dispatch saves arithmetic, but on a GPU it would stall on reading each expert's count.
        # Nor can a compiled or exported graph split by those counts.
        if tokens.is_cpu and chosen.shape[1] < self.count and not torch.compiler.is_compiling():
            return self.dispatch(tokens, chosen, gates)
        return super().mix_chosen(tokens, chosen, gates)

    def dispatch(self, tokens: Tensor, chosen: Tensor, gates: Tensor) -> Tensor:
        """The same sum as `mix_chosen`, but each expert computes only the tokens that are routed to it."""
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=self.count).tolist()
        sources = order // chosen.shape[1]  # the tokens' positions, sorted by expert
        inputs = tokens.index_select(0, sources).split(counts)
        weights = gates.flatten().index_select(0, order)[:, None].split(counts)
        outputs = [
            (self.activation(F.linear(routed, down)) * weight) @ up
            for routed, weight, down, up in zip(inputs, weights, self.down, self.up, strict=True)
        ]
        return torch.zeros_like(tokens).index_add(0, sources, torch.cat(outputs).to(tokens.dtype))

    def _hidden(self, tokens: Tensor) -> Tensor:
        hidden = self.activation(F.linear(tokens, self.down.flatten(0, 1)))
        return torch.unflatten(hidden, 1, self.down.shape[:2])  # [tokens, experts, rank]
