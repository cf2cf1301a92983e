"""What a model reads of a split: its decoded pictures, or what a frozen network makes of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from czsl_models.config import Resample
from czsl_models.core.precision import without_tf32
from czsl_models.data.cache import cached_array, cached_array_within, decoded_pictures, pictures_key
from czsl_models.data.dataset import Pair, Split
from czsl_models.data.images import Resize
from czsl_models.data.splits.folds import Subset
from czsl_models.io.budget import within_budget
from czsl_models.io.progress import progress

ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class BackboneInfo:
    """What a saved model must remember of the frozen network that it leaves out."""

    fingerprint: str  # of the pretrained weights
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    note: str = ""  # a caution that goes wherever results are shown
    architecture: str = ""  # a digest of the network's shape; empty for one that a user's model loads itself
    resample: Resample = "bicubic"  # the filter with which its pictures are to be resized

    @property
    def is_loaded_by_czsl(self) -> bool:
        """False for the network that a user's model loads by itself."""
        return bool(self.architecture)


@dataclass(frozen=True)
class Rows:
    """Some rows of a memory-mapped array, which are read only when NumPy asks for them."""

    array: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        positions = self.positions[index]
        return Rows(self.array, positions) if positions.ndim else self.array[positions]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array[self.positions], dtype)


Inputs = np.ndarray | Rows  # a row for each picture


@dataclass(frozen=True)
class Extractor:
    """A frozen network from uint8 pictures [batch, 3, size, size] to features [batch, width]."""

    encode: Callable[[Tensor], Tensor]
    width: int
    info: BackboneInfo
    device: torch.device

    def features(self, split: Split, resize: Resize, source: Inputs | None = None) -> np.ndarray:
        """Float32 [pictures, width], computed once for all trials. `encode` reads `source`, or else the pictures."""
        if isinstance(split, Subset):
            return self.features(split.whole, resize)[list(split.rows)]

        def fill(features: np.ndarray) -> None:
            rows = decoded_pictures(split, resize) if source is None else source
            _encode_pictures(self.encode, rows, self.device, features)

        key = ["features", *_network_key(self.info, self.device), pictures_key(split, resize)]
        return cached_array(key, (len(split), self.width), np.float32, fill)


@dataclass(frozen=True)
class LowerBlocks:
    """The frozen part of an image tower beneath its first adapter, from uint8 pictures to [batch, tokens, width]."""

    encode: Callable[[Tensor], Tensor]
    depth: int
    rest: Extractor  # the blocks above, with no adapters: from the tokens to the frozen features
    gigabytes: float

    def cache_features(self, split: Split, resize: Resize) -> None:
        """Make the frozen features from the tokens, so that a model that reads those runs these blocks no more."""
        whole = split.whole if isinstance(split, Subset) else split
        if (tokens := self.outputs(whole, resize)) is not None:
            self.rest.features(whole, resize, tokens)

    def outputs(self, split: Split, resize: Resize, mirrored: bool = False) -> Inputs | None:
        """Of the pictures or their mirror images, computed once for all trials and epochs. None if there is no room."""
        if isinstance(split, Subset):
            whole = self.outputs(split.whole, resize, mirrored)
            return None if whole is None else Rows(np.asarray(whole), np.array(split.rows))

        def fill(tokens: np.ndarray) -> None:
            encode = (lambda pictures: self.encode(pictures.flip(-1))) if mirrored else self.encode
            _encode_pictures(encode, decoded_pictures(split, resize), self.rest.device, tokens)

        key = ["mirror image" if mirrored else "image", pictures_key(split, resize), self.depth]
        return cached_tokens(key, self.rest.info, self.rest.device, (len(split), *self.shape), fill, self.gigabytes)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """A picture's tokens, and their width."""
        size = self.rest.info.size
        blank = torch.zeros(1, 3, size, size, dtype=torch.uint8, device=self.rest.device)
        _, tokens, width = self.encode(blank).shape
        return tokens, width


def pictures_of(split: Split, resize: Resize) -> Inputs:
    """Uint8 [pictures, size, size, 3]."""
    if isinstance(split, Subset):
        return Rows(decoded_pictures(split.whole, resize), np.array(split.rows))
    return decoded_pictures(split, resize)


def cached_tokens(
    key: object,
    info: BackboneInfo,
    device: torch.device,
    shape: tuple[int, ...],
    fill: Callable[[np.ndarray], None],
    gigabytes: float,
) -> np.ndarray | None:
    """Float32 activations of a backbone. None if all such entries together would take more than `gigabytes`."""
    return cached_array_within(1e9 * gigabytes, "tokens", [key, *_network_key(info, device)], shape, np.float32, fill)


def _network_key(info: BackboneInfo, device: torch.device) -> list[object]:
    """What decides a frozen network's output, beside its input."""
    return [info.fingerprint, info.architecture, info.mean, info.std, device.type]


@torch.no_grad()
@without_tf32()
def _encode_pictures(
    encode: Callable[[Tensor], Tensor], pictures: Inputs, device: torch.device, out: np.ndarray
) -> None:
    with progress("Encoding pictures", len(pictures)) as advance:
        for rows, chunk in within_budget(chunks(pictures), math.ceil(len(pictures) / ROWS_AT_ONCE)):
            out[rows] = encode(chunk.to(device)).cpu().numpy()
            advance(len(chunk))


def as_tensor(inputs: Inputs) -> Tensor:
    """A copy of some cached rows. Pictures get their channels first."""
    tensor = torch.tensor(np.asarray(inputs))
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def positions_among(pairs: Sequence[Pair], labels: Sequence[Pair]) -> Tensor:
    """Each label's index in `pairs`."""
    position = {pair: number for number, pair in enumerate(pairs)}
    return torch.tensor([position[label] for label in labels])


def chunks(inputs: Inputs) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        yield rows, as_tensor(inputs[rows])
