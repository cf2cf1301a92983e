"""All that a model sees of a backbone: an image tower and a text tower, whichever library they came from.

After the towers come the layers before and after their blocks, which the loaders share.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.blocks import (
    Adapters,
    FrozenBlock,
    LastBlock,
    first_adapted,
    run_blocks,
    run_frozen,
    whole_block,
)
from czsl_models.core.inputs import BackboneInfo, Extractor, LowerBlocks
from czsl_models.core.precision import autocast, frozen_dtype
from czsl_models.errors import InputError

WIDE = 512  # a narrower tower spends too little of its time in matrix products to gain from half precision on a CPU

LEAST_SIGLIP_SIZE = 144  # at 112 px, zero-shot accuracy on everyday classes falls from 96% to 87%


class ImageTower(nn.Module):
    """A stem, blocks, and a projection head. The head reads the first token, or the output of a pooling block."""

    def __init__(
        self, stem: nn.Module, blocks: Iterable[nn.Module], head: nn.Module, width: int, query: Tensor | None = None
    ) -> None:
        """`stem` gets uint8 pictures. With a `query`, the last of the blocks is the pooling block."""
        super().__init__()
        self.stem = stem
        self.blocks = nn.ModuleList(blocks)
        self.head = head
        self.query = None if query is None else nn.Buffer(query.detach())
        self.width = width  # the length of an output feature

    def forward(self, inputs: Tensor, adapters: Adapters = (), recompute: bool = False) -> LastBlock:
        """Each picture's pooled token, [batch, 1, block width].

        `inputs` are uint8 pictures [batch, 3, size, size], or what `beneath` gave for them with as many adapters.
        """
        if inputs.ndim == 4:
            return self._pool(self.blocks, self._embed(inputs), adapters, recompute)
        depth = first_adapted(self.blocks, adapters)
        return self._pool(self.blocks[depth:], inputs, adapters, recompute)

    def beneath(self, depth: int, pictures: Tensor) -> Tensor:
        """The tokens that enter the block at `depth`: [batch, tokens, block width]."""
        with autocast(pictures.device, frozen_dtype(pictures.device)):
            return run_frozen(self.blocks[:depth], self._embed(pictures))

    def above(self, depth: int, tokens: Tensor) -> Tensor:
        """The features of the tokens that enter the block at `depth`, with no adapters: [batch, width]."""
        return self.project(self._pool(self.blocks[depth:], tokens).output[:, 0])

    def walk(self, pictures: Tensor) -> Iterator[Tensor]:
        """Yield the tokens that leave each block but the last, and then the features. There are no adapters."""
        with autocast(pictures.device, frozen_dtype(pictures.device)):
            tokens = self._embed(pictures)
        for block in list(self.blocks)[:-1]:
            tokens = whole_block(FrozenBlock.of(block), None, None, tokens)
            yield tokens
        yield self.above(len(self.blocks) - 1, tokens)

    @property
    def body(self) -> list[nn.Module]:
        """All blocks except any pooling block."""
        blocks = list(self.blocks)
        return blocks if self.query is None else blocks[:-1]

    def features(self, tokens: Tensor) -> Tensor:
        """The pictures' features, from the output of `body`: [batch, width]."""
        return self.project(tokens[:, 0]) if self.query is None else self.above(len(self.body), tokens)

    def token_features(self, tokens: Tensor) -> Tensor:
        """The picture's feature, followed by each patch's projected token: [batch, 1 + patches, width]."""
        if self.query is None:
            return self.project(tokens)
        patches = self.project(self.blocks[-1].get_submodule("ln_1")(tokens))
        return torch.cat([self.features(tokens)[:, None], patches], dim=1)

    def project(self, tokens: Tensor) -> Tensor:
        features: Tensor = self.head(tokens)
        return features

    def extractor(self, info: BackboneInfo) -> Extractor:
        """The tower with no adapters."""

        def encode(pictures: Tensor) -> Tensor:
            return self.project(self(pictures).output[:, 0])

        def copy_to(device: torch.device) -> Extractor:
            return deepcopy(self).to(device).extractor(info)

        return Extractor(
            encode,
            self.width,
            info,
            self.device,
            walk=self.walk,
            block_widths=(block_width(self),) * (len(self.blocks) - 1),
            gains_from_half_precision=block_width(self) >= WIDE,
            copy_to=copy_to,
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _embed(self, pictures: Tensor) -> Tensor:
        tokens: Tensor = self.stem(pictures).float()  # residuals add up in float32
        return tokens

    def _pool(
        self, blocks: Iterable[Any], tokens: Tensor, adapters: Adapters = (), recompute: bool = False
    ) -> LastBlock:
        first = tokens.new_zeros(tokens.shape[0], 1, dtype=torch.long) if self.query is None else None
        return run_blocks(blocks, tokens, adapters, first, recompute=recompute, query=self.query)


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]  # encodes words inside a sentence, with no start or end token
    start: int | None
    end: int
    opening: Callable[[str], list[int]] | None = None  # encodes a sentence's first words, if that differs

    def encode_opening(self, words: str) -> list[int]:
        return (self.opening or self.encode)(words)


