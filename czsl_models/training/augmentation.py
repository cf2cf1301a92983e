"""Random views of a batch of pictures. The host draws a few numbers for each, and the device does the rest."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.devices import send
from czsl_models.core.settings import PictureConfig


def augment(pictures: Tensor, config: PictureConfig, keys: Sequence[Sequence[int]]) -> Tensor:
    """Augment uint8 pictures [batch, 3, size, size]. Each picture's key is the seed of its own view."""
    randoms = list(map(np.random.default_rng, keys))
    if config.flip:
        mirrored = send(torch.tensor(list(map(is_mirrored, randoms))), pictures.device)
        pictures = pictures.flip(-1).where(mirrored[:, None, None, None], pictures)
    if config.perspective:
        pictures = _warp(pictures, [_perspective(random, config.perspective, pictures.shape[-1]) for random in randoms])
    if config.rotation:
        pictures = _warp(pictures, [_rotation(random, config.rotation) for random in randoms])
    return pictures.contiguous()


def is_mirrored(random: np.random.Generator) -> bool:
    """Whether to flip a picture. This must be its generator's first draw, so that cached tokens agree."""
    return bool(random.random() < 0.5)


def _perspective(random: np.random.Generator, share: float, size: int) -> np.ndarray:
    """A homography that moves the corners inwards, or for half of the pictures the identity."""
    if random.random() >= 0.5 or size == 1:
        return np.eye(3)
    side = size - 1
    corners = np.array([[0, 0], [side, 0], [side, side], [0, side]])
    moved = corners + (side / 2 - corners) * random.uniform(0, share, (4, 2))
    sources, targets = 2 * corners / size - 1, 2 * moved / size - 1
    equations = [
        row
        for (x, y), (u, v) in zip(targets, sources, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    return np.append(np.linalg.solve(equations, sources.flatten()), 1).reshape(3, 3)


def _rotation(random: np.random.Generator, degrees: float) -> np.ndarray:
    angle = math.radians(random.uniform(-degrees, degrees))
    return np.array([[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], [0, 0, 1]])


def _warp(pictures: Tensor, homographies: list[np.ndarray]) -> Tensor:
    """Each [3, 3] matrix takes a point of the view to a point of its picture. Both span -1 to 1; beyond is black."""
    size = pictures.shape[-1]
    device = pictures.device
    centres = (2 * torch.arange(size, device=device) + 1) / size - 1
    matrices = send(torch.from_numpy(np.stack(homographies)).float(), device)
    of_x, of_y, constant = matrices[:, None, None].unbind(4)  # their columns, each [batch, 1, 1, 3]
    points = of_x * centres[:, None] + (of_y * centres[:, None, None] + constant)  # [batch, size, size, 3]
    views = F.grid_sample(pictures.float(), points[..., :2] / points[..., 2:], align_corners=False)
    return views.round().to(torch.uint8)
