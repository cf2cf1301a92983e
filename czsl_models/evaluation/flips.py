"""Reducing a picture's scores to the few numbers that every metric needs.

A bias is added to the unseen candidates. As it grows, a seen picture stops being a hit and an unseen one starts to be,
each at one bias: its flip point.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.errors import InputError

LARGE_BIAS = 1000.0  # the field's stand-in for an endless one


@dataclass(frozen=True)
class Flips:
    """One entry for each picture."""

    seen: np.ndarray  # whether its label is a train pair
    point: np.ndarray  # a seen picture is a hit below this bias, an unseen one above it
    gap: np.ndarray  # the k-th best seen score less the label's, from which the field picks its biases
    right: np.ndarray  # [pictures, 2], whether its state and its object are among the k best pairs at bias 0
    right_unseen: np.ndarray  # the same at the large bias

    @classmethod
    def join(cls, chunks: Iterable[Self]) -> Self:
        parts = list(chunks)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def hits(self, bias: float) -> np.ndarray:
        return np.where(self.seen, bias < self.point, bias > self.point)


class _Top(NamedTuple):
    scores: Tensor  # [pictures, places], falling
    columns: Tensor


def find_flips(scores: Tensor, labels: Tensor, pairs: Tensor, seen: Tensor, topk: int) -> Flips:
    """`scores` is [pictures, pairs] and `labels` its right columns; `pairs` [pairs, 2] and `seen` describe the columns.

    A score of minus infinity rules a pair out.
    """
    if not scores.max() < math.inf:  # also true of NaN
        raise InputError("some scores are NaN or infinite, so they cannot be ranked")
    own = scores.gather(1, labels[:, None]).double()
    return _flips(own, _best(scores, seen, topk + 1), _best(scores, ~seen, topk + 1), labels, pairs, seen)


def find_filtered_flips(
    scores: Tensor, labels: Tensor, pairs: Tensor, feasibility: Tensor, levels: Tensor
) -> list[Flips]:
    """The top-1 flips under each of some rising thresholds, from one pass. `feasibility` is infinite where seen.

    A lower threshold only adds columns, so the best unseen scores are carried from each threshold to the next.
    """
    seen = feasibility.isinf()
    own = scores.gather(1, labels[:, None]).double()
    last_kept = (torch.bucketize(feasibility, levels, right=True) - 1).masked_fill(seen, -1)
    seen_top, unseen_top = _best(scores, seen, 2), _best(scores, torch.zeros_like(seen), 2)
    results = []
    for level in reversed(range(len(levels))):
        unseen_top = _merge(unseen_top, _best(scores, last_kept == level, 2), 2)
        own_if_kept = own.masked_fill(feasibility[labels][:, None] < levels[level], -math.inf)
        results.append(_flips(own_if_kept, seen_top, unseen_top, labels, pairs, seen))
    return results[::-1]


def _flips(own: Tensor, seen_top: _Top, unseen_top: _Top, labels: Tensor, pairs: Tensor, seen: Tensor) -> Flips:
    """From the label's score [pictures, 1], and the k + 1 best of each group."""
    seen_best, unseen_best = seen_top.scores, unseen_top.scores
    topk = seen_best.shape[1] - 1
    label_seen = seen[labels][:, None]

    # Rivals in the label's own group get the same bias, so they take their places for good. A tie is a rival.
    rivals = (torch.where(label_seen, seen_best, unseen_best) >= own).sum(1, keepdim=True) - 1
    places = topk - rivals
    to_beat = torch.where(label_seen, unseen_best, seen_best).gather(1, (places - 1).clamp(min=0))
    margin = (own - to_beat).masked_fill(places <= 0, -math.inf)

    def right_at(bias: float) -> np.ndarray:
        best, columns = _merge(seen_top, _Top(unseen_best + bias, unseen_top.columns), topk)
        matches = (pairs[columns] == pairs[labels][:, None]) & (best > -math.inf)[..., None]  # [pictures, k, 2]
        return matches.any(1).cpu().numpy()

    return Flips(
        seen=label_seen[:, 0].cpu().numpy(),
        point=torch.where(label_seen, margin, -margin)[:, 0].cpu().numpy(),
        gap=(seen_best[:, topk - 1] - own[:, 0]).cpu().numpy(),
        right=right_at(0),
        right_unseen=right_at(LARGE_BIAS),
    )


def _best(scores: Tensor, group: Tensor, count: int) -> _Top:
    """The best scores among a group of columns, and their columns; padded with minus infinity if the group is small."""
    columns = group.nonzero()[:, 0]
    best, places = scores.index_select(1, columns).topk(min(count, len(columns)))
    padding = (0, count - best.shape[1])
    return _Top(F.pad(best.double(), padding, value=-math.inf), F.pad(columns[places], padding))


def _merge(one: _Top, other: _Top, count: int) -> _Top:
    best, picks = torch.cat([one.scores, other.scores], dim=1).topk(count)
    return _Top(best, torch.cat([one.columns, other.columns], dim=1).gather(1, picks))
