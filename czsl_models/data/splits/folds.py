"""Cross-validation over pairs. They are dealt into K sets; fold k holds out set k for test, and the next for val."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from czsl_models.data.dataset import SPLITS, Dataset, Pair, Split, SplitName
from czsl_models.data.splits.components import linked
from czsl_models.errors import InputError

FEWEST_FOLDS = 3
ATTEMPTS = 10  # of dealing the groups; the dealing is greedy, so an early choice can block a later one
PAIRS_IN_ALL_ATTEMPTS, MOST_PAIR_ATTEMPTS = 5_000, 100  # of dealing the pairs


@dataclass(frozen=True, kw_only=True)
class Subset(Split):
    """Some pictures of a data set. What is cached of them is cached for the whole, which all folds share."""

    whole: Split  # without labels
    rows: tuple[int, ...]  # positions in the whole


def make_folds(data: Dataset, count: int, seed: int) -> list[Dataset]:
    """From data that has no split, as `load_pictures` gives it. The order and paths of its pictures do not matter."""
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


def halves(pictures: Split, seed: int) -> list[Subset]:
    """Each pair's pictures are divided as evenly as their groups allow."""
    components, contents = _components(pictures)
    rows: list[list[int]] = [[], []]
    for component, half in zip(components, _deal_components(contents, 2, Random(seed)), strict=True):
        rows[half] += component
    return [subset(pictures, each) for each in rows]


def _components(pictures: Split) -> tuple[list[list[int]], list[list[Pair]]]:
    """The rows of each group, or of each picture with its identical copies; and the pairs of each."""
    components = linked(pictures.digests, pictures.groups or ("",) * len(pictures))
    return components, [sorted({pictures.labels[row] for row in component}) for component in components]


def _try_folds(data: Dataset, count: int, seed: int) -> list[Dataset] | None:
    pictures, rng = data.splits["train"], Random(seed)
    components, contents = _components(pictures)
    for _ in range(ATTEMPTS if count <= len(pictures.pairs) else 0):
        sets = _best_deal(pictures.pairs, count, rng)
        if not all(sets):
            return None
        turns, folds = _deal_components(contents, count, rng), []
        for fold in range(count):
            split_at: dict[int, SplitName] = {fold: "test", (fold + 1) % count: "val"}
            held_out = {pair: split for number, split in split_at.items() for pair in sets[number]}
            placement = _Placement(contents, held_out, [split_at.get(turn, "train") for turn in turns])
            folds.append(_assemble(data, components, placement))
        if all(map(_is_usable, folds)):
            return folds
    return None


