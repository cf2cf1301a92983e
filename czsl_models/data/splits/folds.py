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
PAIRS_IN_ALL_ATTEMPTS = 5_000  # so the more pairs there are, the fewer attempts are made to assign them
MOST_PAIR_ATTEMPTS = 100


def make_folds(data: Dataset, count: int, seed: int) -> list[Dataset]:
    """Make folds with unseen pairs. They do not depend on the pictures' order or paths.

    Args:
        data: Unsplit data, from `load_pictures`.
        count: The number of folds.
        seed: Decides which pairs and pictures each holds out.

    Raises:
        InputError: If the data is too small for so many. The message gives the most that work.
    """
    folds = _try_folds(data, count, seed)
    if folds:
        return folds
    largest = most_folds(data, count - 1, seed)
    if largest:
        advice = f"The largest that works is --folds {largest}."
    else:
        advice = f"Not even {FEWEST_FOLDS} work: add further combinations, or leave out --folds."
    raise InputError(
        f"{data.title} has too few pairs, pictures or groups for {count} folds. Each fold needs unseen pairs of its "
        f"own and seen pictures in val and in test, while every state and object stays in train. {advice}"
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
    return [fold_rows for fold_rows in rows if fold_rows]


def _components(pictures: Split, *others: Sequence[str]) -> tuple[list[list[int]], list[list[Pair]]]:
    """The components (a group, or a picture with its identical copies): each one's rows, and each one's pairs."""
    components = linked(pictures.digests, pictures.groups, *others)
    return components, [sorted({pictures.labels[row] for row in component}) for component in components]


def _try_folds(data: Dataset, count: int, seed: int) -> list[Dataset] | None:
    pictures = data.splits["train"]
    if count > len(pictures.pairs):
        return None
    rng = Random(seed)
    components, contents = _components(pictures)
    for _ in range(ATTEMPTS):
        sets = _best_assignment(pictures.pairs, count, rng)
        if not all(sets):
            return None
        test_folds = _assign_components(contents, count, rng)
        folds = []
        for fold in range(count):
            split_of_set: dict[int, SplitName] = {fold: "test", (fold + 1) % count: "val"}
            held_out = {pair: split for number, split in split_of_set.items() for pair in sets[number]}
            first_splits = [split_of_set.get(test_fold, "train") for test_fold in test_folds]
            placement = _Placement(contents, held_out, first_splits)
            folds.append(_assemble(data, components, placement))
        if all(map(_is_usable, folds)):
            return folds
    return None


def _best_assignment(pairs: Sequence[Pair], count: int, rng: Random) -> list[list[Pair]]:
    """Of several random assignments of pairs to sets, the one that holds out the most, in the most even sets."""

    def quality(sets: list[list[Pair]]) -> tuple[bool, int, int, int]:
        return all(sets), sum(map(len, sets)), min(map(len, sets)), -max(map(len, sets))

    attempts = min(max(PAIRS_IN_ALL_ATTEMPTS // len(pairs), 2), MOST_PAIR_ATTEMPTS)
    perfect = True, len(pairs), len(pairs) // count, -math.ceil(len(pairs) / count)  # all held out, in even sets
    best: list[list[Pair]] = [[]]
    for attempt in range(attempts):
        best = max(best, _assign_pairs(pairs, count, rng, even_first=attempt % 2 == 0), key=quality)
        if quality(best) == perfect:
            break
    return best


def _assign_pairs(pairs: Sequence[Pair], count: int, rng: Random, even_first: bool) -> list[list[Pair]]:
    """Assign pairs to sets so that each fold keeps every name in train. A pair that fits in none is always seen."""
    pairs_with = Counter(name for pair in pairs for name in enumerate(pair))  # (0, state) and (1, object)
    held: Counter[tuple[tuple[int, int], int]] = Counter()  # how many of a name's pairs each fold holds out
    sets: list[list[Pair]] = [[] for _ in range(count)]
    shuffled = rng.sample(pairs, len(pairs))
    rarest_first = sorted(shuffled, key=lambda pair: min(pairs_with[name] for name in enumerate(pair)))
    for pair in rarest_first:
        options = []
        for number in range(count):
            # A set is held out in two folds: as test in its own, and as val in the one before.
            affected = [(name, fold % count) for name in enumerate(pair) for fold in (number, number - 1)]
            keeps_every_name = all(held[name, fold] + 1 < pairs_with[name] for name, fold in affected)
            if keeps_every_name:
                size = len(sets[number])
                overlap = sum(held[name, fold] / pairs_with[name] for name, fold in affected)
                cost = (size, overlap) if even_first else (overlap, size)
                options.append((cost, rng.random(), number, affected))
        if options:
            *_, number, affected = min(options)
            sets[number].append(pair)
            held.update(affected)
    return sets


def _assign_components(contents: list[list[Pair]], count: int, rng: Random) -> list[int]:
    """Assign each component to a test fold, spreading each pair's components as evenly as possible."""
    test_folds = [0] * len(contents)
    sizes = [0] * count
    assigned: dict[Pair, list[int]] = defaultdict(lambda: [0] * count)
    shuffled = rng.sample(range(len(contents)), len(contents))
    for component in sorted(shuffled, key=lambda component: -len(contents[component])):
        overlap = map(sum, zip(*(assigned[pair] for pair in contents[component]), strict=True))
        _, _, test_fold = min(zip(overlap, sizes, range(count), strict=True))  # the least overlap, then the smallest
        test_folds[component] = test_fold
        sizes[test_fold] += 1
        for pair in contents[component]:
            assigned[pair][test_fold] += 1
    return test_folds


class _Placement:
    """The split of each component in one fold.

    A component starts in its `first_splits`. It moves if all its pairs are held out for one split, or if a split would
    otherwise lack a pair that it needs.
    """

    def __init__(
        self, contents: list[list[Pair]], held_out: dict[Pair, SplitName], first_splits: list[SplitName]
    ) -> None:
        self._contents = contents
        self._held_out = held_out
        self.split_of = first_splits
        self._components_of: dict[Pair, list[int]] = defaultdict(list)
        for component, pairs in enumerate(contents):
            required = {self._required_split(pair) for pair in pairs}
            if len(required) == 1 and required != {"train"}:
                self.split_of[component] = required.pop()
            for pair in pairs:
                self._components_of[pair].append(component)
        self._counts = Counter(
            (pair, split) for pairs, split in zip(contents, self.split_of, strict=True) for pair in pairs
        )
        seen = sorted(self._components_of.keys() - held_out.keys())
        for pair in (*held_out, *seen):
            self._ensure_picture(pair, self._required_split(pair))
        for split in ("val", "test"):
            self._ensure_seen_picture(seen, split)

    def admits(self, pair: Pair, split: SplitName) -> bool:
        """Whether the split may have this pair: a held-out pair only in its own split, a seen one if train has it."""
        required = self._required_split(pair)
        return split == required or (required == "train" and self._counts[pair, "train"] > 0)

    def _required_split(self, pair: Pair) -> SplitName:
        """The split that must have a picture of this pair."""
        return self._held_out.get(pair, "train")

    def _ensure_seen_picture(self, seen: list[Pair], split: SplitName) -> None:
        if any(self._counts[pair, split] for pair in seen):
            return
        for pair in seen:
            if self._ensure_picture(pair, split):
                return

    def _ensure_picture(self, pair: Pair, split: SplitName) -> bool:
        """Move a component of this pair to a split that lacks it, and return whether the split then has the pair.

        No component moves if that leaves a pair out of its required split.
        """
        if self._counts[pair, split]:
            return True
        for component in self._components_of[pair]:
            pairs = self._contents[component]
            source = self.split_of[component]
            if all(self._required_split(other) != source or self._counts[other, source] > 1 for other in pairs):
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
    splits = {name: subset(pictures, rows[name]) for name in SPLITS}
    vocabulary = replace(data.vocabulary, seen=splits["train"].pairs)
    return replace(data, vocabulary=vocabulary, splits=splits, benchmark=False)


def subset(whole: Split, rows: list[int]) -> Split:
    """These rows of a split, with only the pairs that they show."""
    return whole.take(rows).labelled([whole.labels[row] for row in rows])


def joined(splits: Collection[Split]) -> Split:
    """The pictures of several splits as one, in their order."""
    taken: dict[str, Any] = {name: tuple(chain(*(getattr(part, name) for part in splits))) for name in OF_EACH_PICTURE}
    return replace(next(iter(splits)), **taken, pairs=pairs_of(taken["labels"]))


def _is_usable(fold: Dataset) -> bool:
    """Whether train has every state and object, and val and test each have both seen and unseen pairs."""
    names = fold.vocabulary
    seen = set(names.seen)
    has_every_state = len({state for state, _ in seen}) == len(names.states)
    has_every_object = len({obj for _, obj in seen}) == len(names.objects)
    scored = [set(fold.splits[name].pairs) for name in SPLITS[1:]]
    return has_every_state and has_every_object and all(pairs & seen and pairs - seen for pairs in scored)
