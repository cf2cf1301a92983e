"""The pictures that must share a split: those of one group, and those with identical bytes."""

from collections import defaultdict
from collections.abc import Sequence


def linked(digests: Sequence[str], groups: Sequence[str]) -> list[list[int]]:
    """The connected components, as positions in the order of their digests. `groups` may be empty."""
    from scipy.cluster.hierarchy import DisjointSet  # here, so that data with a split loads without SciPy

    sets = DisjointSet(range(len(digests)))
    first: dict[tuple[str, str], int] = {}
    for position, (digest, group) in enumerate(zip(digests, groups or [""] * len(digests), strict=True)):
        for link in (("bytes", digest), ("group", group.lower())):
            if link[1]:
                sets.merge(position, first.setdefault(link, position))
    components = defaultdict(list)
    for position in sorted(range(len(digests)), key=digests.__getitem__):
        components[sets[position]].append(position)
    return list(components.values())
