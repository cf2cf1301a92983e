"""Making a compositional split: some pairs are held out whole, and the rest give some pictures to val and test.

Pictures that share a group or have identical bytes are linked. Each connected component stays whole, in one split.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from random import Random

from czsl_models.data.config import ShareConfig
from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.listing import NamedPair, Row
from czsl_models.data.splits.components import linked
from czsl_models.errors import InputError

HELD_OUT: tuple[SplitName, ...] = ("val", "test")

# The search is greedy, and an early choice can block later ones, so it is repeated: more often for smaller data.
FEWEST_ATTEMPTS, MOST_ATTEMPTS, ROWS_IN_ALL_ATTEMPTS = 5, 200, 200_000


def make_split(rows: list[Row], shares: ShareConfig, seed: int) -> list[Row]:
    """Give every row a split. The outcome depends on the seed, labels, groups and bytes, but not on order or paths."""
    components = linked([row.digest for row in rows], [row.group for row in rows])
    contents = [Counter(_label(rows[position]) for position in component) for component in components]
    plan = _search(contents, shares, Random(seed))
    splits = {
        position: split for component, split in zip(components, plan.split_of, strict=True) for position in component
    }
    return [row._replace(split=splits[position]) for position, row in enumerate(rows)]


def _label(row: Row) -> NamedPair:
    return row.state.lower(), row.object.lower()


class _Plan:
    """Where each component lies. All start in train, and no move takes a state or an object out of it."""

    def __init__(self, contents: list[Counter[NamedPair]], rng: Random) -> None:
        self.contents = contents
        self.split_of: list[SplitName] = ["train"] * len(contents)
        self.pictures: dict[SplitName, Counter[NamedPair]] = {split: Counter() for split in SPLITS}
        self.sizes = dict.fromkeys(SPLITS, 0)
        self.unseen: dict[SplitName, set[NamedPair]] = {split: set() for split in HELD_OUT}
        self.components_of: dict[NamedPair, list[int]] = defaultdict(list)
        for component in rng.sample(range(len(contents)), len(contents)):
            self._count(component, "train", +1)
            for pair in contents[component]:
                self.components_of[pair].append(component)
        self.seen_pairs_with = _names(self.components_of)

    def hold_out(self, pair: NamedPair, split: SplitName) -> None:
        """Make a pair unseen, with any others that only its components hold, if the rules allow it."""
        train, other_split = self.pictures["train"], self.pictures["test" if split == "val" else "val"]
        moving = self._in_train(pair)
        taken: Counter[NamedPair] = Counter()
        for component in moving:
            taken.update(self.contents[component])
        lost = [other for other, count in taken.items() if count == train[other]]
        names = _names(lost)
        loses_a_name = any(names[name] == self.seen_pairs_with[name] for name in names)
        if loses_a_name or any(other_split[other] for other in lost):
            return
        for component in moving:
            self._move(component, split)
        self.unseen[split].update(lost)
        self.seen_pairs_with.subtract(names)

    def add_seen(self, pair: NamedPair, split: SplitName, wanted: float) -> None:
        """Move a seen pair's pictures to a split: one at least, and as near to `wanted` as its components allow."""
        train, components = self.pictures["train"], self._in_train(pair)
        largest = max(components, key=lambda component: self.contents[component][pair])
        for component in sorted(components, key=lambda each: each == largest):  # the largest is best left to train
            content, moved = self.contents[component], self.pictures[split][pair]
            helps = not moved or moved + content[pair] / 2 <= wanted
            if helps and all(count < train[other] for other, count in content.items()):
                self._move(component, split)

    def seen_in(self, split: SplitName) -> int:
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


def _names(pairs: Iterable[NamedPair]) -> Counter[tuple[int, str]]:
    """How many of the pairs have each state (0, name) and each object (1, name)."""
    return Counter(name for pair in pairs for name in enumerate(pair))


def _search(contents: list[Counter[NamedPair]], shares: ShareConfig, rng: Random) -> _Plan:
    wanted = max(1, round(shares.unseen_share * len(set().union(*contents))))
    attempts = min(MOST_ATTEMPTS, max(FEWEST_ATTEMPTS, ROWS_IN_ALL_ATTEMPTS // sum(map(Counter.total, contents))))
    best, best_count = None, 0
    for attempt in range(attempts):
        plan = _Plan(contents, rng)
        _hold_out_pairs(plan, wanted, shares, rng, rare_first=attempt % 2 == 0)
        _add_seen_pictures(plan, shares.seen_share, rng)
        count = min(len(plan.unseen[split]) if plan.seen_in(split) else 0 for split in HELD_OUT)
        if count >= wanted:
            return plan
        if count > best_count:
            best, best_count = plan, count
    if best is None:
        raise InputError(_failure_reason(contents))
    return best


def _hold_out_pairs(plan: _Plan, wanted: int, shares: ShareConfig, rng: Random, rare_first: bool) -> None:
    pairs = rng.sample(sorted(plan.components_of), len(plan.components_of))
    if rare_first:  # a pair with too few components for all three splits serves best as an unseen one
        pairs.sort(key=lambda pair: len(plan.components_of[pair]) >= len(SPLITS))
    size_limit = (shares.unseen_share + shares.seen_share) * plan.sizes["train"]  # or large groups could empty train
    for pair in pairs:
        for split in sorted(HELD_OUT, key=lambda split: len(plan.unseen[split])):
            if len(plan.unseen[split]) < wanted and plan.sizes[split] < size_limit:
                plan.hold_out(pair, split)


def _add_seen_pictures(plan: _Plan, share: float, rng: Random) -> None:
    seen = sorted(+plan.pictures["train"])
    rng.shuffle(seen)
    for round_share in (0, share):  # every pair gets into both splits before any gets more
        for pair in seen:
            total = sum(plan.pictures[split][pair] for split in SPLITS)
            for split in sorted(HELD_OUT, key=plan.seen_in):
                plan.add_seen(pair, split, round_share * total)


def _failure_reason(contents: list[Counter[NamedPair]]) -> str:
    """Why no split was found, and what would allow one."""
    components_with = Counter(pair for content in contents for pair in content)
    names = _names(components_with)
    spare = sum(all(names[name] > 1 for name in enumerate(pair)) for pair in components_with)
    if spare < len(HELD_OUT):
        return (
            f"val and test each need an unseen pair whose state and object both occur in other pairs, and {spare} of "
            f"the {len(components_with)} pairs are like that. Add pictures of further combinations of the same names."
        )
    if any(len(content) > 1 for content in contents):
        return (
            "no split was found, because groups or identical files tie different pairs together: the pictures form "
            f"only {len(contents):,} sets that must each stay whole. Use finer groups, or remove the group column."
        )
    if sum(count - 1 for count in components_with.values()) < len(HELD_OUT):
        return (
            "val and test each need a picture of a seen pair, and the pairs have none to spare; a group, or a set "
            "of identical files, counts as one picture. Add pictures, or use finer groups."
        )
    return (
        "no two pairs were found that can be held out while every state and object stays in train, with seen "
        "pictures left over for val and test. Add further combinations, with three or more pictures each."
    )
