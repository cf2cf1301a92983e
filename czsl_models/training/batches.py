"""Batches, and the random views of their pictures.

All randomness is keyed by seed, epoch and sample, so it does not matter which worker draws a batch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core import distributed
from czsl_models.core.devices import send
from czsl_models.core.encoding import PICTURES
from czsl_models.core.inputs import Inputs, as_tensor, positions_among
from czsl_models.core.model import Batch, Model
from czsl_models.core.settings import PictureConfig, Settings
from czsl_models.data.dataset import Split
from czsl_models.io.parallel import prefetch

ORDER_STREAM, AUGMENTATION_STREAM, MODEL_STREAM = range(3)  # these give each use of a seed its own random stream


class Pass(NamedTuple):
    """What one forward and backward pass reads."""

    batch: Batch
    weight: float  # its share of the update's pictures

    def divided(self, count: int) -> "list[Pass]":
        """Split this pass into `count` passes, or into one for each picture if there are fewer pictures."""
        batch = self.batch
        count = min(count, len(batch.samples))
        inputs, states, objects, pairs = (
            tensor.tensor_split(count) for tensor in (batch.inputs, batch.states, batch.objects, batch.pairs)
        )
        batches = [
            Batch(inputs[part], states[part], objects[part], pairs[part], samples, batch.epoch)
            for part, samples in enumerate(np.array_split(batch.samples, count))
        ]
        return [Pass(part, self.weight * len(part.samples) / len(batch.samples)) for part in batches]


class Batches:
    """Orders the train pictures for each epoch, and loads this worker's part of each update."""

    def __init__(self, model: Model[Any], train: Split) -> None:
        self.pictures = len(train)
        self._settings = model.settings
        self._device = model.device
        self._inputs, self._mirrors, self._are_pictures = _training_inputs(model, train)
        self._labels = torch.tensor(train.labels)
        self._pairs = positions_among(model.vocabulary.seen, train.labels)

    def plan(self, epoch: int) -> list[np.ndarray]:
        """The samples of each update. Batches differ in size by one at most, so none is a noisy remainder."""
        random = np.random.default_rng([self._settings.seed, ORDER_STREAM, epoch])
        rounds, steps = _rounds_and_steps(self.pictures, self._settings)
        return [batch for _ in range(rounds) for batch in np.array_split(random.permutation(self.pictures), steps)]

    def updates(self, epoch: int) -> Iterator[tuple[int, list[Pass]]]:
        """Yield each update's size and this worker's passes. They are prefetched only for a GPU."""
        _, steps = _rounds_and_steps(self.pictures, self._settings)
        loaded = (
            (len(samples), self.passes(samples, epoch, repeat=step // steps))
            for step, samples in enumerate(self.plan(epoch))
        )
        return loaded if self._device.type == "cpu" else prefetch(loaded)

    def passes(self, samples: np.ndarray, epoch: int, repeat: int = 0) -> list[Pass]:
        """Load this worker's passes. All workers make equally many, so an empty one gets a picture of weight 0."""
        largest_share = math.ceil(len(samples) / distributed.size())
        count = min(self._settings.train.accumulation, largest_share)
        parts = np.array_split(distributed.share(samples), count)
        return [
            Pass(self.load(part if len(part) else samples[:1], epoch, repeat), len(part) / len(samples))
            for part in parts
        ]

    def load(self, samples: np.ndarray, epoch: int, repeat: int = 0) -> Batch:
        """Read and augment some train pictures.

        Args:
            samples: Their positions in the train split.
            epoch: Counted from 1.
            repeat: How often this epoch has been through the pictures before. Each time they get new views.
        """
        views = samples + repeat * self.pictures
        keys = [[self._settings.seed, AUGMENTATION_STREAM, epoch, view] for view in views]
        inputs = self._send(self._read(samples, keys))
        if self._are_pictures:
            inputs = augment(inputs, self._settings.pictures, keys)
        states, objects = self._send(self._labels[samples]).T
        return Batch(inputs, states, objects, self._send(self._pairs[samples]), samples, epoch)

    def _read(self, samples: np.ndarray, keys: Sequence[Sequence[int]]) -> Tensor:
        """The stored inputs. Tokens cannot be flipped, so a mirrored view reads those of the mirrored picture."""
        if self._mirrors is None:
            return as_tensor(self._inputs[samples])
        rows = []
        for sample, key in zip(samples, keys, strict=True):
            source = self._mirrors if is_mirrored(np.random.default_rng(key)) else self._inputs
            rows.append(source[sample])
        return as_tensor(np.stack(rows))

    def _send(self, tensor: Tensor) -> Tensor:
        if self._device.type != "cuda":
            return tensor.to(self._device)
        with torch.cuda.device(self._device):  # a new thread would otherwise pin through the first GPU
            return send(tensor.pin_memory(), self._device)


def _training_inputs(model: Model[Any], train: Split) -> tuple[Inputs, Inputs | None, bool]:
    """The training inputs, any cached inputs of the mirrored pictures, and whether the inputs need augmenting."""
    if not model.lower_blocks:
        return model.inputs(train), None, not model.extractor
    outputs = model.stored_outputs(train, training=True)
    inputs = model.read(train, outputs[0])
    mirrors = next((model.read(train, output) for output in outputs if output.mirrored), None)
    return inputs, mirrors, outputs[0] == PICTURES


def steps_per_epoch(pictures: int, settings: Settings) -> int:
    return math.prod(_rounds_and_steps(pictures, settings))


def _rounds_and_steps(pictures: int, settings: Settings) -> tuple[int, int]:
    """How often an epoch goes through the pictures, and in how many steps each time."""
    steps = math.ceil(pictures / settings.train.batch_size)
    rounds = math.ceil(settings.train.least_steps / steps)
    return rounds, steps


def augment(pictures: Tensor, config: PictureConfig, keys: Sequence[Sequence[int]]) -> Tensor:
    """Augment uint8 pictures [batch, 3, size, size]. Each picture's key is the seed of its own view.

    The host draws a few numbers for each picture, and the device does the rest.
    """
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
    equations = []  # two for each corner, in the first eight entries of the matrix
    for (x, y), (u, v) in zip(targets, sources, strict=True):
        equations.append([x, y, 1, 0, 0, 0, -u * x, -u * y])
        equations.append([0, 0, 0, x, y, 1, -v * x, -v * y])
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
