"""A split under construction: which split each component of linked pictures is in, and the allowed moves."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from random import Random

from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.listing import NamedPair, PictureRow

HELD_OUT: tuple[SplitName, ...] = ("val", "test")


class SplitPlan:
    """The split of each component. A component starts in train, unless it is `fixed` in a split, where it stays.

    `contents` counts each component's pictures by their pair. No move takes a state or an object out of train, or
    leaves it fewer pictures than `fewest_in_train`.
    """

    def __init__(self, contents: list[Counter[NamedPair]], rng: Random, fixed: Mapping[int, SplitName]) -> None:
        self.fewest_in_train = 0.0
        self.contents = contents
        self.split_of: list[SplitName] = ["train"] * len(contents)
        self.pictures: dict[SplitName, Counter[NamedPair]] = {split: Counter() for split in SPLITS}
        self.sizes = dict.fromkeys(SPLITS, 0)
        self.components_of: dict[NamedPair, list[int]] = defaultdict(list)  # only those that may move
        for component in rng.sample(range(len(contents)), len(contents)):
            self.split_of[component] = fixed.get(component, "train")
            self._count(component, self.split_of[component], +1)
            if component not in fixed:
                for pair in contents[component]:
                    self.components_of[pair].append(component)
        self.unseen = {split: self.pictures[split].keys() - self.pictures["train"].keys() for split in HELD_OUT}
        self.seen_pairs_with = count_names(self.pictures["train"])

    def hold_out(self, pair: NamedPair, split: SplitName) -> None:
        """Make a pair unseen, with any others that only its components hold, if the rules allow it."""
        train = self.pictures["train"]
        other_split = self.pictures["test" if split == "val" else "val"]
        moving = self._in_train(pair)
        taken: Counter[NamedPair] = Counter()
        for component in moving:
            taken.update(self.contents[component])
        if self.sizes["train"] - taken.total() < self.fewest_in_train:
            return
        lost = [other for other, count in taken.items() if count == train[other]]
        names = count_names(lost)
        loses_a_name = any(names[name] == self.seen_pairs_with[name] for name in names)
        if loses_a_name or any(other_split[other] for other in lost):
            return
        for component in moving:
            self._move(component, split)
        self.unseen[split].update(lost)
        self.seen_pairs_with.subtract(names)

    def add_seen(self, pair: NamedPair, split: SplitName, wanted: float) -> None:
        """Move a seen pair's pictures to a split: one at least, and as near to `wanted` as its components allow."""
        train = self.pictures["train"]
        components = self._in_train(pair)
        largest = max(components, key=lambda component: self.contents[component][pair], default=None)
        # The largest comes last, since it is best left in train.
        for component in sorted(components, key=lambda component: component == largest):
            content = self.contents[component]
            moved = self.pictures[split][pair]
            helps = not moved or moved + content[pair] / 2 <= wanted
            has_room = self.sizes["train"] - content.total() >= self.fewest_in_train
            if helps and has_room and all(count < train[other] for other, count in content.items()):
                self._move(component, split)

    def add_seen_pictures(self, share: float, rng: Random) -> None:
        """Move about this share of each seen pair's pictures to val, and as many to test."""
        seen = sorted(pair for pair, count in self.pictures["train"].items() if count > 0)
        rng.shuffle(seen)
        for round_share in (0, share):  # every pair gets into both splits before any gets more
            for pair in seen:
                total = sum(self.pictures[split][pair] for split in SPLITS)
                for split in sorted(HELD_OUT, key=self.seen_in):
                    self.add_seen(pair, split, round_share * total)

    def apply(self, rows: list[PictureRow], components: list[list[int]]) -> list[PictureRow]:
        """Give each row the split of its component. `components` has the positions of each one's rows."""
        split_at: dict[int, SplitName] = {}
        for component, split in zip(components, self.split_of, strict=True):
            split_at.update(dict.fromkeys(component, split))
        return [row._replace(split=split_at[position]) for position, row in enumerate(rows)]

    def unseen_count(self) -> int:
        """The pairs held out for the split that has fewer; 0 if a split cannot be scored."""
        return min(len(self.unseen[split]) if self.seen_in(split) else 0 for split in HELD_OUT)

    def keeps_half(self) -> bool:
        return 2 * self.sizes["train"] >= sum(self.sizes.values())

    def seen_in(self, split: SplitName) -> int:
        """How many seen pairs val or test has pictures of."""
        return len(self.pictures[split]) - len(self.unseen[split])

    def _in_train(self, pair: NamedPair) -> list[int]:
        return [component for component in self.components_of[pair] if self.split_of[component] == "train"]

    def _move(self, component: int, split: SplitName) -> None:
        self._count(component, "train", -1)
        self._count(component, split, +1)
        self.split_of[component] = split

    def _count(self, component: int, split: SplitName, sign: int) -> None:
        for pair, count in self.contents[component].items():
            self.pictures[split][pair] += sign * count
            self.sizes[split] += sign * count


def count_names(pairs: Iterable[NamedPair]) -> Counter[tuple[int, str]]:
    """How many of the pairs have each state (0, name) and each object (1, name)."""
    return Counter(name for pair in pairs for name in enumerate(pair))
