"""What an experiment makes of a table: one state and one object for each picture. Only here is other data refused."""

from dataclasses import replace

from czsl_models.data.dataset import SPLITS, Dataset, Split, SplitName, Vocabulary
from czsl_models.data.findings import Findings, first_few, printable
from czsl_models.data.listing import Listing, NamedPair
from czsl_models.data.tables.raw_table import SKIPPED_ROWS

NO_PAIRS = "an experiment needs one state and one object for each picture, and `czsl fit` takes any columns"
INCOMPLETE = (
    "an experiment needs a state and an object in each row. Leave these out with --skip-bad-rows, or use `czsl fit`"
)
BAD_SPLITS = "these rows have no split. Repair them, or leave them out with --skip-bad-rows"


def take_pairs(listing: Listing, skip_bad: bool, findings: Findings) -> Listing:
    """The rows that an experiment can use: each has a state and an object, and a split if the others have one.

    Args:
        listing: Rows whose labels have been read. If its columns are not a state and an object, no row is taken.
        skip_bad: Whether the other rows get only a warning.
        findings: Receives what is wrong.
    """
    reasons = _why_no_pairs(listing)
    if reasons:
        for reason in reasons:
            findings.obstacles.add(NO_PAIRS, reason)
        return Listing(listing.name, [], listing.kind, order=listing.order)
    rows = []
    for row in listing.rows:
        unknown = [header for header, names in zip(listing.headers, row.labels, strict=True) if not names]
        fault = ", and ".join(f"the {header} is empty or unknown" for header in unknown) or row.split_fault
        case = f"{row.place or row.path}: {fault}"
        if not fault:
            rows.append(row)
        elif skip_bad:
            findings.warnings.add(SKIPPED_ROWS, case)
        elif unknown:
            findings.obstacles.add(INCOMPLETE, case)
        else:
            findings.faults.add(BAD_SPLITS, case)
    return replace(listing, rows=rows)


def _why_no_pairs(listing: Listing) -> list[str]:
    headers = listing.headers
    if len(headers) == 1:
        return [f"it has one label, {headers[0]!r}. If its names are pairs, give --pair-column or --folder-order"]
    if len(headers) > 2:
        return [f"it has {len(headers)} columns of labels: {first_few(headers)}"]
    reasons = []
    for position, column in enumerate(listing.columns):
        if column.kind == "set":
            examples = (row for row in listing.rows if len(row.labels[position] or ()) > 1)
            shown = next((f", such as {row.cells[position]!r} ({row.place or row.path})" for row in examples), "")
            reasons.append(f"the column {column.header!r} holds sets of names{shown}")
    return reasons


def assemble(listing: Listing) -> Dataset:
    """The data set of rows that each have a pair. Those without a split are left out."""
    named = {row.pair for row in listing.rows}.union(*listing.pairs.values())
    states = tuple(sorted({state for state, _ in named}))
    objects = tuple(sorted({obj for _, obj in named}))
    state_at = {state: position for position, state in enumerate(states)}
    object_at = {obj: position for position, obj in enumerate(objects)}

    def numbered(pair: NamedPair) -> tuple[int, int]:
        return state_at[pair[0]], object_at[pair[1]]

    def gather(name: SplitName) -> Split:
        rows = [row for row in listing.rows if row.split == name]
        split = listing.pictures(rows).labelled([numbered(row.pair) for row in rows])
        listed_pairs = map(numbered, listing.pairs.get(name, ()))  # a benchmark's, which may have no pictures
        return replace(split, pairs=tuple(sorted({*split.pairs, *listed_pairs})))

    splits = {name: gather(name) for name in SPLITS}
    return Dataset(
        printable(listing.name),
        Vocabulary(states, objects, splits["train"].pairs),
        splits,
        synthetic=listing.kind == "synthetic",
        benchmark=listing.kind == "benchmark",
    )
