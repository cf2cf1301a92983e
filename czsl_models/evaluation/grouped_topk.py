"""The best few scores in each group of a matrix's columns, from one pass over it."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.errors import InputError

BLOCK = 64
SMALL_K = 12  # summed over all groups
CACHED_SCORES = 1 << 20  # as many as stay in a CPU's cache from one operation to the next


class Top(NamedTuple):
    scores: Tensor  # float64 [pictures, k], falling; minus infinity where the candidates run out
    columns: Tensor

    def merge(self, other: "Top", count: int) -> "Top":
        best, picks = torch.cat([self.scores, other.scores], dim=1).topk(count)
        return Top(best, torch.cat([self.columns, other.columns], dim=1).gather(1, picks))


class GroupedTopK:
    """Group 0 holds the seen pairs, and the next ones the unseen, in the order in which a filter admits them.

    A maximum is far cheaper than a top-k. So for a small k, a CPU takes k maxima. Otherwise each group is cut
    into blocks, and only the blocks with the k highest maxima, which must hold the k best scores, are searched.
    """

    def __init__(self, of_column: Tensor, count: int) -> None:
        self.of_column = of_column
        self._members = of_column.argsort(stable=True).split(of_column.bincount(minlength=count).tolist())
        blocks = [F.pad(members, (0, -len(members) % BLOCK), value=-1).view(-1, BLOCK) for members in self._members]
        self._spans = list(pairwise(accumulate(map(len, blocks), initial=0)))
        padded = torch.cat(blocks)
        self._is_padding = padded < 0
        self._columns = torch.where(self._is_padding, padded[:, :1], padded)  # a repeat changes no maximum

    def best(self, scores: Tensor, count: int) -> list[Top]:
        """For each group, the best of `scores` [pictures, pairs]."""
        if scores.is_cpu and scores.dtype in (torch.float32, torch.float64) and count * len(self._members) <= SMALL_K:
            return [_by_maxima(scores.detach(), members.numpy(), count) for members in self._members]
        maxima = torch.cat([self._block_maxima(part) for part in scores.split(rows_in_cache(scores))])
        _check_numbers(maxima)
        return [self._search(scores, maxima[:, start:end], start, count) for start, end in self._spans]

    def _block_maxima(self, scores: Tensor) -> Tensor:
        in_blocks = scores.gather(1, self._columns.view(1, -1).expand(len(scores), -1))
        return in_blocks.view(len(scores), -1, BLOCK).amax(2)

    def _search(self, scores: Tensor, maxima: Tensor, first_block: int, count: int) -> Top:
        blocks = first_block + maxima.topk(min(count, maxima.shape[1])).indices
        columns = self._columns[blocks].flatten(1)
        values = scores.gather(1, columns).masked_fill(self._is_padding[blocks].flatten(1), -math.inf)
        best, places = values.topk(min(count, values.shape[1]))
        padding = (0, count - best.shape[1])
        return Top(F.pad(best.double(), padding, value=-math.inf), F.pad(columns.gather(1, places), padding))


def _by_maxima(scores: Tensor, members: np.ndarray, count: int) -> Top:
    """Find the top `count` by taking the maximum repeatedly. It uses NumPy, whose argmax is vectorised."""
    best = np.full((len(scores), count), -math.inf)
    columns = np.zeros((len(scores), count), np.int64)
    is_contiguous = len(members) and members[-1] - members[0] + 1 == len(members)
    step = rows_in_cache(scores)
    for start in range(0, len(scores), step):
        rows = slice(start, start + step)
        part = scores[rows].numpy()
        remaining = part[:, members[0] : members[-1] + 1].copy() if is_contiguous else part.take(members, 1)
        for place in range(min(count, len(members))):
            winners = remaining.argmax(1)
            cells = np.arange(len(remaining)), winners
            best[rows, place] = remaining[cells]
            columns[rows, place] = members[winners]
            remaining[cells] = -math.inf
    _check_numbers(best)
    return Top(torch.from_numpy(best), torch.from_numpy(columns))


def _check_numbers(maxima: Tensor | np.ndarray) -> None:
    if not maxima.max() < math.inf:  # also true of NaN
        raise InputError("some scores are NaN or infinite, so they cannot be ranked")


def rows_in_cache(scores: Tensor) -> int:
    """How many rows to take through several operations at a time. A GPU is best given all."""
    return max(CACHED_SCORES // scores[0].numel(), 2) if scores.is_cpu else len(scores)
