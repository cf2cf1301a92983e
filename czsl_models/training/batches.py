"""Batches. All chance is keyed by seed, epoch and sample, so it does not matter which worker draws one."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from czsl_models.data.cache import decoded_pictures
from czsl_models.data.dataset import Pair, Split
from czsl_models.model import Batch, Model
from czsl_models.settings import PictureConfig

PICTURES_AT_ONCE = 64
_ORDER, _AUGMENTATION = range(2)  # keep the random streams apart


class Batches:
    def __init__(self, model: Model[object], train: Split) -> None:
        self._settings = model.settings
        self._device = model.device
        self._pictures = decoded_pictures(train, model.resize)
        self._labels = torch.tensor(train.labels)
        self._pairs = positions_among(model.vocabulary.seen, train.labels)

    def plan(self, epoch: int) -> list[np.ndarray]:
        """The samples of each update. Batches differ in size by one at most, so none is a noisy remainder."""
        order = np.random.default_rng([self._settings.seed, _ORDER, epoch]).permutation(len(self._pairs))
        return np.array_split(order, -(-len(order) // self._settings.train.batch_size))

    def load(self, samples: np.ndarray, epoch: int) -> Batch:
        pictures = [
            augment(picture, self._settings.pictures, [self._settings.seed, _AUGMENTATION, epoch, sample])
            for picture, sample in zip(_channels_first(self._pictures[samples]), samples, strict=True)
        ]
        states, objects = self._labels[samples].to(self._device).T
        return Batch(torch.stack(pictures).to(self._device), states, objects, self._pairs[samples].to(self._device))


def augment(picture: Tensor, config: PictureConfig, key: Sequence[int]) -> Tensor:
    """A random view of one uint8 picture [3, size, size]."""
    random = np.random.default_rng(key)
    if config.flip and random.random() < 0.5:
        picture = picture.flip(-1)
    if config.perspective and random.random() < 0.5:
        side = picture.shape[-1] - 1
        corners = np.array([[0, 0], [side, 0], [side, side], [0, side]])
        moved = corners + (side / 2 - corners) * random.uniform(0, config.perspective, (4, 2))
        picture = transforms.perspective(picture, corners.tolist(), moved.tolist())
    if config.rotation:
        angle = random.uniform(-config.rotation, config.rotation)
        picture = transforms.rotate(picture, angle, InterpolationMode.BILINEAR)
    return picture


def picture_chunks(pictures: np.ndarray, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Decoded pictures in order and unchanged, a few at a time."""
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        rows = slice(start, start + PICTURES_AT_ONCE)
        yield rows, _channels_first(pictures[rows]).to(device)


def positions_among(pairs: Sequence[Pair], labels: Sequence[Pair]) -> Tensor:
    position = {pair: number for number, pair in enumerate(pairs)}
    return torch.tensor([position[label] for label in labels])


def _channels_first(pictures: np.ndarray) -> Tensor:
    return torch.tensor(pictures).permute(0, 3, 1, 2)
