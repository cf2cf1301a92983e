"""Finding the shots of one thing, such as crops and bursts, from the pictures' features.

A model that trained on one shot recognises the others, so a fold that divided them would promise too much.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from czsl_models.backbones.load import load_extractor
from czsl_models.core.encoding import FEATURES, PICTURES, Output, middle_blocks
from czsl_models.core.inputs import Extractor, as_tensor, chunks
from czsl_models.core.model import Model, encoder_of
from czsl_models.data.dataset import UNLABELLED, WITH_COPIES, Pictures, Split
from czsl_models.data.label_table import LabelTable, Values
from czsl_models.data.splits.components import linked
from czsl_models.io.progress import progress
from czsl_models.saved.tagging_results import NO_SHOTS, Shots

RATIO = 0.8  # two shots are nearer to each other than this part of the distance between two things
LOOSE_RATIO = 0.9  # takes its place where shots are common, since a doubtful picture is then likely one too
COMMON_SHARE = 0.25  # of the pictures, from which shots count as common
TIGHT_RATIO = 0.5  # a set of any size is one thing if its pictures are so much nearer than others with equal labels
FEW_SHOTS, MANY_SHOTS = 4, 50
BLOCKS = 2  # middle blocks, whose mean tokens tell one specimen from another better than the last feature does
PIXELS = 8  # the side of the thumbnail that describes a picture, for a model with no frozen network
TREES, LEAF = 12, 256  # neighbours are sought among the pictures that share a leaf in any tree
NEIGHBOURS = 10
LEAST_DISTANCE = 1e-3  # smaller ones are rounding errors


class Neighbours(NamedTuple):
    links: np.ndarray  # [links, 2], the rows of near pictures whose labels agree
    distances: np.ndarray  # [links]
    to_other_labels: np.ndarray  # [pictures], the distance to the nearest picture whose labels disagree


def find_shots(model: Model[Any], table: LabelTable) -> Shots:
    """Find the things that several pictures show.

    The result depends on the model's backbone and preprocessing, but not on its weights or the rows' order. The groups
    that the data gives are trusted, so no thing has pictures of two of them.
    """
    table = table.take(sorted(range(len(table)), key=table.pictures.digests.__getitem__))
    pictures = table.pictures
    with_group = {row for row, group in enumerate(pictures.groups) if group and not group.endswith(WITH_COPIES)}
    if len(with_group) == len(pictures):
        return NO_SHOTS
    things = []
    for rows in group_shots(describe(model, pictures), label_codes(table)):
        grouped = [row for row in rows if row in with_group]
        digests = {pictures.digests[row] for row in set(rows).difference(grouped[1:])}
        if len(digests) > 1:
            things.append(sorted(digests))
    return Shots(things=sorted(things))


def with_shots_grouped(table: LabelTable, shots: Shots) -> LabelTable:
    """The table, with one group for each thing and all that its pictures' groups already hold."""
    pictures = table.pictures
    thing_of = {digest: thing[0] for thing in shots.things for digest in thing}
    things = [thing_of.get(digest, "") for digest in pictures.digests]
    groups = list(pictures.groups or [""] * len(pictures))
    for rows in linked(pictures.digests, groups, things):
        if any(things[row] for row in rows):
            for row in rows:
                groups[row] = pictures.digests[rows[0]]
    return replace(table, pictures=replace(pictures, groups=tuple(groups)))


def keep_shots_together(folds: list[list[int]], pictures: Split) -> list[list[int]]:
    """Move each group that several folds share into the one that has the fewest pictures of its pairs.

    All other pictures stay where they are, so that a few shots change the promise only a little.
    """
    fold_of = {row: number for number, rows in enumerate(folds) for row in rows}
    groups = linked(pictures.digests, pictures.groups, pictures.originals)
    divided = [rows for rows in groups if len({fold_of[row] for row in rows}) > 1]
    moved = {row for rows in divided for row in rows}
    folds = [[row for row in rows if row not in moved] for rows in folds]
    counts = [Counter(pictures.labels[row] for row in rows) for rows in folds]
    for rows in sorted(divided, key=len, reverse=True):
        labels = [pictures.labels[row] for row in rows]
        alike = [sum(count[label] for label in set(labels)) for count in counts]
        sizes = [(of_labels, len(fold)) for of_labels, fold in zip(alike, folds, strict=True)]
        emptiest = sizes.index(min(sizes))
        folds[emptiest] += rows
        counts[emptiest].update(labels)
    return [rows for rows in folds if rows]


