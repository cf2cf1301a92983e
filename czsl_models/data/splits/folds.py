"""Cross-validation. The pairs are divided into K sets; fold k uses set k for test, and the next for val."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from random import Random
from typing import Any

from czsl_models.data.dataset import SPLITS, Dataset, Pair, Split, SplitName, pairs_of
from czsl_models.data.splits.components import linked
from czsl_models.errors import InputError

FEWEST_FOLDS = 3
OF_EACH_PICTURE = ("paths", "digests", "labels", "groups", "originals")  # the fields of a split
ATTEMPTS = 10  # to assign the groups; the assignment is greedy, so an early choice can block a later one
PAIRS_IN_ALL_ATTEMPTS, MOST_PAIR_ATTEMPTS = 5_000, 100  # limits on the attempts to assign the pairs


def make_folds(data: Dataset, count: int, seed: int) -> list[Dataset]:
    """Make folds of unsplit data, from `load_pictures`. They do not depend on the pictures' order or paths."""
    if folds := _try_folds(data, count, seed):
        return folds
    largest = most_folds(data, count - 1, seed)
    advice = f"The largest that works is --folds {largest}."
    raise InputError(
        f"{data.title} has too few pairs, pictures or groups for {count} folds. Each fold needs unseen pairs of its "
        "own and seen pictures in val and in test, while every state and object stays in train. "
        + (advice if largest else f"Not even {FEWEST_FOLDS} work: add further combinations, or leave out --folds.")
    )


def most_folds(data: Dataset, limit: int, seed: int) -> int | None:
    """The largest number of folds, up to a limit, that can be made."""
    counts = range(min(limit, len(data.splits["train"].pairs)), FEWEST_FOLDS - 1, -1)
    return next((count for count in counts if _try_folds(data, count, seed)), None)


def picture_folds(pictures: Split, count: int, seed: int) -> list[list[int]]:
    """Divide the rows into folds of whole components, spreading each pair's as evenly as those allow."""
    components, contents = _components(pictures, pictures.originals)
    rows: list[list[int]] = [[] for _ in range(count)]
    for component, fold in zip(components, _assign_components(contents, count, Random(seed)), strict=True):
        rows[fold] += component
    return [each for each in rows if each]


def _components(pictures: Split, *others: Sequence[str]) -> tuple[list[list[int]], list[list[Pair]]]:
    """The components (a group, or a picture with its identical copies): each one's rows, and each one's pairs."""
    components = linked(pictures.digests, pictures.groups, *others)
    return components, [sorted({pictures.labels[row] for row in component}) for component in components]


def _try_folds(data: Dataset, count: int, seed: int) -> list[Dataset] | None:
    pictures, rng = data.splits["train"], Random(seed)
    components, contents = _components(pictures)
    for _ in range(ATTEMPTS if count <= len(pictures.pairs) else 0):
        sets = _best_assignment(pictures.pairs, count, rng)
        if not all(sets):
            return None
        test_folds, folds = _assign_components(contents, count, rng), []
        for fold in range(count):
            split_at: dict[int, SplitName] = {fold: "test", (fold + 1) % count: "val"}
            held_out = {pair: split for number, split in split_at.items() for pair in sets[number]}
            placement = _Placement(contents, held_out, [split_at.get(test_fold, "train") for test_fold in test_folds])
            folds.append(_assemble(data, components, placement))
        if all(map(_is_usable, folds)):
            return folds
    return None


