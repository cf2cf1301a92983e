"""What a model reads of a split: its decoded pictures, or the features that a frozen network gives for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_models.data.cache import cached_array, decoded_pictures, pictures_key
from czsl_models.data.dataset import Pair, Split
from czsl_models.data.images import Resize

ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class BackboneInfo:
    """What a saved model must remember of the frozen network that it leaves out."""

    fingerprint: str  # of the pretrained weights
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    note: str = ""  # a caution that goes wherever results are shown
    architecture: str = ""  # a digest of what the fingerprint misses; models saved without one are not checked for it


@dataclass(frozen=True)
class Extractor:
    """A frozen network from uint8 pictures [batch, 3, size, size] to features [batch, width]."""

    encode: Callable[[Tensor], Tensor]
    width: int
    info: BackboneInfo
    device: torch.device

    def features(self, split: Split, resize: Resize) -> np.ndarray:
        """Float32 [pictures, width], computed once for all trials."""

        @torch.no_grad()
        def fill(features: np.ndarray) -> None:
            for rows, pictures in chunks(decoded_pictures(split, resize)):
                features[rows] = self.encode(pictures.to(self.device)).cpu().numpy()

        key = [
            "features",
            self.info.fingerprint,
            self.info.architecture,
            self.info.mean,
            self.info.std,
            self.device.type,
        ]
        return cached_array([*key, pictures_key(split, resize)], (len(split), self.width), np.float32, fill)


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
