"""The frozen networks that make a model's inputs, telling one from another, and reading those inputs in chunks."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from czsl_models.config import Resample
from czsl_models.data.dataset import Pair
from czsl_models.data.store import Rows

ROWS_AT_ONCE = 64
PIXELS_FOR_A_THREAD = 100_000


@dataclass(frozen=True)
class BackboneInfo:
    """What a saved model must remember of the frozen network that it leaves out.

    Args:
        fingerprint: Identifies the pretrained weights. A saved model refuses a backbone with another.
        size: The side in pixels to which pictures are resized.
        mean: Of the red, green and blue channels, by which the network normalises values from 0 to 1.
        std: The standard deviations that go with that mean.
        note: A caution that goes wherever results are shown.
        architecture: A digest of the network's options. Leave it empty for a network that a model loads itself.
        resample: Pillow's filter with which pictures are resized.
    """

    fingerprint: str
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    note: str = ""
    architecture: str = ""
    resample: Resample = "bicubic"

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
        """The number of a picture's tokens, and their width."""
        blank = torch.zeros(1, 3, self.size, self.size, dtype=torch.uint8, device=self.device)
        _, tokens, width = self.encode(blank).shape
        return tokens, width


def pictures_in_a_pass(pictures: Tensor, device: torch.device) -> int:
    """How many pictures to encode at once. A CPU is fastest while the activations stay within its caches."""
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
    """Yield consecutive rows of the inputs as tensors, each with its slice."""
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        yield rows, as_tensor(inputs[rows])


def fingerprint(*weights: Mapping[str, Tensor]) -> str:
    return digest_of_tensors(tensors[name] for tensors in weights for name in sorted(tensors))


def digest_of_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def architecture(*networks: nn.Module) -> str:
    """A digest of the options that affect the networks' outputs but are not in their weights."""
    facts = [sorted({fact for module in network.modules() for fact in _facts(module)}) for network in networks]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _facts(module: nn.Module) -> Iterator[str]:
    """Describe a module's options. An activation is identified by its output, since libraries rename classes."""
    if re.search("elu|silu|swish", type(module).__name__, re.IGNORECASE) and not list(module.parameters()):
        yield f"{module(torch.ones(1)).item():.4f}"
    for name in ("num_heads", "eps", "pool_type", "text_pool_type"):
        if hasattr(module, name):
            yield f"{name} {getattr(module, name)}"
    if getattr(module, "attn_mask", None) is not None:
        yield "causal"