def _best_assignment(pairs: Sequence[Pair], count: int, rng: Random) -> list[list[Pair]]:
    """Of several random assignments of pairs to sets, the one that holds out the most, in the most even sets."""

    def quality(sets: list[list[Pair]]) -> tuple[bool, int, int, int]:
        return all(sets), sum(map(len, sets)), min(map(len, sets)), -max(map(len, sets))

    attempts = min(max(PAIRS_IN_ALL_ATTEMPTS // len(pairs), 2), MOST_PAIR_ATTEMPTS)
    best: list[list[Pair]] = [[]]
    for attempt in range(attempts):
        best = max(best, _assign_pairs(pairs, count, rng, even_first=attempt % 2 == 0), key=quality)
        if quality(best) == (True, len(pairs), len(pairs) // count, -math.ceil(len(pairs) / count)):
            break
    return best


def _assign_pairs(pairs: Sequence[Pair], count: int, rng: Random, even_first: bool) -> list[list[Pair]]:
    """Assign pairs to sets so that each fold keeps every name in train. A pair that fits in none is always seen."""
    pairs_with = Counter(name for pair in pairs for name in enumerate(pair))  # (0, state) and (1, object)
    held: Counter[tuple[tuple[int, int], int]] = Counter()  # how many of a name's pairs each fold holds out
    sets: list[list[Pair]] = [[] for _ in range(count)]
    shuffled = rng.sample(pairs, len(pairs))
    for pair in sorted(shuffled, key=lambda pair: min(pairs_with[name] for name in enumerate(pair))):
        options = []
        for number in range(count):
            places = [(name, fold % count) for name in enumerate(pair) for fold in (number, number - 1)]
            if all(held[place] + 1 < pairs_with[place[0]] for place in places):
                size, overlap = len(sets[number]), sum(held[place] / pairs_with[place[0]] for place in places)
                options.append(((size, overlap) if even_first else (overlap, size), rng.random(), number, places))
        if options:
            *_, number, places = min(options)
            sets[number].append(pair)
            held.update(places)
    return sets


def _assign_components(contents: list[list[Pair]], count: int, rng: Random) -> list[int]:
    """Assign each component to a test fold, spreading each pair's components as evenly as possible."""
    test_folds, sizes = [0] * len(contents), [0] * count
    assigned: dict[Pair, list[int]] = defaultdict(lambda: [0] * count)
    for component in sorted(rng.sample(range(len(contents)), len(contents)), key=lambda each: -len(contents[each])):
        overlap = map(sum, zip(*(assigned[pair] for pair in contents[component]), strict=True))
        test_fold = test_folds[component] = min(zip(overlap, sizes, range(count), strict=True))[-1]
        sizes[test_fold] += 1
        for pair in contents[component]:
            assigned[pair][test_fold] += 1
    return test_folds


class _Placement:
    """The split of each component in one fold."""

    def __init__(
        self, contents: list[list[Pair]], held_out: dict[Pair, SplitName], first_splits: list[SplitName]
    ) -> None:
        self._contents, self._held_out, self.split_of = contents, held_out, first_splits
        self._components_of: dict[Pair, list[int]] = defaultdict(list)
        for component, pairs in enumerate(contents):
            if len(own_splits := set(map(self._own_split, pairs))) == 1 and own_splits != {"train"}:
                self.split_of[component] = own_splits.pop()
            for pair in pairs:
                self._components_of[pair].append(component)
        self._counts = Counter(
            (pair, split) for pairs, split in zip(contents, first_splits, strict=True) for pair in pairs
        )
        seen = sorted(self._components_of.keys() - held_out.keys())
        for pair in (*held_out, *seen):
            self._ensure_picture(pair, self._own_split(pair))
        for split in ("val", "test"):
            if not any(self._counts[pair, split] for pair in seen):
                next((pair for pair in seen if self._ensure_picture(pair, split)), None)

    def admits(self, pair: Pair, split: SplitName) -> bool:
        """Whether the split may have this pair: a held-out pair only in its own split, a seen one if train has it."""
        own_split = self._own_split(pair)
        return split == own_split or (own_split == "train" and self._counts[pair, "train"] > 0)

    def _own_split(self, pair: Pair) -> SplitName:
        return self._held_out.get(pair, "train")

    def _ensure_picture(self, pair: Pair, split: SplitName) -> bool:
        """Move a component of this pair to a split that lacks it, unless that leaves a pair out of its own split."""
        for component in () if self._counts[pair, split] else self._components_of[pair]:
            pairs, source = self._contents[component], self.split_of[component]
            if all(self._own_split(other) != source or self._counts[other, source] > 1 for other in pairs):
                self._counts.subtract((other, source) for other in pairs)
                self._counts.update((other, split) for other in pairs)
                self.split_of[component] = split
                break
        return self._counts[pair, split] > 0


def _assemble(data: Dataset, components: list[list[int]], placement: _Placement) -> Dataset:
    pictures = data.splits["train"]
    rows: dict[SplitName, list[int]] = {name: [] for name in SPLITS}
    for component, split in zip(components, placement.split_of, strict=True):
        rows[split] += [row for row in component if placement.admits(pictures.labels[row], split)]
    splits = {name: subset(pictures, each) for name, each in rows.items()}
    vocabulary = replace(data.vocabulary, seen=splits["train"].pairs)
    return replace(data, vocabulary=vocabulary, splits=splits, benchmark=False)


def subset(whole: Split, rows: list[int]) -> Split:
    return whole.take(rows).labelled([whole.labels[row] for row in rows])


def joined(splits: Collection[Split]) -> Split:
    taken: dict[str, Any] = {name: tuple(chain(*(getattr(part, name) for part in splits))) for name in OF_EACH_PICTURE}
    return replace(next(iter(splits)), **taken, pairs=pairs_of(taken["labels"]))


def _is_usable(fold: Dataset) -> bool:
    names, seen = fold.vocabulary, set(fold.vocabulary.seen)
    has_every_name = len({name for pair in seen for name in enumerate(pair)}) == len(names.states) + len(names.objects)
    scored = [set(fold.splits[name].pairs) for name in SPLITS[1:]]
    return has_every_name and all(pairs & seen and pairs - seen for pairs in scored)
