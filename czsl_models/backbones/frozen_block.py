"""The arithmetic of a frozen block, on weights that are already in the precision of its products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.core.precision import autocast_dtype

Layer = Callable[[Tensor], Tensor]

ACTIVATIONS = ("gelu", "activation_fn", "act")  # as open_clip, transformers and timm name theirs
QUICK_GELU = 1.702  # its x sigmoid(1.702 x) is silu(1.702 x) / 1.702


@dataclass(frozen=True)
class Linear:
    matrix: Tensor  # [inputs, outputs]
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.matrix)


@dataclass(frozen=True)
class FrozenBlock:
    """Its methods take tokens as [rows x tokens, width], so that a product needs no reshaping."""

    heads: int
    norm_1: Layer
    qkv: Linear
    out: Linear
    scale_1: Layer
    norm_2: Layer
    widen: Linear
    activation: Layer
    narrow: Linear
    scale_2: Layer

    @classmethod
    def of(cls, block: Any) -> Self:
        """One of open_clip's blocks, for the present autocast. Its weights are rounded once, and kept with it."""
        weight = block.attn.in_proj_weight
        if not (dtype := autocast_dtype(weight.device)) or weight.requires_grad:
            return cls._in(block, None)
        rounded: dict[object, Self] = vars(block).setdefault("rounded", {})
        if (key := (dtype, weight.device)) not in rounded:
            rounded[key] = cls._in(block, dtype)
        return rounded[key]

    @classmethod
    def _in(cls, block: Any, dtype: torch.dtype | None) -> Self:
        def linear(weight: Tensor, bias: Tensor, on_weight: float = 1, on_bias: float = 1) -> Linear:
            if not dtype:
                return Linear(weight.T, bias)
            return Linear((weight * on_weight).to(dtype).T, (bias * on_bias).to(dtype))

        attention, factor = block.attn, 1.0
        widen, narrow = (each for each in block.mlp.children() if isinstance(each, nn.Linear))
        activation = next(getattr(block.mlp, name) for name in ACTIVATIONS if hasattr(block.mlp, name))
        if dtype and type(activation).__name__.startswith(
            "QuickGELU"
        ):  # one kernel for three, which keeps half as much
            activation, factor = F.silu, QUICK_GELU
        return cls(
            heads=attention.num_heads,
            norm_1=block.ln_1,
            qkv=linear(attention.in_proj_weight, attention.in_proj_bias),
            out=linear(attention.out_proj.weight, attention.out_proj.bias),
            scale_1=block.ls_1,
            norm_2=block.ln_2,
            widen=linear(widen.weight, widen.bias, factor, factor),
            activation=activation,
            narrow=linear(narrow.weight, narrow.bias, 1 / factor),
            scale_2=block.ls_2,
        )

    def attend(self, x: Tensor, tokens: int, mask: Tensor | None) -> Tensor:
        """What self-attention adds to the residual stream, whose rows each have so many tokens."""
        qkv = self.qkv(self.norm_1(x))
        return self._attention(mask, *qkv.view(-1, tokens, 3, self.heads, x.shape[1] // self.heads).unbind(2))

    def attend_from(self, queries: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """The same for some queries alone. Both inputs are [rows, tokens, width], and are normalised already."""
        projected = map(F.linear, (queries, context, context), self.qkv.matrix.T.chunk(3), self.qkv.bias.chunk(3))
        return self._attention(mask, *(torch.unflatten(each, 2, (self.heads, -1)) for each in projected))

    def feed_forward(self, normed: Tensor) -> Tensor:
        return self.scale_2(self.narrow(self.activation(self.widen(normed))))

    def _attention(self, mask: Tensor | None, *qkv: Tensor) -> Tensor:
        queries, keys, values = (each.transpose(1, 2) for each in qkv)  # [rows, heads, tokens, head width]
        attended = F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2)
        return self.scale_1(self.out(attended.reshape(-1, self.heads * values.shape[3])))
