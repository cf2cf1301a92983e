"""Reducing a picture's scores to the few numbers that every metric needs, in one pass over them.

A bias is added to the unseen candidates. As it grows, a seen picture stops being a hit and an unseen one starts to be,
each at one bias: its flip point.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.results import Scale
from czsl_models.errors import InputError

BLOCK = 64  # columns that share a maximum; see `GroupedTopK`
SMALL_K = 12  # the most maxima that a CPU takes one by one, summed over all groups
CACHED_SCORES = 1 << 20  # as many as stay in a CPU's cache from one operation to the next

LARGE_BIAS = 1000.0  # what published evaluators use for an infinite bias


class Top(NamedTuple):
    scores: Tensor  # float64 [pictures, k], falling; minus infinity where the candidates run out
    columns: Tensor

    def merge(self, other: "Top", count: int) -> "Top":
        best, picks = torch.cat([self.scores, other.scores], dim=1).topk(count)
        return Top(best, torch.cat([self.columns, other.columns], dim=1).gather(1, picks))


class GroupedTopK:
    """Finds the best few scores in each group of a matrix's columns.

    Group 0 holds the seen pairs, and the next ones the unseen, in the order in which a filter admits them.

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


@dataclass(frozen=True)
class Flips:
    """What the metrics need to know of each picture. Every array has one entry for each picture."""

    label: np.ndarray  # [pictures, 2], its state and object
    seen: np.ndarray  # whether its label is a train pair
    point: np.ndarray  # a seen picture is a hit below this bias, an unseen one above it
    gap: np.ndarray  # the k-th best seen score less the label's, from which the biases are sampled
    right: np.ndarray  # [pictures, 2], whether its state and its object are among the k best pairs at bias 0
    right_unseen: np.ndarray  # the same at the large bias
    best: np.ndarray  # [pictures, 2, 2], its best seen pair and its best unseen one
    lead: np.ndarray  # the score of the first of those, less that of the second

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.seen.any() and not self.seen.all())

    def predicted(self, bias: float) -> np.ndarray:
        """Each picture's best pair at this bias: [pictures, 2]."""
        return np.where((bias > self.lead)[:, None], self.best[:, 1], self.best[:, 0])

    def hits(self, bias: float) -> np.ndarray:
        return np.where(self.seen, bias < self.point, bias > self.point)


class Ranking:
    """A summary of a score matrix: each picture's score for its label, and its best scores in each group."""

    def __init__(self, chunks: Iterable[Tensor], labels: Tensor, pairs: Tensor, groups: GroupedTopK, topk: int) -> None:
        """`chunks` are consecutive rows of [pictures, pairs]; `labels` are the right columns; `pairs` is [pairs, 2].

        A score of minus infinity rules a pair out.
        """
        self.labels = labels
        self.pairs = pairs
        self._group_of = groups.of_column
        label_scores = []
        tops = []  # for each chunk, the best scores of each group
        start = 0
        for scores in chunks:
            label_scores.append(scores.gather(1, labels[start : start + len(scores), None]).double())
            tops.append(groups.best(scores, topk + 1))
            start += len(scores)
            del scores  # before the next chunk is made
        self._label_scores = torch.cat(label_scores)
        self._seen, *unseen = (_concatenated(of_group) for of_group in zip(*tops, strict=True))
        # Entry n holds the best of the first n + 1 unseen groups together.
        self._unseen = list(accumulate(unseen, partial(Top.merge, count=topk + 1)))

    def flips(self, topk: int = 1, scale: Scale = "log", last_group: int | None = None) -> Flips:
        """With `last_group`, the later groups are dropped, and a picture whose label is in one is a miss."""
        last_group = last_group or len(self._unseen)

        def scaled(scores: Tensor) -> Tensor:
            return scores if scale == "log" else torch.where(scores > -math.inf, scores.exp(), scores)

        label_scores = self._label_scores.masked_fill(self._group_of[self.labels, None] > last_group, -math.inf)
        seen, unseen = (
            Top(scaled(top.scores[:, : topk + 1]), top.columns[:, : topk + 1])
            for top in (self._seen, self._unseen[last_group - 1])
        )
        return _flips(scaled(label_scores), seen, unseen, self.labels, self.pairs, self._group_of == 0)

    def best(self, bias: float, count: int) -> Top:
        return _biased(self._seen, self._unseen[-1], bias, count)


def _concatenated(tops: Sequence[Top]) -> Top:
    return Top(torch.cat([top.scores for top in tops]), torch.cat([top.columns for top in tops]))


def _biased(seen: Top, unseen: Top, bias: float, count: int) -> Top:
    return seen.merge(Top(unseen.scores + bias, unseen.columns), count)


def _flips(label_scores: Tensor, seen_top: Top, unseen_top: Top, labels: Tensor, pairs: Tensor, seen: Tensor) -> Flips:
    """Compute the flips from the label's score [pictures, 1], and the k + 1 best seen and unseen scores."""
    seen_best, unseen_best = seen_top.scores, unseen_top.scores
    topk = seen_best.shape[1] - 1
    label_seen = seen[labels][:, None]

    # A label's rank among the pairs of its own kind, seen or unseen, does not depend on the bias. It loses a tie.
    ranked_above = (torch.where(label_seen, seen_best, unseen_best) >= label_scores).sum(1, keepdim=True) - 1
    places = topk - ranked_above  # of the top k, those left to the label and to pairs of the other kind
    to_beat = torch.where(label_seen, unseen_best, seen_best).gather(1, (places - 1).clamp(min=0))
    margin = (label_scores - to_beat).masked_fill(places <= 0, -math.inf)

    def right_at(bias: float) -> np.ndarray:
        best, columns = _biased(seen_top, unseen_top, bias, topk)
        matches = (pairs[columns] == pairs[labels][:, None]) & (best > -math.inf)[..., None]  # [pictures, k, 2]
        return matches.any(1).cpu().numpy()

    return Flips(
        label=pairs[labels].cpu().numpy(),
        seen=label_seen[:, 0].cpu().numpy(),
        point=torch.where(label_seen, margin, -margin)[:, 0].cpu().numpy(),
        gap=(seen_best[:, topk - 1] - label_scores[:, 0]).cpu().numpy(),
        right=right_at(0),
        right_unseen=right_at(LARGE_BIAS),
        best=pairs[torch.stack([seen_top.columns[:, 0], unseen_top.columns[:, 0]], 1)].cpu().numpy(),
        lead=(seen_best[:, 0] - unseen_best[:, 0]).cpu().numpy(),
    )
