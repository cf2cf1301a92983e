"""The frozen networks that make a model's inputs, and reading those inputs in chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from czsl_models.config import Resample
from czsl_models.data.dataset import Pair
from czsl_models.data.store import Rows

ROWS_AT_ONCE = 64
PIXELS_FOR_A_THREAD = 100_000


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


Inputs = np.ndarray | Rows  # a row for each picture


@dataclass(frozen=True)
class Extractor:
    """A frozen network from uint8 pictures [batch, 3, size, size] to features [batch, width]."""

    encode: Callable[[Tensor], Tensor]
    width: int
    info: BackboneInfo
    device: torch.device
    walk: Callable[[Tensor], Iterator[Tensor]] | None = None  # yields each block's tokens, and then the features
    block_widths: tuple[int, ...] = ()  # of the tokens that `walk` yields. A network's stages count as blocks
    gains_from_half_precision: bool = False  # on a CPU. On a GPU, every network does
    copy_to: Callable[[torch.device], "Extractor"] | None = None  # gives the same network on another device

    def through_blocks(self, pictures: Tensor) -> Iterator[tuple[int | None, Tensor]]:
        """Each depth with its tokens [batch, tokens, block width], and last None with the features."""
        values = self.walk(pictures) if self.walk else [self.encode(pictures)]
        return zip([*range(1, len(self.block_widths) + 1), None], values, strict=True)


@dataclass(frozen=True)
class LowerBlocks:
    """The frozen part of an image tower beneath its first adapter, from uint8 pictures to [batch, tokens, width]."""

    encode: Callable[[Tensor], Tensor]
    depth: int
    size: int
    device: torch.device

    @cached_property
    def shape(self) -> tuple[int, int]:
        """A picture's tokens, and their width."""
        _, tokens, width = self.encode(
            torch.zeros(1, 3, self.size, self.size, dtype=torch.uint8, device=self.device)
        ).shape
        return tokens, width


def pictures_in_a_pass(pictures: Tensor, device: torch.device) -> int:
    """A CPU is fastest while the activations stay within its caches."""
    fitting = PIXELS_FOR_A_THREAD * torch.get_num_threads() // pictures.shape[-1] ** 2
    return min(max(fitting, 4), ROWS_AT_ONCE) if device.type == "cpu" else ROWS_AT_ONCE


def as_tensor(inputs: Inputs) -> Tensor:
    """A copy of some cached rows. Pictures get their channels first."""
    tensor = torch.from_numpy(np.array(inputs))
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def positions_among(pairs: Sequence[Pair], labels: Sequence[Pair]) -> Tensor:
    """Each label's index in `pairs`."""
    position = {pair: number for number, pair in enumerate(pairs)}
    return torch.tensor([position[label] for label in labels])


def chunks(inputs: Inputs) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        yield rows, as_tensor(inputs[rows])
