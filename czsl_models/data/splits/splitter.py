"""Making a compositional split: some pairs are held out whole, and the rest give some pictures to val and test.

Pictures that share a group or have identical bytes are linked. Each connected component stays whole, in one split.
"""

from collections import Counter
from collections.abc import Collection
from random import Random
from statistics import median

from czsl_models.data.config import ShareConfig
from czsl_models.data.dataset import SPLITS
from czsl_models.data.findings import first_few
from czsl_models.data.listing import NamedPair, PictureRow
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.plan import HELD_OUT, SplitPlan, count_names
from czsl_models.errors import InputError

# The search is greedy, and an early choice can block later ones, so it is repeated: more often for smaller data.
FEWEST_ATTEMPTS = 5
MOST_ATTEMPTS = 200
ROWS_IN_ALL_ATTEMPTS = 200_000
# If train is too small, the pairs below each of these quantiles of size in turn are held out first.
SIZE_QUANTILES = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.0)
MANY_PAIRS = 8  # among this many or more, no pair should have over a quarter of the pictures


def make_split(rows: list[PictureRow], shares: ShareConfig, seed: int) -> list[PictureRow]:
    """Give every row a split. The outcome depends on the seed, labels, groups and bytes, but not on order or paths.

    It holds out smaller pairs or fewer seen pictures if that keeps half of the pictures in train.

    Args:
        rows: Checked rows, each with a state and an object.
        shares: How many of the pairs, and of the other pairs' pictures, val and test each get.
        seed: Decides which.

    Raises:
        InputError: If no split is found. The message says what would allow one.
    """
    components = linked([row.digest for row in rows], [row.group for row in rows])
    contents = [Counter(_label(rows[position]) for position in component) for component in components]
    rng = Random(seed)
    plan = _search(contents, shares, rng)
    if plan is None:
        states, objects = (first_few(sorted({row.pair[side] for row in rows})) for side in (0, 1))
        raise InputError(f"{_failure_reason(contents)} The states read are: {states}. The objects are: {objects}.")
    if not plan.keeps_half():
        plan = _search_smaller_pairs(plan, shares, rng) or _with_fewer_seen(plan, shares, rng) or plan
    return plan.apply(rows, components)


def is_dominated(counts: Collection[int]) -> bool:
    """Whether one of many pairs has over a quarter of their pictures."""
    return len(counts) >= MANY_PAIRS and 4 * max(counts) > sum(counts)


def _label(row: PictureRow) -> NamedPair:
    state, obj = row.pair
    return state.lower(), obj.lower()


def _search(contents: list[Counter[NamedPair]], shares: ShareConfig, rng: Random) -> SplitPlan | None:
    """The first plan with enough unseen pairs, or else the one with the most. None if no plan can be scored."""
    wanted = _wanted_unseen(contents, shares)
    best = None
    best_count = 0
    for attempt in range(_attempts(contents)):
        plan = SplitPlan(contents, rng, {})
        pairs = rng.sample(sorted(plan.components_of), len(plan.components_of))
        if attempt % 2 == 0:  # a pair with too few components for all three splits serves best as an unseen one
            pairs.sort(key=lambda pair: len(plan.components_of[pair]) >= len(SPLITS))
        _hold_out(plan, pairs, wanted, shares)
        plan.add_seen_pictures(shares.seen_share, rng)
        if plan.unseen_count() >= wanted:
            return plan
        if plan.unseen_count() > best_count:
            best = plan
            best_count = plan.unseen_count()
    return best


