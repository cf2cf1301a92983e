"""Mapping another data set's labels into a model's vocabulary."""

from collections.abc import Sequence
from typing import NamedTuple

from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.data.findings import first_few
from czsl_models.data.spellings import KnownSpellings

NAMED = 20


class Unknown(NamedTuple):
    """The names that a model lacks, and how many pictures have one."""

    pictures: int
    states: list[str]
    objects: list[str]

    @property
    def names(self) -> str:
        return first_few([repr(name) for name in (*self.states, *self.objects)], NAMED)


def in_vocabulary(split: Split, vocabulary: Vocabulary, known: Vocabulary) -> tuple[Split, Unknown]:
    """Keep the pictures whose names are in `known`, renumbered by it, and report the unknown names."""
    states = _positions(vocabulary.states, known.states)
    objects = _positions(vocabulary.objects, known.objects)
    pairs = {(s, o): (states[s], objects[o]) for s, o in split.pairs if s in states and o in objects}
    rows = [row for row, label in enumerate(split.labels) if label in pairs]
    kept = Split(
        paths=tuple(split.paths[row] for row in rows),
        digests=tuple(split.digests[row] for row in rows),
        labels=tuple(pairs[split.labels[row]] for row in rows),
        pairs=tuple(sorted(set(pairs.values()))),
    )
    new_states = sorted({vocabulary.states[state] for state, _ in split.pairs if state not in states})
    new_objects = sorted({vocabulary.objects[obj] for _, obj in split.pairs if obj not in objects})
    return kept, Unknown(len(split) - len(rows), new_states, new_objects)


def _positions(names: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """From each name's own position to its position among the known ones, if it has one."""
    spellings = KnownSpellings(known)
    positions = {name: position for position, name in enumerate(known)}
    return {number: positions[spellings[name]] for number, name in enumerate(names) if spellings[name] in positions}
