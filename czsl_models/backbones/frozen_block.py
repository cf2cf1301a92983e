"""The arithmetic of a frozen block, on weights that are already in the precision of its products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones import products
from czsl_models.backbones.compiling import is_compiling
from czsl_models.backbones.products import QUICK_GELU, Layer, Linear, OneDnnLinear, tanh_gelu
from czsl_models.core.precision import autocast_dtype

Product = Linear | OneDnnLinear

ACTIVATIONS = ("gelu", "act")  # as open_clip and timm name theirs


@dataclass(frozen=True)
class FrozenBlock:
    """Its methods take tokens as [rows x tokens, width], so that a product needs no reshaping."""

    heads: int
    norm_1: Layer
    qkv: Product
    out: Product
    scale_1: Layer
    norm_2: Layer
    widen: Product
    activation: Layer
    narrow: Product
    scale_2: Layer
    factor: float  # by which the feed-forward network's input is multiplied, and its output divided

    @classmethod
    def of(cls, block: Any) -> Self:
        """A block in open_clip's form, for the present autocast. Its weights are rounded once, and kept with it."""
        weight = block.attn.in_proj_weight
        if weight.requires_grad:
            return cls._build(block, None, Linear)
        dtype = autocast_dtype(weight.device)
        is_on_one_dnn = weight.is_cpu and not is_compiling() and (dtype or weight.dtype) in products.one_dnn_dtypes()
        product = OneDnnLinear if is_on_one_dnn else Linear
        if not dtype:
            return cls._build(block, None, product)
        rounded: dict[object, Self] = vars(block).setdefault("rounded", {})
        key = dtype, weight.device, product
        if key not in rounded:
            rounded[key] = cls._build(block, dtype, product)
        return rounded[key]

    @classmethod
    def _build(cls, block: Any, dtype: torch.dtype | None, product: type[Product]) -> Self:
        widen, narrow = (layer for layer in block.mlp.children() if isinstance(layer, nn.Linear))
        activation, factor = _activation(block.mlp)
        # The factor is folded into a rounded copy of the weights. Without a copy, it multiplies the tokens.
        weight_factor = factor if dtype else 1
        token_factor = 1 if dtype else factor
        attention = block.attn
        return cls(
            heads=attention.num_heads,
            norm_1=block.ln_1,
            qkv=product.of(attention.in_proj_weight, attention.in_proj_bias, dtype),
            out=product.of(attention.out_proj.weight, attention.out_proj.bias, dtype),
            scale_1=block.ls_1,
            norm_2=block.ln_2,
            widen=product.of(widen.weight, _scaled(widen.bias, factor), dtype, weight_factor),
            activation=activation,
            narrow=product.of(narrow.weight, _scaled(narrow.bias, token_factor), dtype, 1 / weight_factor),
            scale_2=block.ls_2,
            factor=token_factor,
        )

    def attend(self, x: Tensor, tokens: int, mask: Tensor | None) -> Tensor:
        """What self-attention adds to the residual stream `x`. `tokens` is the number of tokens in a row."""
        qkv = self.qkv(self.norm_1(x))
        return self._attention(mask, *qkv.view(-1, tokens, 3, self.heads, x.shape[1] // self.heads).unbind(2))

    def attend_from(self, queries: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """The same for the `queries` alone. Both inputs are [rows, tokens, width], and are normalised already."""
        thirds: Sequence[Product] = self.qkv.thirds
        projected = [
            linear(x.flatten(0, 1)).view(-1, x.shape[1], self.heads, x.shape[2] // self.heads)
            for linear, x in zip(thirds, (queries, context, context), strict=True)
        ]
        return self._attention(mask, *projected)

    def feed_forward(self, normed: Tensor) -> Tensor:
        hidden = self.widen(_scaled(normed, self.factor), self.activation)
        return self.scale_2(_scaled(self.narrow(hidden), 1 / self.factor))

    def _attention(self, mask: Tensor | None, *qkv: Tensor) -> Tensor:
        queries, keys, values = (part.transpose(1, 2) for part in qkv)  # [rows, heads, tokens, head width]
        attended = F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2)
        return self.scale_1(self.out(attended.reshape(-1, self.heads * values.shape[3])))


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else factor * x


def _activation(mlp: nn.Module) -> tuple[Layer, float]:
    """The network's activation in its fastest form, and the factor that this needs before it.

    QuickGELU is silu(1.702 x) / 1.702. That is one kernel for three, and keeps half as much for the backward pass.
    """
    module: nn.Module = next(getattr(mlp, name) for name in ACTIVATIONS if hasattr(mlp, name))
    name = type(module).__name__
    if name == "QuickGELU":
        return F.silu, QUICK_GELU
    if name == "GELUTanh" or getattr(module, "approximate", None) == "tanh":
        return tanh_gelu, 1
    return (F.gelu if name == "GELU" else module), 1
