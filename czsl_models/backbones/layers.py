"""The layers before and after a tower's blocks, which the loaders share."""

import logging
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.errors import InputError

LEAST_SIGLIP_SIZE = 144  # at 112 px, zero-shot accuracy on everyday classes falls from 96% to 87%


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
