"""Finding pictures that are one photograph, saved again at another size, quality or brightness.

A backbone's features cannot tell these from two photographs of the same kind of thing, so the pixels are compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.inputs import Inputs, as_tensor, chunks

COARSE, FINE = 8, 48  # sides, in pixels
SIMILARITIES_AT_ONCE = 1 << 24
MATCHES_AT_ONCE = 256
LEAST_COARSE_SIMILARITY, LEAST_SIMILARITY = 0.9, 0.95


@dataclass(frozen=True)
class NearCopy:
    first: int  # positions of the pictures
    second: int
    similarity: float  # the correlation of their fine detail


def near_copies(pictures: Inputs, sets: Sequence[int]) -> list[NearCopy]:
    """Find each picture's closest thumbnail in another of the `sets`, and keep it if their fine detail matches."""
    thumbnails = torch.cat([_unit(F.adaptive_avg_pool2d(chunk.float(), COARSE)) for _, chunk in chunks(pictures)])
    set_of, matches = torch.tensor(sets), set()
    for rows in torch.arange(len(thumbnails)).split(max(SIMILARITIES_AT_ONCE // len(thumbnails), 1)):
        best, nearest = (thumbnails[rows] @ thumbnails.T).masked_fill_(set_of[rows, None] == set_of, -1).max(1)
        alike = best >= LEAST_COARSE_SIMILARITY
        matches |= {(min(two), max(two)) for two in zip(rows[alike].tolist(), nearest[alike].tolist(), strict=True)}
    found: list[NearCopy] = []
    listed = sorted(matches)
    for start in range(0, len(listed), MATCHES_AT_ONCE):
        firsts, seconds = np.array(listed[start : start + MATCHES_AT_ONCE]).T
        similarities = (_detail(as_tensor(pictures[firsts])) * _detail(as_tensor(pictures[seconds]))).sum(1)
        found += map(NearCopy, firsts.tolist(), seconds.tolist(), similarities.tolist())
    return sorted((each for each in found if each.similarity >= LEAST_SIMILARITY), key=lambda each: -each.similarity)


def _detail(pictures: Tensor) -> Tensor:
    """The high-frequency detail, which differs even between two shots of the same scene."""
    small = F.adaptive_avg_pool2d(pictures.float().mean(1, keepdim=True), min(FINE, pictures.shape[-1]))
    return _unit(small - F.avg_pool2d(small, 3, stride=1, padding=1, count_include_pad=False))


def _unit(pictures: Tensor) -> Tensor:
    flat = pictures.flatten(1)
    return F.normalize(flat - flat.mean(1, keepdim=True))
