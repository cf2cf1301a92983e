"""The search for near copies. Each picture is compared with a few neighbours, so the time grows almost linearly."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from czsl_models.data.listing import Row
from czsl_models.data.splits.thumbnails import are_copies, describe, has_detail, stack
from czsl_models.io.progress import progress

WIDTH = 64  # of the vectors by which neighbours are found
TREES, LEAF = 8, 128  # neighbours are sought among the pictures that share a leaf in any tree
NEIGHBOURS = 4
FARTHEST = 0.25  # the squared distance between vectors past which no two pictures are compared
AT_ONCE = 64  # thumbnails; so few stay in the processor's cache


def mark_near_copies(rows: list[Row]) -> list[Row]:
    """Give each set of near copies one `original`. The outcome does not depend on the rows' order or paths."""
    ordered = sorted(rows, key=lambda row: (row.digest, row.prompt))
    by_digest = {row.digest: row for row in ordered if row.thumbnail.pixels}
    distinct = list(by_digest.values())
    originals = {
        distinct[position].digest: distinct[members[0]].digest for members in _sets(distinct) for position in members
    }
    return [row._replace(original=originals[row.digest]) if row.digest in originals else row for row in rows]


def _sets(rows: list[Row]) -> list[list[int]]:
    """The positions of each set of near copies, with its centre first.

    A picture may have more copies than neighbours, so the centres are searched again until none of them match.
    """
    vectors, active = _vectors(rows)
    members = {position: [position] for position in active.tolist()}
    while len(active) > 1:
        matches = _matches(rows, active[_neighbours(vectors[active])])
        centres = []
        for centre, *others in _around_centres(matches):
            centres.append(centre)
            for other in others:
                members[centre] += members.pop(other)
        active = np.array(sorted(centres), int)
    return [each for each in members.values() if len(each) > 1]


def _vectors(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each picture, and the positions of those that are not blank."""
    vectors, usable, projection = np.zeros((len(rows), WIDTH), np.float32), np.zeros(len(rows), bool), None
    for start in range(0, len(rows), AT_ONCE):
        chunk = slice(start, start + AT_ONCE)
        pictures = stack([row.thumbnail for row in rows[chunk]])
        described = describe(pictures)
        if projection is None:  # a random one keeps distances roughly as they are
            projection = np.random.default_rng(0).standard_normal((described.shape[1], WIDTH), np.float32)
        vectors[chunk], usable[chunk] = described @ projection / math.sqrt(2 * WIDTH), has_detail(pictures)
    return vectors, np.flatnonzero(usable)


def _neighbours(vectors: np.ndarray) -> np.ndarray:
    """Positions [pairs, 2] of each vector and its nearest few, from a forest of random projection trees."""
    count, random = len(vectors), np.random.default_rng(0)
    nearest = np.zeros((count, NEIGHBOURS), int)
    distances = np.full((count, NEIGHBOURS), np.inf, np.float32)
    for _ in range(TREES if count > LEAF else 1):
        for leaf in _leaves(vectors, np.arange(count), random):
            points = vectors[leaf] - vectors[leaf[0]]  # near zero, where rounding errors are small
            squares = (points**2).sum(1)
            within = squares[:, None] + squares - 2 * points @ points.T
            np.fill_diagonal(within, np.inf)
            known = nearest[leaf]
            is_in_leaf = leaf[np.searchsorted(leaf, known).clip(max=len(leaf) - 1)] == known
            options = np.hstack([np.where(is_in_leaf, np.inf, distances[leaf]), within])
            best = np.argpartition(options, NEIGHBOURS)[:, :NEIGHBOURS]
            positions = np.hstack([known, np.broadcast_to(leaf, within.shape)])
            nearest[leaf], distances[leaf] = (np.take_along_axis(each, best, 1) for each in (positions, options))
    first, column = np.nonzero(distances <= FARTHEST)
    return np.unique(np.sort(np.stack([first, nearest[first, column]], axis=1)), axis=0)


def _leaves(vectors: np.ndarray, positions: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the positions along the line between two of their vectors, again and again. Each leaf is sorted."""
    leaves = math.ceil(len(positions) / LEAF)
    if leaves == 1:
        yield np.sort(positions)
        return
    one, other = vectors[random.choice(positions, 2)]
    cut = len(positions) * (leaves // 2) // leaves
    for half in np.split(positions[np.argpartition(vectors[positions] @ (one - other), cut)], [cut]):
        yield from _leaves(vectors, half, random)


def _matches(rows: Sequence[Row], pairs: np.ndarray) -> dict[int, list[int]]:
    """For each picture that has copies among these pairs, their positions."""
    matches = defaultdict(list)
    with progress("Comparing similar pictures", len(pairs)) as advance:
        for start in range(0, len(pairs), AT_ONCE):
            chunk = pairs[start : start + AT_ONCE]
            first, second = ([rows[position].thumbnail for position in side] for side in chunk.T)
            same_label = [rows[one].prompt == rows[other].prompt for one, other in chunk]
            for one, other in chunk[are_copies(first, second, same_label)].tolist():
                matches[one].append(other)
                matches[other].append(one)
            advance(len(chunk))
    return matches


def _around_centres(matches: dict[int, list[int]]) -> Iterator[list[int]]:
    """Yield a centre, its copies and their copies. Going no further keeps a video's frames from forming one set."""
    free = set(matches)
    for centre in sorted(matches, key=lambda position: (-len(matches[position]), position)):
        if centre in free:
            direct = free.intersection(matches[centre])
            others = free & direct.union(*(matches[position] for position in direct)) - {centre}
            free -= {centre, *others}
            yield [centre, *sorted(others)]
