"""What a model reads of a split: its decoded pictures, or what a frozen network makes of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from czsl_models.data.cache import cached_array, cached_array_within, decoded_pictures, pictures_key
from czsl_models.data.dataset import Pair, Split
from czsl_models.data.images import Resize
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
    architecture: str = ""  # identifies what the fingerprint misses; models saved without one are not checked for it

    @property
    def is_loaded_by_czsl(self) -> bool:
        """False for the network that a user's model loads by itself."""
        return bool(self.architecture)


@dataclass(frozen=True)
class Extractor:
    """A frozen network from uint8 pictures [batch, 3, size, size] to features [batch, width]."""

    encode: Callable[[Tensor], Tensor]
    width: int
    info: BackboneInfo
    device: torch.device

    def features(self, split: Split, resize: Resize) -> np.ndarray:
        """Float32 [pictures, width], computed once for all trials."""

        def fill(features: np.ndarray) -> None:
            _encode_pictures(self.encode, decoded_pictures(split, resize), self.device, features)

        key = ["features", *_network_key(self.info, self.device), pictures_key(split, resize)]
        return cached_array(key, (len(split), self.width), np.float32, fill)


@dataclass(frozen=True)
class LowerBlocks:
    """The frozen part of an image tower beneath its first adapter, from uint8 pictures to [batch, tokens, width]."""

    encode: Callable[[Tensor], Tensor]
    depth: int
    info: BackboneInfo
    device: torch.device
    gigabytes: float

    def outputs(self, split: Split, resize: Resize, with_mirrors: bool = False) -> np.ndarray | None:
        """Computed once for all trials and epochs; mirror images follow the pictures. None if there is no room."""
        count = len(split)

        def fill(tokens: np.ndarray) -> None:
            pictures = decoded_pictures(split, resize)
            _encode_pictures(self.encode, pictures, self.device, tokens[:count])
            if with_mirrors:
                _encode_pictures(lambda each: self.encode(each.flip(-1)), pictures, self.device, tokens[count:])

        key, rows = ["image", pictures_key(split, resize), self.depth], count * (1 + with_mirrors)
        return cached_tokens(key, self.info, self.device, (rows, *self._shape), fill, self.gigabytes)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        blank = torch.zeros(1, 3, self.info.size, self.info.size, dtype=torch.uint8, device=self.device)
        return tuple(self.encode(blank).shape[1:])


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
def _encode_pictures(
    encode: Callable[[Tensor], Tensor], pictures: np.ndarray, device: torch.device, out: np.ndarray
) -> None:
    with progress("Encoding pictures", len(pictures)) as advance:
        for rows, chunk in chunks(pictures):
            out[rows] = encode(chunk.to(device)).cpu().numpy()
            advance(len(chunk))


def as_tensor(inputs: np.ndarray) -> Tensor:
    """A copy of some cached rows. Pictures get their channels first."""
    tensor = torch.tensor(inputs)
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def positions_among(pairs: Sequence[Pair], labels: Sequence[Pair]) -> Tensor:
    """Each label's index in `pairs`."""
    position = {pair: number for number, pair in enumerate(pairs)}
    return torch.tensor([position[label] for label in labels])


def chunks(inputs: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        yield rows, as_tensor(inputs[rows])
