"""The pictures that must share a split: those of one group, those with identical bytes, and near copies."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from czsl_models.data.dataset import WITH_COPIES, Pictures
from czsl_models.data.listing import PictureRow


def linked(digests: Sequence[str], *groupings: Sequence[str]) -> list[list[int]]:
    """The sets of pictures that are linked, each as its positions in the order of their digests.

    Args:
        digests: Of each picture. Pictures with the same one are linked.
        groupings: Each has a name for every picture, or is empty. Pictures with the same name, in any case, are linked.
    """
    from scipy.cluster.hierarchy import DisjointSet  # here, so that data with a split loads without SciPy

    sets = DisjointSet(range(len(digests)))
    for names in (digests, *groupings):
        first: dict[str, int] = {}
        for position, name in enumerate(names):
            if name:
                sets.merge(position, first.setdefault(name.lower(), position))
    components = defaultdict(list)
    for position in sorted(range(len(digests)), key=digests.__getitem__):
        components[sets[position]].append(position)
    return list(components.values())


def component_numbers(pictures: Pictures) -> np.ndarray:
    """For each picture, the number of its connected component."""
    numbers = np.zeros(len(pictures), int)
    for number, rows in enumerate(linked(pictures.digests, pictures.groups, pictures.originals)):
        numbers[rows] = number
    return numbers


def group_near_copies(rows: list[PictureRow]) -> list[PictureRow]:
    """Give near copies one group, with all that is linked to them. It is named for the first group that it joins."""
    if not any(row.original for row in rows):
        return rows
    rows = rows.copy()
    for component in linked([row.digest for row in rows], [row.group for row in rows], [row.original for row in rows]):
        members = [rows[position] for position in component]
        groups = {row.group.lower() for row in members}
        if any(row.original for row in members) and (len(groups) > 1 or "" in groups):
            name = min((row.group for row in members if row.group), key=str.lower, default=members[0].digest[:16])
            for position in component:
                rows[position] = rows[position]._replace(group=name.removesuffix(WITH_COPIES) + WITH_COPIES)
    return rows
