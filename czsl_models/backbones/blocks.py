"""Running frozen transformer blocks with an adapter beside each feed-forward network.

Every loader brings its blocks into the form of open_clip's, so that one piece of code runs them all.
"""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.backbones import products
from czsl_models.backbones.compiling import is_compiling, run_block
from czsl_models.backbones.products import QUICK_GELU, Layer, Linear, OneDnnLinear, tanh_gelu
from czsl_models.core.precision import autocast, autocast_dtype, frozen_dtype, rounded_copies

Product = Linear | OneDnnLinear

ACTIVATIONS = ("gelu", "act")  # as open_clip and timm name theirs

AdapterFunction = Callable[[Tensor], Tensor]
Adapters = Iterable[AdapterFunction]  # one for each of the top blocks, the lowest first


@dataclass(frozen=True)
class FrozenBlock:
    """The arithmetic of a frozen block, on weights that are already in the precision of its products.

    Its methods take tokens as [rows x tokens, width], so that a product needs no reshaping.
    """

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
        """A block in open_clip's form, for the present autocast. Its weights are rounded only the first time."""
        weight = block.attn.in_proj_weight
        if weight.requires_grad:
            return cls._build(block, None, Linear)
        dtype = autocast_dtype(weight.device)
        is_on_one_dnn = weight.is_cpu and not is_compiling() and (dtype or weight.dtype) in products.one_dnn_dtypes()
        product = OneDnnLinear if is_on_one_dnn else Linear
        if not dtype:
            return cls._build(block, None, product)
        rounded: dict[object, Self] = rounded_copies(block, dtype)
        key = weight.device, product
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


@dataclass(frozen=True)
class LastBlock:
    """The last block's values for the tokens that are read. Each is [..., width]."""

    output: Tensor
    unadapted: Tensor  # the output without what the last adapter adds
    adapter_input: Tensor


class AttentionWeights(nn.Module):
    """The weights of an attention, under open_clip's names."""

    def __init__(self, weights: Iterable[Tensor], biases: Iterable[Tensor], out: nn.Linear, heads: int) -> None:
        """`weights` and `biases` project query, key and value, in that order."""
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.cat(list(weights)), requires_grad=False)
        self.in_proj_bias = nn.Parameter(torch.cat(list(biases)), requires_grad=False)
        self.out_proj = out
        self.num_heads = heads


class Block(nn.Module):
    """The layers of another library's pre-norm block, under open_clip's names. `FrozenBlock` runs them."""

    def __init__(self, norm_1: nn.Module, attention: AttentionWeights, norm_2: nn.Module, mlp: nn.Module) -> None:
        super().__init__()
        self.ln_1 = norm_1
        self.attn = attention
        self.ls_1 = nn.Identity()
        self.ln_2 = norm_2
        self.mlp = mlp
        self.ls_2 = nn.Identity()


def run_blocks(
    blocks: Iterable[nn.Module],
    x: Tensor,
    adapters: Adapters,
    read: Tensor | None,
    mask: Tensor | None = None,
    recompute: bool = False,
    query: Tensor | None = None,
) -> LastBlock:
    """Run a tower's blocks. The last one computes only the tokens that are read, since nothing looks at the others.

    Args:
        blocks: In open_clip's form.
        x: The tokens that enter the first of them, [rows, tokens, width].
        adapters: One for each of the top blocks, the lowest first.
        read: The places of the tokens that are read, [rows, reads]. None if the last block is a pooling head.
        mask: [rows, tokens, tokens], true where a token may attend to another.
        recompute: Whether the blocks before the last keep only their inputs for the backward pass.
        query: [1, 1, width], with which a pooling head attends. It has no residual around its attention.
    """
    blocks = list(blocks)
    top_adapters = list(adapters)
    no_adapters = [None] * (len(blocks) - len(top_adapters))
    *earlier, (last, last_adapter) = zip(blocks, [*no_adapters, *top_adapters], strict=True)
    additive_mask = _additive(mask, x)
    for block, adapter in earlier:
        whole = partial(run_block, whole_block, FrozenBlock.of(block), adapter, additive_mask)
        x = checkpoint(whole, x, use_reentrant=False) if recompute and (adapter or x.requires_grad) else whole(x)

    frozen = FrozenBlock.of(last)
    context = frozen.norm_1(x)
    if read is None:
        assert query is not None
        x = frozen.attend_from(query.expand(x.shape[0], -1, -1), context, None).float()[:, None]
    else:
        read_mask = None if mask is None else _additive(_take(mask, read), x)
        x = _take(x, read)
        x = x + frozen.attend_from(_take(context, read), context, read_mask).view_as(x)
    normed = frozen.norm_2(x)
    unadapted = x + frozen.feed_forward(normed.flatten(0, 1)).view_as(x)
    output = unadapted + last_adapter(normed) if last_adapter else unadapted
    return LastBlock(output, unadapted, normed)


def first_adapted(blocks: Sized, adapters: Adapters) -> int:
    """The index of the first block with an adapter, or of the last block if there are no adapters."""
    return len(blocks) - max(len(list(adapters)), 1)


@torch.no_grad()
def run_frozen(blocks: Iterable[nn.Module], x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Run blocks that have no adapter, and return every token. A CPU uses float32, even within a training step."""
    with autocast(x.device, frozen_dtype(x.device)):
        additive_mask = _additive(mask, x)
        for block in blocks:
            x = whole_block(FrozenBlock.of(block), None, additive_mask, x)
    return x


def whole_block(block: FrozenBlock, adapter: AdapterFunction | None, mask: Tensor | None, x: Tensor) -> Tensor:
    """Run one block on all the tokens x [rows, tokens, width]. `mask` is added to the attention's logits."""
    flat = x.flatten(0, 1)
    flat = flat + block.attend(flat, x.shape[1], mask)
    normed = block.norm_2(flat)
    added = block.feed_forward(normed)
    if adapter:
        added = added + adapter(normed)
    return (flat + added).view_as(x)


def _take(x: Tensor, read: Tensor) -> Tensor:
    """Select the tokens at `read`. `take_along_dim` would fix the batch size of an exported graph."""
    return x.gather(1, read[..., None].expand(-1, -1, x.shape[2]))


def _additive(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """Turn a boolean mask into 0 and minus infinity, once. Each block would otherwise make and keep its own copy."""
    if mask is None:
        return None
    return torch.where(mask[:, None], 0, -torch.inf).to(autocast_dtype(x.device) or x.dtype)
