"""The checks of a data set's labels, copies and split, whatever its source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from czsl_models.data.dataset import SPLITS, Dataset, Kind
from czsl_models.data.findings import Findings, first_few
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.splits.splitter import is_dominated

FEW_ROWS = 4  # with more rows than this, a column whose values all differ is taken for ids
MAKE_A_SPLIT = "`czsl data split` makes a sound one in its place"


def check_learnable(listing: Listing, findings: Findings) -> None:
    """Name the columns from which a fit can learn nothing."""
    if not listing.rows:
        return
    heading = "nothing can be learned from these columns. Name others"
    for position, column in enumerate(listing.columns):
        reason = _why_unlearnable(listing, position)
        if reason:
            findings.obstacles.add(heading, f"the column {column.header!r} {reason}")


def _why_unlearnable(listing: Listing, position: int) -> str | None:
    filled = [row for row in listing.rows if row.labels[position] is not None]
    counts = Counter(name for row in filled for name in row.labels[position] or ())
    if not counts:
        return "is empty"
    if len({row.labels[position] for row in filled}) == 1:
        return f"has only the value {filled[0].cells[position]!r}"
    if len(counts) == counts.total() > FEW_ROWS:
        return "has a different value in every row, as ids or titles do"
    # The object is the last column that is not a set.
    obj = max((other for other, column in enumerate(listing.columns) if column.kind != "set"), default=-1)
    if any(row.labels[obj] for row in listing.rows) and all(row.labels[obj] is None for row in filled):
        return f"is filled in no row that has {listing.headers[obj]!r} too"
    return None


def check_copies(rows: list[PictureRow], kind: Kind, findings: Findings) -> None:
    """Find pictures that would let a model see in training what it is later scored on."""
    for one, other in _conflicts(rows, lambda row: row.digest, lambda row: row.split):
        case = f"{one.where} ({one.split}) and {other.where} ({other.split})"
        if kind == "benchmark":
            findings.warnings.add("the benchmark has identical pictures in two splits; they are kept", case)
        else:
            findings.faults.add(f"the same picture is in two splits. Remove one of each; or {MAKE_A_SPLIT}", case)
    for one, other in _conflicts(rows, lambda row: row.digest, lambda row: row.cells):
        findings.warnings.add("identical pictures have different labels", f"{one.where} and {other.where}")
    for one, other in _conflicts(rows, lambda row: row.group.lower(), lambda row: row.split):
        case = f"{one.group}: {one.place} ({one.split}) and {other.place} ({other.split})"
        findings.warnings.add(f"these groups lie in two splits, which flatters the results; {MAKE_A_SPLIT}", case)
    check_leaks(rows, kind, findings)


def check_leaks(rows: list[PictureRow], kind: Kind, findings: Findings) -> None:
    """Warn of each picture of val or test that has a near copy in train, and each of test that has one in val."""
    advice = "the published split is kept" if kind == "benchmark" else f"the split is kept, but {MAKE_A_SPLIT}"
    heading = f"these pictures have a near copy in another split, which flatters the results; {advice}"
    in_split_order = [row for split in SPLITS for row in rows if row.original and row.split == split]
    first_of_set: dict[str, PictureRow] = {}
    for row in in_split_order:
        copy = first_of_set.setdefault(row.original, row)
        if copy.split != row.split:
            findings.warnings.add(heading, f"{row.where} ({row.split}) and {copy.where} ({copy.split})")


def count_near_copies(rows: list[PictureRow], findings: Findings) -> None:
    """List the near copies of data that czsl will divide. Only a stored run can leave some of them ungrouped."""
    sets = defaultdict(list)
    for row in rows:
        if row.original:
            sets[row.original].append(row)
    is_grouped = all(
        row.group and row.group.lower() == copies[0].group.lower() for copies in sets.values() for row in copies
    )
    heading = f"{sum(map(len, sets.values())):,} pictures are near copies. "
    if is_grouped:
        heading += "Each of these groups stays in one split"
    else:
        heading += "This run does not keep each of these groups in one split, which flatters its results. "
        heading += "A new run would"
    for members in sets.values():
        findings.warnings.add(heading, first_few([row.where for row in members], shown=2))
    for one, other in _conflicts(rows, lambda row: row.original, lambda row: row.cells):
        findings.warnings.add("near copies have different labels", f"{one.where} and {other.where}")


def _conflicts(
    rows: Iterable[PictureRow], key: Callable[[PictureRow], str], value: Callable[[PictureRow], Hashable]
) -> Iterator[tuple[PictureRow, PictureRow]]:
    """Yield two rows with the same key for each conflicting value. Rows with an empty key are ignored."""
    examples: dict[str, dict[Hashable, PictureRow]] = defaultdict(dict)
    for row in rows:
        examples[key(row)].setdefault(value(row), row)
    examples.pop("", None)
    for first, *others in map(dict.values, examples.values()):
        yield from ((first, other) for other in others)


def check_split(dataset: Dataset, findings: Findings) -> None:
    """Make sure that the metrics can be computed, and point out what would make them mislead."""
    vocabulary = dataset.vocabulary
    seen = set(vocabulary.seen)
    unusable = f"the split cannot be trained and scored on; {MAKE_A_SPLIT}"
    for name, split in dataset.splits.items():
        if not split:
            findings.obstacles.add(unusable, f"{name} has no pictures")
        elif seen.isdisjoint(split.labels):
            findings.obstacles.add(unusable, f"{name} has no picture of a seen pair (one that train has)")
        elif name != "train" and seen.issuperset(split.labels):
            findings.obstacles.add(unusable, f"{name} has no picture of an unseen pair (one that train lacks)")
    for side, (role, names) in enumerate((("states", vocabulary.states), ("objects", vocabulary.objects))):
        for position in sorted(set(range(len(names))) - {pair[side] for pair in seen}):
            findings.warnings.add(f"these {role} are in no train pair, so they cannot be learned", names[position])
    if not dataset.benchmark:
        in_both = set(dataset.splits["val"].pairs) & set(dataset.splits["test"].pairs)
        for state, obj in sorted(in_both - seen):
            heading = "these unseen pairs are in both val and test, so tuning on val favours them in test"
            findings.warnings.add(heading, f"{vocabulary.states[state]} {vocabulary.objects[obj]}")


def check_shares(dataset: Dataset, findings: Findings) -> None:
    """Warn if a split that czsl made has too little in train, or is dominated by one unseen pair."""
    vocabulary = dataset.vocabulary
    seen = set(vocabulary.seen)
    train = len(dataset.splits["train"])
    total = sum(map(len, dataset.splits.values()))
    if 2 * train < total:
        heading = "train has under half of the pictures. Lower --unseen-share or --seen-share to keep more"
        findings.warnings.add(heading, f"{train:,} of {total:,}")
    for name, split in dataset.splits.items():
        unseen = Counter(label for label in split.labels if label not in seen)
        if is_dominated(unseen.values()):
            (state, obj), count = unseen.most_common(1)[0]
            heading = "one pair has over a quarter of a split's unseen pictures, and so decides much of its score"
            pair = f"{vocabulary.states[state]} {vocabulary.objects[obj]}"
            findings.warnings.add(heading, f"{pair}: {count:,} of {unseen.total():,} in {name}")