def describing_outputs(extractor: Extractor | None) -> list[Output]:
    """What `describe` reads from the store."""
    return [FEATURES, *middle_blocks(len(extractor.block_widths), BLOCKS)] if extractor else []


def describe(model: Model[Any], pictures: Pictures) -> Tensor:
    """A vector for each picture: the last feature and some blocks' mean tokens, scaled so that each varies as much."""
    extractor = model.extractor
    if not extractor and model.backbone_info.is_loaded_by_czsl:
        extractor = load_extractor(model.settings.backbone, model.settings.pictures.size, model.device)
    encoder = encoder_of(model, extractor)
    if extractor:
        last, *blocks = describing_outputs(extractor)
        views = [F.normalize(as_tensor(encoder.read(pictures, last)))]
        for block in blocks:
            means, _ = as_tensor(encoder.read(pictures, block)).chunk(2, 1)
            views.append(F.normalize(means))
    else:
        pixels = chunks(encoder.read(pictures, PICTURES))
        views = [torch.cat([F.adaptive_avg_pool2d(chunk.float(), PIXELS).flatten(1) for _, chunk in pixels])]
    centred = [view - view.mean(0) for view in views]
    return torch.cat([view / view.square().sum(1).mean().sqrt().clamp(min=1e-6) for view in centred], 1)


def label_codes(table: LabelTable) -> np.ndarray:
    """[pictures, columns]: a number for each cell's values, or `UNLABELLED`."""
    code_of: dict[Values, int] = {None: UNLABELLED}
    cells = zip(*(column.values for column in table.columns), strict=True)
    return np.array([[code_of.setdefault(cell, len(code_of)) for cell in row] for row in cells])


def group_shots(vectors: Tensor, labels: np.ndarray) -> list[list[int]]:
    """The rows of each thing that has several shots.

    Two pictures are linked if their labels agree, and they are clearly nearer to each other than either is to a picture
    with other labels, and than two pictures of a class usually are. A class is the pictures with equal labels. On easy
    data, a chain of links can run through a whole class. So a set as a whole must be that near too, and nearer still
    if it is large or most of its class. Where it is not, its distinct parts are tried.
    """
    _, classes, class_sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    classes = classes.ravel()
    rows_by_class = np.split(np.argsort(classes, kind="stable"), np.cumsum(class_sizes)[:-1])
    usual_distance = _distance_within(vectors, [rows for rows in rows_by_class if len(rows) > FEW_SHOTS])
    neighbours = find_neighbours(vectors, labels)
    to_other_labels = neighbours.to_other_labels[neighbours.links].min(1)

    def is_one_thing(rows: np.ndarray) -> bool:
        most_shots = np.clip(class_sizes[classes[rows]].max() / 2, FEW_SHOTS, MANY_SHOTS)
        ratio = RATIO if len(rows) <= most_shots else TIGHT_RATIO
        return _distance_within(vectors, [rows]) < ratio * usual_distance

    def things_at(ratio_to_other_labels: float) -> list[list[int]]:
        is_near = neighbours.distances < np.minimum(ratio_to_other_labels * to_other_labels, RATIO * usual_distance)
        things = []
        is_taken = np.zeros(len(vectors), bool)
        for rows in _distinct_sets(neighbours.links[is_near], neighbours.distances[is_near], len(vectors)):
            if not is_taken[rows[0]] and is_one_thing(rows):
                is_taken[rows] = True
                things.append(rows.tolist())
        return things

    clear = things_at(RATIO)
    return things_at(LOOSE_RATIO) if sum(map(len, clear)) >= COMMON_SHARE * len(vectors) else clear


