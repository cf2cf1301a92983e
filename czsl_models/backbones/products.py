"""The matrix products of frozen weights, and the activations that follow them.

torch gives a CPU's float32 products to MKL, which runs at half of oneDNN's speed on AMD's processors with AVX-512.
With AVX2 alone, MKL is the faster. The choice is by the processor and not by a trial, so it is the same in every run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Layer = Callable[[Tensor], Tensor]

QUICK_GELU = 1.702
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(QUICK_GELU * x)


def tanh_gelu(x: Tensor) -> Tensor:
    """GELU's approximation by tanh. On a CPU it is written with a sigmoid, which takes under half the time."""
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
        return F.gelu(x, approximate="tanh")
    gate = torch.addcmul(x.new_tensor(GELU_LINEAR), x, x, value=GELU_CUBIC)
    return gate.mul_(x).sigmoid_().mul_(x)


# The activations that oneDNN applies within a product, with its name and algorithm for each.
FUSED: dict[Layer | None, tuple[str, str]] = {
    None: ("none", ""),
    F.gelu: ("gelu", "none"),
    tanh_gelu: ("gelu", "tanh"),
    F.silu: ("swish", ""),
}


@dataclass(frozen=True)
class Linear:
    """A plain product, which can be compiled and exported."""

    matrix: Tensor  # [inputs, outputs]
    bias: Tensor

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, dtype: torch.dtype | None, factor: float = 1) -> Self:
        """With a `dtype`, `weight` [outputs, inputs] is multiplied by `factor` and rounded. Otherwise it is shared."""
        if not dtype:
            return cls(weight.T, bias)
        return cls((weight * factor).to(dtype).T, bias.to(dtype))

    def __call__(self, x: Tensor, activation: Layer | None = None) -> Tensor:
        product = torch.addmm(self.bias, x, self.matrix)
        return activation(product) if activation else product

    @property
    def thirds(self) -> list["Linear"]:
        """The query, key and value projections of a joint one."""
        return list(map(Linear, self.matrix.chunk(3, 1), self.bias.chunk(3)))


@dataclass(frozen=True)
class OneDnnLinear:
    """The same on oneDNN. In float32 it reads the weights where they are, and in bfloat16 it packs a rounded copy."""

    weight: Tensor  # float32 [outputs, inputs]
    bias: Tensor | None
    dtype: torch.dtype
    factor: float

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, dtype: torch.dtype | None, factor: float = 1) -> Self:
        return cls(weight, bias.to(dtype), dtype or torch.float32, factor)

    def __call__(self, x: Tensor, activation: Layer | None = None) -> Tensor:
        x = x.to(self.dtype)
        needs_gradient = x.requires_grad and torch.is_grad_enabled()
        if activation in FUSED and not needs_gradient:
            return self.multiply(x, activation)
        product: Tensor = _Product.apply(x, self)
        return activation(product) if activation else product

    def __getstate__(self) -> dict[str, Any]:
        """torch can neither copy nor pickle packed weights, so a copy packs its own."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def multiply(self, x: Tensor, activation: Layer | None = None) -> Tensor:
        """The product and one of the `FUSED` activations, in one kernel that has no gradient."""
        name, algorithm = FUSED[activation]
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._packed, self.bias, name, [], algorithm)
        return product

    @cached_property
    def thirds(self) -> list[Self]:
        assert self.bias is not None
        parts = zip(self.weight.chunk(3), self.bias.chunk(3), strict=True)
        return [replace(self, weight=weight, bias=bias) for weight, bias in parts]

    @cached_property
    def transposed(self) -> Self:
        """The product that the backward pass needs."""
        return replace(self, weight=self.weight.T, bias=None)

    @cached_property
    def _packed(self) -> Tensor:
        if self.dtype == self.weight.dtype and self.factor == 1:
            return self.weight
        rounded = (self.weight * self.factor).to(self.dtype).contiguous()
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(rounded)
        return packed


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, linear: OneDnnLinear) -> Tensor:
        context.linear = linear
        return linear.multiply(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.linear.transposed(gradient.contiguous()), None


@cache
def one_dnn_dtypes() -> tuple[torch.dtype, ...]:
    """The precisions in which this processor's products go to oneDNN."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not torch.backends.mkldnn.is_available():
        return ()
    return (torch.float32, torch.bfloat16) if torch.ops.mkldnn._is_mkldnn_bf16_supported() else (torch.float32,)
