"""Drawing each anchor's companions: its positives, its negatives and a picture of another state (SCEN eq. 1-3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from czsl_models.data.dataset import Pair

NONE = -1  # where no picture is eligible


@dataclass(frozen=True)
class Companions:
    """Positions in the train split, with a row for each anchor."""

    same_state: np.ndarray  # the anchor itself only if it is alone with its state
    same_object: np.ndarray
    irrelevant: np.ndarray  # [anchors, negatives], differing in both state and object
    other_state: np.ndarray  # its state is the generator's input


def draw_companions(labels: Sequence[Pair], negatives: int, random: np.random.Generator) -> Companions:
    """Draw each anchor's companions, uniformly among the eligible pictures."""
    pairs = np.array(labels)
    return Companions(
        same_state=_draw_same(pairs[:, 0], random),
        same_object=_draw_same(pairs[:, 1], random),
        irrelevant=_draw_different(pairs, negatives, lambda differs: differs[:, 0] & differs[:, 1], random),
        other_state=_draw_different(pairs, 1, lambda differs: differs[:, 0], random)[:, 0],
    )


def _draw_same(names: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another picture with the same name: a random cyclic offset among those that have it."""
    order = np.argsort(names, kind="stable")
    counts = np.bincount(names)
    size = counts[names]  # how many pictures have each picture's name
    start = (counts.cumsum() - counts)[names]  # where those begin in `order`
    steps = 1 + random.integers(np.maximum(size - 1, 1))
    drawn: np.ndarray = order[start + (order.argsort() - start + steps) % size]
    return drawn


def _draw_different(
    labels: np.ndarray, count: int, eligible: Callable[[np.ndarray], np.ndarray], random: np.random.Generator
) -> np.ndarray:
    """Draw `count` pictures for each anchor. `eligible` selects pairs from a mask [pairs, 2] of what differs."""
    pairs, pair_of, sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(pair_of, kind="stable")
    ends = sizes.cumsum()  # where each pair's pictures end in `order`
    drawn = np.full((len(labels), count), NONE)
    for pair, size, end in zip(pairs, sizes, ends, strict=True):
        eligible_ends = (sizes * eligible(pairs != pair)).cumsum()
        if eligible_ends[-1]:
            ranks = random.integers(eligible_ends[-1], size=(size, count))  # among the eligible pictures
            drawn_pairs = np.searchsorted(eligible_ends, ranks, side="right")
            drawn[order[end - size : end]] = order[ends[drawn_pairs] - eligible_ends[drawn_pairs] + ranks]
    return drawn
