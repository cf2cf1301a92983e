"""The best few scores in each of some groups of columns, from one pass over the matrix."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.errors import InputError

BLOCK = 64
CACHED_SCORES = 1 << 20  # as many as stay in a CPU's cache from one operation to the next


class Top(NamedTuple):
    scores: Tensor  # float64 [pictures, places], falling; minus infinity where the candidates run out
    columns: Tensor

    def merge(self, other: "Top", count: int) -> "Top":
        best, picks = torch.cat([self.scores, other.scores], dim=1).topk(count)
        return Top(best, torch.cat([self.columns, other.columns], dim=1).gather(1, picks))


class Tiers:
    """Tier 0 holds the seen pairs, and the next ones the unseen, in the order in which a filter admits them.

    A maximum is far cheaper than a top-k. So each tier is cut into blocks, and only the blocks with the k highest
    maxima, which must hold the k best scores, are searched.
    """

    def __init__(self, of_column: Tensor, count: int) -> None:
        self.of_column = of_column
        members = of_column.argsort(stable=True).split(of_column.bincount(minlength=count).tolist())
        blocks = [F.pad(each, (0, -len(each) % BLOCK), value=-1).view(-1, BLOCK) for each in members]
        self._spans = list(pairwise(accumulate(map(len, blocks), initial=0)))
        padded = torch.cat(blocks)
        self._is_padding = padded < 0
        self._columns = torch.where(self._is_padding, padded[:, :1], padded)  # a repeat changes no maximum

    def best(self, scores: Tensor, count: int) -> list[Top]:
        """For each tier, the best of `scores` [pictures, pairs]."""
        peaks = torch.cat([self._peaks(part) for part in scores.split(rows_in_cache(scores))])
        if not peaks.max() < math.inf:  # also true of NaN
            raise InputError("some scores are NaN or infinite, so they cannot be ranked")
        return [self._search(scores, peaks[:, start:end], start, count) for start, end in self._spans]

    def _peaks(self, scores: Tensor) -> Tensor:
        in_blocks = scores.gather(1, self._columns.view(1, -1).expand(len(scores), -1))
        return in_blocks.view(len(scores), -1, BLOCK).amax(2)

    def _search(self, scores: Tensor, peaks: Tensor, first_block: int, count: int) -> Top:
        blocks = first_block + peaks.topk(min(count, peaks.shape[1])).indices
        columns = self._columns[blocks].flatten(1)
        values = scores.gather(1, columns).masked_fill(self._is_padding[blocks].flatten(1), -math.inf)
        best, places = values.topk(min(count, values.shape[1]))
        padding = (0, count - best.shape[1])
        return Top(F.pad(best.double(), padding, value=-math.inf), F.pad(columns.gather(1, places), padding))


def rows_in_cache(scores: Tensor) -> int:
    """How many rows to take through several operations at a time. A GPU is best given all."""
    return max(CACHED_SCORES // scores[0].numel(), 2) if scores.is_cpu else len(scores)
