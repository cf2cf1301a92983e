"""A frozen pair of open_clip transformers, run so that adapters can sit beside each feed-forward network."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from open_clip.transformer import Transformer, VisionTransformer
from torch import Tensor, nn

from czsl_models.inputs import BackboneInfo, Extractor

Adapters = Iterable[Callable[[Tensor], Tensor]]  # one for each block, or none at all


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

    def forward(self, pictures: Tensor, adapters: Adapters = ()) -> LastBlock:
        """uint8 [batch, 3, size, size] to each picture's CLS token, [batch, 1, width]."""
        tokens = self.vit._embeds((pictures / 255 - self.mean) / self.std).float()  # residuals add up in float32
        cls = torch.zeros(len(pictures), 1, dtype=torch.long, device=pictures.device)
        return run_blocks(self.transformer, tokens, adapters, read=cls)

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
    transformer: Transformer, x: Tensor, adapters: Adapters, read: Tensor, mask: Tensor | None = None
) -> LastBlock:
    """open_clip's blocks on x [rows, tokens, width], each with its adapter.

    `mask` [rows, tokens, tokens] is true where a token may attend to another. The last block computes only the
    tokens at `read` [rows, reads], since nothing looks at the others.
    """
    beside = list(adapters)
    for depth, block in enumerate(transformer.resblocks):
        context = block.ln_1(x)
        if depth < transformer.layers - 1:
            attended = block.attn(context, attn_mask=_for_all_heads(mask))
        else:
            x = _take(x, read)
            mask = None if mask is None else _take(mask, read)
            attended = block.attn(_take(context, read), k_x=context, v_x=context, attn_mask=_for_all_heads(mask))
        x = x + block.ls_1(attended)
        normed = block.ln_2(x)
        unadapted = x + block.ls_2(block.mlp(normed))
        x = unadapted + beside[depth](normed) if beside else unadapted
    return LastBlock(x, unadapted, normed)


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