def _search_smaller_pairs(first: SplitPlan, shares: ShareConfig, rng: Random) -> SplitPlan | None:
    """A plan in which train keeps half, by holding out ever smaller pairs in place of the first plan's.

    If the pairs are of similar sizes, the requested shares are met. Otherwise keeping half in train comes first.
    """
    contents = first.contents
    total = sum(first.sizes.values())
    cost = {  # the pictures that leave train if a pair is held out
        pair: sum(contents[component].total() for component in components)
        for pair, components in first.components_of.items()
    }
    costs = sorted(cost.values())
    wanted = _wanted_unseen(contents, shares)
    is_uneven = costs[-1] > 3 * median(costs) or sum(costs) > 1.5 * total  # a long tail, or groups that span pairs
    if is_uneven:
        rounds = max(1, _attempts(contents) // (2 * len(SIZE_QUANTILES)))
        quantiles = SIZE_QUANTILES * rounds
        fewest_in_train = total / 2
        fewest_unseen = 1
    else:
        quantiles = SIZE_QUANTILES[-2:]
        fewest_in_train = 0.0
        fewest_unseen = min(first.unseen_count(), wanted)
    best = None
    best_rank = 0, False
    for quantile in quantiles:
        plan = SplitPlan(contents, rng, {})
        small = costs[int(quantile * (len(costs) - 1))]
        shuffled = rng.sample(sorted(cost), len(cost))
        pairs = sorted(shuffled, key=lambda pair: max(cost[pair], small))  # the small ones first, still shuffled
        share_left_in_train = 1 - min(2 * shares.seen_share, 0.3)  # once val and test have their seen pictures
        plan.fewest_in_train = fewest_in_train / share_left_in_train
        _hold_out(plan, pairs, wanted, shares)
        plan.fewest_in_train = fewest_in_train
        plan.add_seen_pictures(shares.seen_share, rng)
        dominated = any(is_dominated([plan.pictures[split][pair] for pair in plan.unseen[split]]) for split in HELD_OUT)
        unseen = min(plan.unseen_count(), wanted)
        rank = unseen, not dominated
        if plan.keeps_half() and unseen >= fewest_unseen and rank > best_rank:
            best = plan
            best_rank = rank
        if best_rank == (wanted, True):
            break
    return best


def _with_fewer_seen(first: SplitPlan, shares: ShareConfig, rng: Random) -> SplitPlan | None:
    """The same unseen pairs with fewer seen pictures, so that train keeps half. None if the user has set a share."""
    if any(getattr(shares, name) != field.default for name, field in ShareConfig.model_fields.items()):
        return None
    plan = SplitPlan(first.contents, rng, {})
    half = sum(first.sizes.values()) / 2
    for split in HELD_OUT:
        for pair in sorted(first.unseen[split]):
            plan.hold_out(pair, split)
    share = (1 - half / plan.sizes["train"]) / 2
    plan.add_seen_pictures(0, rng)  # one of each pair, whatever is left
    plan.fewest_in_train = half
    plan.add_seen_pictures(share, rng)
    return plan if plan.keeps_half() and plan.unseen_count() >= first.unseen_count() else None


def _wanted_unseen(contents: list[Counter[NamedPair]], shares: ShareConfig) -> int:
    """How many unseen pairs val and test should each get."""
    return max(1, round(shares.unseen_share * len(set().union(*contents))))


def _attempts(contents: list[Counter[NamedPair]]) -> int:
    pictures = sum(content.total() for content in contents)
    return min(MOST_ATTEMPTS, max(FEWEST_ATTEMPTS, ROWS_IN_ALL_ATTEMPTS // pictures))


def _hold_out(plan: SplitPlan, pairs: list[NamedPair], wanted: int, shares: ShareConfig) -> None:
    size_limit = (shares.unseen_share + shares.seen_share) * plan.sizes["train"]  # or large groups could empty train
    for pair in pairs:
        for split in sorted(HELD_OUT, key=lambda split: len(plan.unseen[split])):
            if len(plan.unseen[split]) < wanted and plan.sizes[split] < size_limit:
                plan.hold_out(pair, split)


def _failure_reason(contents: list[Counter[NamedPair]]) -> str:
    """Why no split was found, and what would allow one."""
    components_with = Counter(pair for content in contents for pair in content)
    names = count_names(components_with)
    spare = sum(all(names[name] > 1 for name in enumerate(pair)) for pair in components_with)
    if spare < len(HELD_OUT):
        return (
            f"val and test each need an unseen pair whose state and object both occur in other pairs, and {spare} of "
            f"the {len(components_with)} pairs are like that. Add pictures of further combinations of the same names."
        )
    if any(len(content) > 1 for content in contents):
        return (
            "no split was found, because groups or copies of a picture tie different pairs together: the pictures form "
            f"only {len(contents):,} sets that must each stay whole. Use finer groups, or remove the group column."
        )
    if sum(count - 1 for count in components_with.values()) < len(HELD_OUT):
        return (
            "val and test each need a picture of a seen pair, and the pairs have none to spare; a group, or a "
            "picture with its copies, counts as one picture. Add pictures, or use finer groups."
        )
    return (
        "no two pairs were found that can be held out while every state and object stays in train, with seen "
        "pictures left over for val and test. Add further combinations, with three or more pictures each."
    )
