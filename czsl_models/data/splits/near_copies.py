"""The search for near copies. Each picture is compared with a few neighbours, so the time grows almost linearly."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from czsl_models.data.listing import PictureRow
from czsl_models.data.splits.thumbnails import are_copies, are_crops, describe, describe_aligned, has_detail, stack
from czsl_models.data.store import StoreTable
from czsl_models.io.progress import progress
from czsl_models.version import VERSION

REVISION = 1  # raise it when the search or `thumbnails` changes its results between two releases
REMEMBERED_PICTURES = 1_000  # fewer are searched again, which takes about a second
NO_COPY = -1

WIDTH = 64  # of the vectors by which neighbours are found
TREES = 8  # neighbours are sought among the pictures that share a leaf in any tree
LEAF = 128  # the most pictures in a leaf
NEIGHBOURS = 4
FARTHEST = 0.25  # the squared distance between vectors past which no two pictures are compared
FARTHEST_CROP = 0.4  # likewise, in the search for crops
TYPICAL_OF = 256  # the pictures of a label whose mean is its typical one
AT_ONCE = 64  # thumbnails; so few stay in the processor's cache

Sets = dict[int, list[int]]  # the positions of each set's pictures, by that of its centre
Matches = dict[int, list[int]]  # for each picture that has copies, their positions


def mark_near_copies(rows: list[PictureRow]) -> list[PictureRow]:
    """Give each set of near copies one `original`. The outcome does not depend on the rows' order or paths."""
    ordered = sorted(rows, key=lambda row: (row.digest, row.prompt))
    by_digest = {row.digest: row for row in ordered if row.thumbnail.pixels}
    distinct = list(by_digest.values())
    centres = _remembered_centres(distinct) if len(distinct) >= REMEMBERED_PICTURES else find_centres(distinct)
    originals = {
        row.digest: distinct[centre].digest
        for row, centre in zip(distinct, centres.tolist(), strict=True)
        if centre != NO_COPY
    }
    return [row._replace(original=originals.get(row.digest, "")) for row in rows]


def find_centres(rows: list[PictureRow]) -> np.ndarray:
    """For each of some distinct pictures, the position of the centre of its set of near copies, or `NO_COPY`."""
    sets = _copies(rows)
    _join_crops(sets, rows)
    centres = np.full(len(rows), NO_COPY, np.int32)
    for centre, members in sets.items():
        if len(members) > 1:
            centres[members] = centre
    return centres


def _remembered_centres(rows: list[PictureRow]) -> np.ndarray:
    """`find_centres`, from the store if the same thumbnails have been searched with the same labels."""
    searched = hashlib.sha256()
    for row in rows:
        searched.update(row.thumbnail.pixels)
        searched.update(json.dumps([row.prompt, row.thumbnail.tolerance, row.thumbnail.crop_tolerance]).encode())
    key = searched.hexdigest()
    table = StoreTable.of("", "near copies", [VERSION, REVISION, np.__version__])  # NumPy draws the trees
    stored = dict(table.recall([key]))
    if key in stored:
        return stored[key]
    centres = find_centres(rows)
    table.remember([(key, centres)])
    return centres


def _copies(rows: list[PictureRow]) -> Sets:
    """The sets of pictures that have the same frame. A blank picture is in none."""
    vectors = np.zeros((len(rows), WIDTH), np.float32)
    is_usable = np.zeros(len(rows), bool)
    for chunk, pictures in _chunks(rows, np.arange(len(rows))):
        vectors[chunk] = _projected(describe(pictures))
        is_usable[chunk] = has_detail(pictures)

    def compare(ones: list[PictureRow], others: list[PictureRow]) -> np.ndarray:
        same_label = [one.prompt == other.prompt for one, other in zip(ones, others, strict=True)]
        return are_copies([row.thumbnail for row in ones], [row.thumbnail for row in others], same_label)

    def matches_among(centres: np.ndarray) -> Matches:
        pairs = centres[_neighbours(vectors[centres], FARTHEST)]
        return _matches(rows, pairs, compare)

    sets = {position: [position] for position in np.flatnonzero(is_usable).tolist()}
    _join(sets, matches_among)
    return sets


def _join_crops(sets: Sets, rows: list[PictureRow]) -> None:
    """Join the sets whose centres have one label, and are crops or turns of each other."""
    vectors = np.zeros((len(rows), WIDTH), np.float32)
    with progress("Looking for cropped copies", len(sets)) as advance:
        for positions in _by_label(rows, sets):
            typical = stack([rows[position].thumbnail for position in positions[:TYPICAL_OF]]).mean(0)
            for chunk, pictures in _chunks(rows, positions):
                vectors[chunk] = _projected(describe_aligned(pictures, typical))
                advance(len(chunk))

    def compare(ones: list[PictureRow], others: list[PictureRow]) -> np.ndarray:
        return are_crops([row.thumbnail for row in ones], [row.thumbnail for row in others])

    def matches_among(centres: np.ndarray) -> Matches:
        labelled = _by_label(rows, centres.tolist())
        pairs = [positions[_neighbours(vectors[positions], FARTHEST_CROP)] for positions in labelled]
        return _matches(rows, np.concatenate(pairs), compare)

    _join(sets, matches_among)