class TextTower(nn.Module):
    """A causal tower outputs a prompt's last token. Other towers pad it to their context and output the last."""

    def __init__(
        self,
        blocks: Iterable[nn.Module],
        words: Tensor,
        positions: Tensor,
        head: nn.Module,
        width: int,
        padding: int | None = None,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.head = head  # the final norm and projection
        self.words = nn.Buffer(words.detach())  # [word pieces, block width]
        self.positions = nn.Buffer(positions.detach())  # [context, block width]
        self.width = width  # the length of an output feature
        self.padding = padding  # the id of the padding token; None if the tower is causal

    def without_head(self) -> "TextTower":
        return TextTower(self.blocks, self.words, self.positions, nn.Identity(), block_width(self), self.padding)


@dataclass(frozen=True)
class Towers:
    """The text tower and its tokenizer are loaded when they are first used, since many predictions need neither."""

    image: ImageTower
    load_text: Callable[[], TextTower]
    load_tokenizer: Callable[[], Tokenizer]

    @cached_property
    def text(self) -> TextTower:
        return self.load_text().requires_grad_(False).eval().to(self.image.device)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.load_tokenizer()


@dataclass(frozen=True)
class WholeModel:
    """A model whose blocks czsl cannot run, so that it gives only frozen features."""

    module: nn.Module
    encode_pictures: Callable[[Tensor], Tensor]  # uint8
    tokenize: Callable[[Sequence[str]], Tensor]
    encode_tokens: Callable[[Tensor], Tensor]
    width: int
    refusal: str  # the error message for a model that needs the towers


@dataclass(frozen=True)
class Backbone:
    """The frozen networks. It is not an `nn.Module`, so a model that holds it does not save or train them."""

    network: Towers | WholeModel
    logit_scale: float  # turns cosines into logits
    aligned: bool  # whether the towers were trained to share a space
    info: BackboneInfo
    image_adapter_scale: float = 1.0  # multiplies the output of the image tower's adapters
    name: str = ""  # by which it was loaded

    @property
    def image(self) -> ImageTower:
        return self._towers.image

    @property
    def text(self) -> TextTower:
        return self._towers.text

    @property
    def tokenizer(self) -> Tokenizer:
        return self._towers.tokenizer

    @property
    def modules(self) -> nn.Module:
        network = self.network
        return network.module if isinstance(network, WholeModel) else nn.ModuleList([network.image, network.text])

    @property
    def extractor(self) -> Extractor:
        """The image tower with no adapters."""
        if isinstance(self.network, WholeModel):
            device = next(self.network.module.parameters()).device
            return Extractor(self.network.encode_pictures, self.network.width, self.info, device)
        return self.image.extractor(self.info)

    def freeze_on(self, device: torch.device) -> None:
        """Freeze the image tower and move it to the device. The text tower follows when it is loaded."""
        network = self.network.module if isinstance(self.network, WholeModel) else self.network.image
        network.requires_grad_(False).eval().to(device)

    def lower_blocks(self, depth: int) -> LowerBlocks:
        return LowerBlocks(partial(self.image.beneath, depth), depth, self.info.size, self.extractor.device)

    @property
    def _towers(self) -> Towers:
        if isinstance(self.network, WholeModel):
            raise InputError(self.network.refusal)
        return self.network


def block_width(tower: ImageTower | TextTower) -> int:
    return int(tower.blocks[0].get_submodule("attn.out_proj").out_features)  # type: ignore[arg-type]


class Stem(nn.Module):
    """Normalises uint8 pictures and passes them to `embed`."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], embed: Callable[[Tensor], Tensor], *parts: nn.Module
    ) -> None:
        """`parts` are the modules that `embed` uses, so that they move with the tower."""
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(3, 1, 1))
        self.parts = nn.ModuleList(parts)
        self.embed = embed

    def forward(self, pictures: Tensor) -> Tensor:
        return self.embed((pictures / 255 - self.mean) / self.std)


class SiglipPatches(nn.Module):
    """SigLIP's patch embedding. At another size it takes the nearest position, as interpolation loses accuracy."""

    def __init__(self, name: str, patches: nn.Conv2d, positions: Tensor, own_size: int, size: int | None) -> None:
        super().__init__()
        patch = patches.stride[0]
        side = math.isqrt(len(positions))
        self.size = size or own_size
        if self.size != own_size:  # its own size need not be a multiple: 384 px has patches of 14
            check_size(name, self.size, patch)
        if self.size < LEAST_SIGLIP_SIZE <= own_size:
            logging.getLogger(__name__).warning(f"{name} loses accuracy below a --pictures.size of {LEAST_SIGLIP_SIZE}")
        grid = positions.detach().T.unflatten(1, (side, side))[None]  # [1, width, rows, columns]
        self.positions = nn.Buffer(F.interpolate(grid, self.size // patch, mode="nearest-exact")[0].flatten(1).T)
        self.patches = patches

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.patches(pixels).flatten(2).transpose(1, 2) + self.positions
        return tokens


class ClipPatches(nn.Module):
    """CLIP's class token and patches, with their positions. At another size, the positions are interpolated."""

    def __init__(self, name: str, patches: nn.Conv2d, first: Tensor, positions: Tensor, size: int) -> None:
        super().__init__()
        check_size(name, size, patches.stride[0])
        of_first, of_patches = positions.detach().tensor_split([1])
        side = math.isqrt(len(of_patches))
        grid = of_patches.T.unflatten(1, (side, side))[None]  # [1, width, rows, columns]
        self.positions = nn.Buffer(F.interpolate(grid, size // patches.stride[0], mode="bicubic")[0].flatten(1).T)
        self.first = nn.Buffer(first.detach() + of_first)
        self.patches = patches

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.patches(pixels).flatten(2).transpose(1, 2) + self.positions
        return torch.cat([self.first.expand(tokens.shape[0], 1, -1), tokens], dim=1)


class Projection(nn.Module):
    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.matrix = nn.Buffer(matrix.detach())

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix


def as_module(projection: nn.Module | Tensor | None) -> nn.Module:
    return Projection(projection) if isinstance(projection, Tensor) else projection or nn.Identity()


def check_size(name: str, size: int, patch: int) -> None:
    if size % patch:
        raise InputError(f"{name} needs a --pictures.size that is a multiple of {patch}, not {size}")
