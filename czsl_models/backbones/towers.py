"""A frozen pair of open_clip transformers, run so that adapters can sit beside each feed-forward network."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import torch
from open_clip.transformer import ResidualAttentionBlock, Transformer, VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.core.inputs import BackboneInfo, Extractor

Adapter = Callable[[Tensor], Tensor]
Adapters = Iterable[Adapter]  # one for each block, or none at all


@dataclass(frozen=True)
class LastBlock:
    """The tokens that are read, where they leave the last block. Each is [..., width]."""

    output: Tensor
    unadapted: Tensor  # the output without the last adapter's share
    adapter_input: Tensor


class ImageTower(nn.Module):
    def __init__(self, vit: VisionTransformer, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.vit = vit
        self.transformer: Transformer = vit.transformer
        self.width: int = vit.output_dim
        self.mean = nn.Buffer(torch.tensor(mean).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(3, 1, 1))

    def forward(self, pictures: Tensor, adapters: Adapters = (), recompute: bool = False) -> LastBlock:
        """uint8 [batch, 3, size, size] to each picture's CLS token, [batch, 1, width]."""
        tokens = self.vit._embeds((pictures / 255 - self.mean) / self.std).float()  # residuals add up in float32
        cls = torch.zeros(len(pictures), 1, dtype=torch.long, device=pictures.device)
        return run_blocks(self.transformer, tokens, adapters, read=cls, recompute=recompute)

    def project(self, tokens: Tensor) -> Tensor:
        normed: Tensor = self.vit.ln_post(tokens)
        return normed if self.vit.proj is None else normed @ self.vit.proj


class TextTower(nn.Module):
    def __init__(self, transformer: Transformer, words: Tensor, positions: Tensor, head: nn.Module, width: int) -> None:
        super().__init__()
        self.transformer = transformer
        self.words = nn.Buffer(words.detach())  # [word pieces, width]
        self.positions = nn.Buffer(positions.detach())  # [context, width]
        self.head = head  # the final norm and projection
        self.width = width


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]  # of words inside a sentence, with no start or end
    start: int
    end: int


@dataclass(frozen=True)
class Backbone:
    """Not a module, so that a model can hold one without saving, training or broadcasting it."""

    image: ImageTower
    text: TextTower
    tokenizer: Tokenizer
    logit_scale: float
    aligned: bool  # whether the towers were trained to share a space
    info: BackboneInfo
    image_adapter_scale: float = 1.0  # on what adapters add to the image tower

    @property
    def extractor(self) -> Extractor:
        """The image tower with no adapters."""
        return Extractor(self._image_features, self.image.width, self.info, self.image.mean.device)

    def _image_features(self, pictures: Tensor) -> Tensor:
        return self.image.project(self.image(pictures).output[:, 0])


def run_blocks(
    transformer: Transformer,
    x: Tensor,
    adapters: Adapters,
    read: Tensor,
    mask: Tensor | None = None,
    recompute: bool = False,
) -> LastBlock:
    """open_clip's blocks on x [rows, tokens, width], each with its adapter.

    `mask` [rows, tokens, tokens] is true where a token may attend to another. The last block computes only the
    tokens at `read` [rows, reads], since nothing looks at the others. With `recompute`, the earlier blocks keep only
    their inputs for the backward pass.
    """
    *earlier, (last, last_adapter) = zip_longest(transformer.resblocks, adapters)
    for block, adapter in earlier:
        whole = partial(_whole_block, block, adapter, mask)
        x = checkpoint(whole, x, use_reentrant=False) if recompute else whole(x)
    context, read_mask = last.ln_1(x), None if mask is None else _take(mask, read)
    attended = last.attn(_take(context, read), k_x=context, v_x=context, attn_mask=_for_all_heads(read_mask))
    return _after_attention(last, last_adapter, _take(x, read), attended)


def _whole_block(block: ResidualAttentionBlock, adapter: Adapter | None, mask: Tensor | None, x: Tensor) -> Tensor:
    return _after_attention(block, adapter, x, block.attn(block.ln_1(x), attn_mask=_for_all_heads(mask))).output


def _after_attention(block: ResidualAttentionBlock, adapter: Adapter | None, x: Tensor, attended: Tensor) -> LastBlock:
    x = x + block.ls_1(attended)
    normed = block.ln_2(x)
    unadapted = x + block.ls_2(block.mlp(normed))
    return LastBlock(unadapted + adapter(normed) if adapter else unadapted, unadapted, normed)


def fingerprint(*weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for tensors in weights:
        for name in sorted(tensors):
            digest.update(tensors[name].contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _take(x: Tensor, read: Tensor) -> Tensor:
    return x.take_along_dim(read[..., None], dim=1)


def _for_all_heads(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask[:, None]
