"""Adding pictures to an earlier split, in which every old picture and pair stays where it was."""

from collections import Counter, defaultdict
from random import Random

from czsl_models.data.config import ShareConfig
from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.findings import Findings
from czsl_models.data.listing import NamedPair, PictureRow
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.plan import HELD_OUT, SplitPlan
from czsl_models.errors import InputError

PairSplits = dict[NamedPair, list[SplitName]]  # the splits that have each pair, with train first


def extend_split(
    rows: list[PictureRow], earlier: list[PictureRow], shares: ShareConfig, seed: int, findings: Findings
) -> list[PictureRow]:
    """Give every row a split. An old picture is known by its bytes or, if it was edited, by its path.

    Args:
        rows: The old pictures and the new ones, checked.
        earlier: The rows of the split to keep.
        shares: How many of the new pairs, and of the seen pairs' pictures, val and test each get.
        seed: Decides which.
        findings: Receives warnings of old pictures that have gone or changed.
    """
    rows = _place_old(rows, earlier, findings)
    old_splits = _splits_of_pairs(earlier)
    rng = Random(seed)
    pieces: list[list[int]] = []  # the components, each divided if the earlier split forces that
    fixed: dict[int, SplitName] = {}  # the split of each piece that has no choice
    for component in linked([row.digest for row in rows], [row.group for row in rows]):
        for split, positions in _by_required_split(component, rows, old_splits, findings).items():
            if split:
                fixed[len(pieces)] = split
            pieces.append(positions)
    contents = [Counter(rows[position].prompt_pair for position in piece) for piece in pieces]
    plan = SplitPlan(contents, rng, fixed)
    _hold_out_new_pairs(plan, old_splits, shares, rng)
    plan.add_seen_pictures(shares.seen_share, rng)
    rows = plan.apply(rows, pieces)
    for pair, now in _splits_of_pairs(rows).items():
        if pair in old_splits and ("train" in now) != ("train" in old_splits[pair]):
            heading = "old pictures are gone or have other labels, so these pairs change between seen and unseen"
            findings.warnings.add(heading, " ".join(pair))
    return rows


def _place_old(rows: list[PictureRow], earlier: list[PictureRow], findings: Findings) -> list[PictureRow]:
    by_bytes = {row.digest: row for row in earlier}
    by_path = {row.path: row for row in earlier}
    matches = [by_bytes.get(row.digest) or by_path.get(row.path) for row in rows]
    matched = {old.digest for old in matches if old}
    if not matched:
        raise InputError("it has none of the pictures of the --keep table. Give old and new pictures together.")
    for row in earlier:
        if row.digest not in matched:
            findings.warnings.add("these pictures of the kept split are not in the data, and are left out", row.where)
    for row, old in zip(rows, matches, strict=True):
        if old and old.digest != row.digest:
            findings.warnings.add("these files have changed, and stay in their split", row.where)
    return [row._replace(split=old.split) if old else row for row, old in zip(rows, matches, strict=True)]


def _splits_of_pairs(rows: list[PictureRow]) -> PairSplits:
    placed = {(row.prompt_pair, row.split) for row in rows}
    return {pair: [split for split in SPLITS if (pair, split) in placed] for pair, _ in sorted(placed)}


def _by_required_split(
    component: list[int], rows: list[PictureRow], old_splits: PairSplits, findings: Findings
) -> dict[SplitName | None, list[int]]:
    """Group a component's pictures by the split that the earlier split forces on them. None is any split."""
    allowed = {position: _allowed(rows[position], old_splits) for position in component}
    if all(len(splits) == len(SPLITS) for splits in allowed.values()):
        return {None: component}
    preferred = sorted(SPLITS, key=lambda split: sum(split not in splits for splits in allowed.values()))
    of_bytes: dict[str, SplitName] = {}  # identical files go where the most restricted of them must
    pieces: dict[SplitName | None, list[int]] = defaultdict(list)
    for position in sorted(component, key=lambda position: (not rows[position].split, len(allowed[position]))):
        best = next(split for split in preferred if split in allowed[position])
        chosen = of_bytes.setdefault(rows[position].digest, best)
        pieces[chosen].append(position)
    if len(pieces) > 1:
        heading = "these groups cannot stay whole, since their old pictures or unseen pairs are in different splits"
        group = next(filter(None, (rows[position].group for position in component)), "")
        findings.warnings.add(heading, f"{group}: {' and '.join(split for split in SPLITS if split in pieces)}")
    return pieces


def _allowed(row: PictureRow, old_splits: PairSplits) -> tuple[SplitName, ...]:
    """An old picture stays in its split, and a new one of an unseen pair goes where that pair is."""
    if row.split:
        return (row.split,)
    splits = old_splits.get(row.prompt_pair, SPLITS)
    return SPLITS if "train" in splits else tuple(splits)


def _hold_out_new_pairs(plan: SplitPlan, old_splits: PairSplits, shares: ShareConfig, rng: Random) -> None:
    """The usual share of the new pairs becomes unseen, unless train has a picture of the pair that cannot move."""
    new = sorted({pair for split in SPLITS for pair in plan.pictures[split]} - old_splits.keys())
    wanted = round(shares.unseen_share * len(new))

    def held(split: SplitName) -> int:
        return len(plan.unseen[split] - old_splits.keys())

    for pair in rng.sample(new, len(new)):
        movable = [plan.contents[component] for component in plan.components_of[pair]]
        can_leave = sum(content[pair] for content in movable) == plan.pictures["train"][pair]
        spares_old_pairs = all(
            other not in old_splits or plan.pictures["train"][other] > sum(content[other] for content in movable)
            for other in set().union(*movable)
        )
        for split in sorted(HELD_OUT, key=held):
            if can_leave and spares_old_pairs and held(split) < wanted:
                plan.hold_out(pair, split)