def _best_deal(pairs: Sequence[Pair], count: int, rng: Random) -> list[list[Pair]]:
    """The deal that holds out the most pairs, in the evenest sets."""

    def merit(sets: list[list[Pair]]) -> tuple[bool, int, int, int]:
        return all(sets), sum(map(len, sets)), min(map(len, sets)), -max(map(len, sets))

    attempts = min(max(PAIRS_IN_ALL_ATTEMPTS // len(pairs), 2), MOST_PAIR_ATTEMPTS)
    best: list[list[Pair]] = [[]]
    for attempt in range(attempts):
        best = max(best, _deal_pairs(pairs, count, rng, even_first=attempt % 2 == 0), key=merit)
        if merit(best) == (True, len(pairs), len(pairs) // count, -math.ceil(len(pairs) / count)):
            break
    return best


def _deal_pairs(pairs: Sequence[Pair], count: int, rng: Random, even_first: bool) -> list[list[Pair]]:
    """No two neighbouring sets have all pairs of a state or an object. A pair that fits in no set is always seen."""
    pairs_with = Counter(name for pair in pairs for name in enumerate(pair))  # (0, state) and (1, object)
    held: Counter[tuple[tuple[int, int], int]] = Counter()  # how many of a name's pairs each fold holds out
    sets: list[list[Pair]] = [[] for _ in range(count)]
    shuffled = rng.sample(pairs, len(pairs))
    for pair in sorted(shuffled, key=lambda pair: min(pairs_with[name] for name in enumerate(pair))):
        options = []
        for number in range(count):
            places = [(name, fold % count) for name in enumerate(pair) for fold in (number, number - 1)]
            if all(held[place] + 1 < pairs_with[place[0]] for place in places):
                size, crowding = len(sets[number]), sum(held[place] / pairs_with[place[0]] for place in places)
                options.append(((size, crowding) if even_first else (crowding, size), rng.random(), number, places))
        if options:
            *_, number, places = min(options)
            sets[number].append(pair)
            held.update(places)
    return sets


def _deal_components(contents: list[list[Pair]], count: int, rng: Random) -> list[int]:
    """The fold in whose test each lies. Those of one pair are spread over the folds as evenly as they allow."""
    turns, sizes = [0] * len(contents), [0] * count
    dealt: dict[Pair, list[int]] = defaultdict(lambda: [0] * count)
    for component in sorted(rng.sample(range(len(contents)), len(contents)), key=lambda each: -len(contents[each])):
        crowding = map(sum, zip(*(dealt[pair] for pair in contents[component]), strict=True))
        turn = turns[component] = min(zip(crowding, sizes, range(count), strict=True))[-1]
        sizes[turn] += 1
        for pair in contents[component]:
            dealt[pair][turn] += 1
    return turns


class _Placement:
    """The split of each component in one fold."""

    def __init__(self, contents: list[list[Pair]], held_out: dict[Pair, SplitName], in_turn: list[SplitName]) -> None:
        self._contents, self._held_out, self.split_of = contents, held_out, in_turn
        self._components_of: dict[Pair, list[int]] = defaultdict(list)
        for component, pairs in enumerate(contents):
            if len(homes := set(map(self._home, pairs))) == 1 and homes != {"train"}:
                self.split_of[component] = homes.pop()
            for pair in pairs:
                self._components_of[pair].append(component)
        self._counts = Counter((pair, split) for pairs, split in zip(contents, in_turn, strict=True) for pair in pairs)
        seen = sorted(self._components_of.keys() - held_out.keys())
        for pair in (*held_out, *seen):
            self._supply(pair, self._home(pair))
        for split in ("val", "test"):
            if not any(self._counts[pair, split] for pair in seen):
                next((pair for pair in seen if self._supply(pair, split)), None)

    def admits(self, pair: Pair, split: SplitName) -> bool:
        """A held-out pair is barred from the other splits, and a seen one from all unless train has it."""
        home = self._home(pair)
        return split == home or (home == "train" and self._counts[pair, "train"] > 0)

    def _home(self, pair: Pair) -> SplitName:
        return self._held_out.get(pair, "train")

    def _supply(self, pair: Pair, split: SplitName) -> bool:
        """Give a split a picture of a pair if it has none, unless that takes the last of another from its home."""
        for component in () if self._counts[pair, split] else self._components_of[pair]:
            pairs, source = self._contents[component], self.split_of[component]
            if all(self._home(other) != source or self._counts[other, source] > 1 for other in pairs):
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


def subset(whole: Split, rows: list[int]) -> Subset:
    labels = tuple(whole.labels[row] for row in rows)
    return Subset(
        paths=tuple(whole.paths[row] for row in rows),
        digests=tuple(whole.digests[row] for row in rows),
        labels=labels,
        pairs=tuple(sorted(set(labels))),
        groups=tuple(whole.groups[row] for row in rows) if whole.groups else (),
        whole=replace(whole, labels=(), pairs=()),
        rows=tuple(rows),
    )


def _is_usable(fold: Dataset) -> bool:
    names, seen = fold.vocabulary, set(fold.vocabulary.seen)
    has_every_name = len({name for pair in seen for name in enumerate(pair)}) == len(names.states) + len(names.objects)
    scored = [set(fold.splits[name].pairs) for name in SPLITS[1:]]
    return has_every_name and all(pairs & seen and pairs - seen for pairs in scored)