def _distance_within(vectors: Tensor, sets: list[np.ndarray]) -> float:
    """The root mean square over all pairs of rows that share a set. It is infinite if there are none."""
    pairs = np.array([len(rows) * (len(rows) - 1) for rows in sets])
    squares = np.array([2 * vectors[rows].var(0).sum().item() for rows in sets])
    return math.sqrt(np.average(squares, weights=pairs)) if sets else math.inf


def _distinct_sets(links: np.ndarray, distances: np.ndarray, count: int) -> list[np.ndarray]:
    """The connected sets, and their parts whose links are all clearly shorter than any link to the rest.

    The largest come first. A single row is no set.
    """
    tree = minimum_spanning_tree(coo_array((distances, links.T.astype(np.int32)), shape=(count, count))).tocoo()
    joined = DisjointSet(range(count))
    longest_link: dict[int, float] = {}  # by each set's root
    sets = []
    for distance, first, second in sorted(zip(tree.data.tolist(), tree.row.tolist(), tree.col.tolist(), strict=True)):
        for root in (joined[first], joined[second]):
            if longest_link.pop(root, math.inf) < RATIO * distance:
                sets.append(joined.subset(root))
        joined.merge(first, second)
        longest_link[joined[first]] = distance
    sets += map(joined.subset, longest_link)
    return [np.array(sorted(rows)) for rows in sorted(sets, key=len, reverse=True)]


def find_neighbours(vectors: Tensor, labels: np.ndarray) -> Neighbours:
    """Find each picture's nearest ones, approximately. A forest of random projection trees keeps the time linear."""
    random = np.random.default_rng(0)
    to_other_labels = np.full(len(vectors), np.inf)
    links, distances = [], []
    with progress("Finding shots of one thing", TREES * len(vectors)) as advance:
        for _ in range(TREES):
            for rows in _leaves(vectors, np.arange(len(vectors)), random):
                points = vectors[rows]
                within = torch.cdist(points, points).clamp(min=LEAST_DISTANCE).fill_diagonal_(math.inf)
                disagree = torch.from_numpy(_disagree(labels[rows]))
                nearest_other = within.masked_fill(~disagree, math.inf).amin(1).numpy()
                to_other_labels[rows] = np.minimum(to_other_labels[rows], nearest_other)
                nearest = within.masked_fill(disagree, math.inf).topk(min(NEIGHBOURS, len(rows)), largest=False)
                first, place = nearest.values.isfinite().nonzero().T
                links.append(rows[torch.stack([first, nearest.indices[first, place]], 1).numpy()])
                distances.append(nearest.values[first, place].numpy())
                advance(len(rows))
    all_links = np.sort(np.concatenate(links))
    link_numbers = all_links[:, 0] * len(vectors) + all_links[:, 1]
    _, distinct = np.unique(link_numbers, return_index=True)
    return Neighbours(all_links[distinct], np.concatenate(distances)[distinct], to_other_labels)


def _leaves(vectors: Tensor, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the rows along the line between two of their vectors, again and again."""
    leaves = math.ceil(len(rows) / LEAF)
    if leaves == 1:
        yield rows
        return
    one, other = vectors[random.choice(rows, 2, replace=False)]
    along = torch.cat([vectors[part] @ (one - other) for part in np.array_split(rows, leaves)])
    cut = len(rows) * (leaves // 2) // leaves
    for half in np.split(rows[np.argpartition(along.numpy(), cut)], [cut]):
        yield from _leaves(vectors, half, random)


def _disagree(labels: np.ndarray) -> np.ndarray:
    """[pictures, pictures]: whether two differ in a column that both have."""
    disagree = np.zeros((len(labels), len(labels)), bool)
    for column in labels.T:
        is_filled = column != UNLABELLED
        disagree |= (column[:, None] != column) & is_filled[:, None] & is_filled
    return disagree
