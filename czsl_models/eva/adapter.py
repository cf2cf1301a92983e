"""Domain-expert adaption (EVA eq. 1-3): an adapter, and its experts. Tokens are [tokens, width]."""

import math
from abc import ABC, abstractmethod
from typing import cast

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
        """Apply every expert to every token.

        Args:
            tokens: [tokens, width].

        Returns:
            [tokens, experts, width].
        """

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


class Adapter(nn.Module):
    """Shared experts for every token, and K routed ones chosen for each (eq. 3).

    A subclass may set `experts_class` or override `route`. It must treat each token by itself.

    Args:
        width: The length of a token.
        config: Gives the numbers of shared and routed experts, and K.
        scale: Multiplies the output.
    """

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
        """What the adapter adds to its block's output. `hidden` and the result are [..., width]."""
        tokens = hidden.flatten(0, -2)
        is_dense = not tokens.is_cpu or torch.compiler.is_dynamo_compiling()  # see `LowRankExperts.mix_chosen`
        is_low_rank = type(self.shared) is type(self.routed) is LowRankExperts
        output = self.merged(tokens) if self.top_k and is_dense and is_low_rank else self.separate(tokens)
        if self.scale != 1:
            output = self.scale * output
        return output if hidden.ndim == 2 else output.view_as(hidden)

    def separate(self, tokens: Tensor) -> Tensor:
        """The shared experts' sum, plus the gated sum of each token's routed experts (eq. 3)."""
        output = self.shared.mix(tokens) if self.shared.count else torch.zeros_like(tokens)
        if not self.top_k:
            return output
        chosen, gates = self.route(tokens)
        return output + self.routed.mix_chosen(tokens, chosen, gates)

    def merged(self, tokens: Tensor) -> Tensor:
        """The same sum in two products, for `LowRankExperts`. A shared expert is one whose gate is always 1."""
        routed = cast(LowRankExperts, self.routed)
        shared = cast(LowRankExperts, self.shared)
        downs = [routed.down.flatten(0, 1), shared.down.flatten(0, 1)]
        up = torch.cat([routed.up, shared.up])  # [experts, rank, width]
        if type(self).route is Adapter.route:  # a subclass with its own `route` needs a product of its own
            hidden, chosen, gates = self._down_with_router(tokens, downs)
        else:
            hidden = F.linear(tokens, torch.cat(downs))
            chosen, gates = self.route(tokens)
        all_gates = self.open_gates.expand(tokens.shape[0], -1).scatter(1, chosen, gates.to(self.open_gates.dtype))
        by_expert = torch.unflatten(routed.activation(hidden), 1, up.shape[:2])  # [tokens, experts, rank]
        gated = by_expert * all_gates.to(hidden.dtype)[..., None]
        return gated.flatten(1) @ up.flatten(0, 1)

    def _down_with_router(self, tokens: Tensor, downs: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The experts' hidden values, the chosen experts and their gates, all from one matrix product.

        Under autocast, the router's logits are corrected to their float32 values, and the correction has no gradient.
        So the backward pass needs only the rounded tokens, which that product keeps anyway.
        """
        product = F.linear(tokens, torch.cat([*downs, self.router]))
        hidden, logits = product.split([sum(map(len, downs)), len(self.router)], 1)
        if logits.dtype != self.router.dtype:
            with torch.no_grad():
                rounding = self._router_logits(tokens) - logits
            logits = logits + rounding
        chosen, gates = self._top_k_gates(logits)
        return hidden, chosen, gates

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Choose each token's K experts (eq. 1), in float32 so that rounding makes no ties.

        Args:
            tokens: [tokens, width].

        Returns:
            The positions of the chosen routed experts, and their gates. Both are [tokens, K].
        """
        return self._top_k_gates(self._router_logits(tokens))

    def _router_logits(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):
            return F.linear(tokens.to(self.router.dtype), self.router)

    def _top_k_gates(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        best, chosen = logits.topk(self.top_k)
        return chosen, best.softmax(-1)

    def each_expert(self, tokens: Tensor) -> Tensor:
        """The output of every expert, whether or not the router chose it: [tokens, experts, width]."""
        outputs = [experts.each(tokens) for experts in (self.shared, self.routed) if experts.count]
        return self.scale * torch.cat(outputs, dim=1)