def _join(sets: Sets, matches_among: Callable[[np.ndarray], Matches]) -> None:
    """Join the sets whose centres match.

    A picture may have more copies than neighbours, so the centres are searched again until none of them match.
    """
    centres = list(sets)
    while len(centres) > 1:
        matches = matches_among(np.array(sorted(centres)))
        centres = []
        for centre, *others in _around_centres(matches):
            centres.append(centre)
            for other in others:
                sets[centre] += sets.pop(other)


def _by_label(rows: list[PictureRow], positions: Iterable[int]) -> list[np.ndarray]:
    labelled = defaultdict(list)
    for position in positions:
        labelled[rows[position].prompt].append(position)
    return list(map(np.array, labelled.values()))


def _chunks(rows: list[PictureRow], positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a few of the positions at a time, with their thumbnails."""
    for start in range(0, len(positions), AT_ONCE):
        chunk = positions[start : start + AT_ONCE]
        yield chunk, stack([rows[position].thumbnail for position in chunk])


def _projected(vectors: np.ndarray) -> np.ndarray:
    """Project vectors to `WIDTH`, and halve their squared distances, which `thumbnails._mirror_invariant` doubled."""
    return np.asarray(vectors @ _projection(vectors.shape[1]) / math.sqrt(2 * WIDTH))


@cache
def _projection(length: int) -> np.ndarray:
    """A random projection, which keeps distances roughly as they are."""
    return np.random.default_rng(0).standard_normal((length, WIDTH), np.float32)


def _neighbours(vectors: np.ndarray, farthest: float) -> np.ndarray:
    """Positions [pairs, 2] of each vector and its nearest few, from a forest of random projection trees."""
    count = len(vectors)
    rng = np.random.default_rng(0)
    nearest = np.zeros((count, NEIGHBOURS), int)
    distances = np.full((count, NEIGHBOURS), np.inf, np.float32)
    for _ in range(TREES if count > LEAF else 1):
        for leaf in _leaves(vectors, np.arange(count), rng):
            points = vectors[leaf] - vectors[leaf[0]]  # near zero, where rounding errors are small
            squares = (points**2).sum(1)
            within = squares[:, None] + squares - 2 * points @ points.T
            np.fill_diagonal(within, np.inf)
            # Keep the nearest of the earlier trees' neighbours and the leaf's members. One that is both counts once.
            known = nearest[leaf]
            is_in_leaf = leaf[np.searchsorted(leaf, known).clip(max=len(leaf) - 1)] == known
            options = np.hstack([np.where(is_in_leaf, np.inf, distances[leaf]), within])
            best = np.argpartition(options, NEIGHBOURS)[:, :NEIGHBOURS]
            positions = np.hstack([known, np.broadcast_to(leaf, within.shape)])
            nearest[leaf] = np.take_along_axis(positions, best, 1)
            distances[leaf] = np.take_along_axis(options, best, 1)
    first, column = np.nonzero(distances <= farthest)
    return np.unique(np.sort(np.stack([first, nearest[first, column]], axis=1)), axis=0)


def _leaves(vectors: np.ndarray, positions: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the positions along the line between two of their vectors, again and again. Each leaf is sorted."""
    leaves = math.ceil(len(positions) / LEAF)
    if leaves == 1:
        yield np.sort(positions)
        return
    one, other = vectors[rng.choice(positions, 2)]
    cut = len(positions) * (leaves // 2) // leaves
    order = np.argpartition(vectors[positions] @ (one - other), cut)
    for half in np.split(positions[order], [cut]):
        yield from _leaves(vectors, half, rng)


def _matches(
    rows: Sequence[PictureRow], pairs: np.ndarray, compare: Callable[[list[PictureRow], list[PictureRow]], np.ndarray]
) -> Matches:
    matches = defaultdict(list)
    with progress("Comparing similar pictures", len(pairs)) as advance:
        for start in range(0, len(pairs), AT_ONCE):
            chunk = pairs[start : start + AT_ONCE]
            first, second = ([rows[position] for position in side] for side in chunk.T)
            for one, other in chunk[compare(first, second)].tolist():
                matches[one].append(other)
                matches[other].append(one)
            advance(len(chunk))
    return matches


def _around_centres(matches: Matches) -> Iterator[list[int]]:
    """Yield a centre, its copies and their copies. Going no further keeps a video's frames from forming one set."""
    free = set(matches)
    for centre in sorted(matches, key=lambda position: (-len(matches[position]), position)):
        if centre in free:
            direct = free.intersection(matches[centre])
            within_two_steps = direct.union(*(matches[position] for position in direct))
            others = (free & within_two_steps) - {centre}
            free -= {centre, *others}
            yield [centre, *sorted(others)]
