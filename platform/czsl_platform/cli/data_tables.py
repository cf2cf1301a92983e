"""What `czsl data` shows of a data set."""

from collections import Counter

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from czsl_models.data.dataset import Dataset, Pair, Split
from czsl_models.data.findings import Notes, printable
from czsl_models.data.load import Examination
from czsl_platform.cli.output import out

LARGEST_GRID = 2_500  # cells; past this, a state gets one line of totals
STYLES = {"S": "green", "V": "yellow", "T": "cyan", "VT": "magenta"}


def summary(examination: Examination) -> dict[str, object]:
    dataset = examination.dataset
    return {
        "states": len(dataset.vocabulary.states),
        "objects": len(dataset.vocabulary.objects),
        "state_names": dataset.vocabulary.states,
        "object_names": dataset.vocabulary.objects,
        "splits": {name: _counts(dataset, split) for name, split in dataset.splits.items()},
        "synthetic": dataset.synthetic,
        "fingerprint": None if examination.findings.faults else dataset.fingerprint,
        "faults": _listed(examination.findings.faults),
        "warnings": _listed(examination.findings.warnings),
    }


def print_counts(examination: Examination) -> None:
    dataset, vocabulary = examination.dataset, examination.dataset.vocabulary
    out.print(f"{dataset.title}: {len(vocabulary.states):,} states, {len(vocabulary.objects):,} objects", style="bold")
    out.print("\n".join(examination.names_read()), soft_wrap=True)
    if examination.split_was_made:
        out.print("The split was made here, from a seed.")
    table = _table("split", "pictures", "seen pairs", "unseen pairs")
    for name, split in dataset.splits.items():
        table.add_row(name, *(f"{count:,}" for count in _counts(dataset, split).values()))
    out.print(table)


def print_pairs(dataset: Dataset) -> None:
    """The state-by-object table, in as many blocks of columns as the terminal needs."""
    states, objects = (list(map(printable, names)) for names in (dataset.vocabulary.states, dataset.vocabulary.objects))
    roles = _roles(dataset)
    if len(states) * len(objects) > LARGEST_GRID:
        _print_totals(states, roles)
        return
    pictures = Counter(label for split in dataset.splits.values() for label in split.labels)
    cells = {pair: Text(f"{pictures[pair]:,} {role}", STYLES[role]) for pair, role in roles.items()}
    widest = max(*map(cell_len, " ".join(objects).split()), *map(len, cells.values()))  # headers wrap at spaces
    per_block = max(1, (out.width - max(map(cell_len, ["state", *states])) - 4) // (widest + 3))
    out.print("Pictures of each pair, with a row for each state. S: seen; V: unseen, in val; T: unseen, in test.")
    for start in range(0, len(objects), per_block):
        block = range(len(objects))[start : start + per_block]
        table = _table("state", *(objects[obj] for obj in block))
        for state, name in enumerate(states):
            table.add_row(Text(name), *(cells.get((state, obj), "-") for obj in block))
        out.print(table)


def _print_totals(states: list[str], roles: dict[Pair, str]) -> None:
    totals = Counter((state, letter) for (state, _), role in roles.items() for letter in role)
    out.print("There are too many pairs to show each. Objects that each state is paired with:")
    table = _table("state", "seen", "unseen in val", "unseen in test")
    for state, name in enumerate(states):
        table.add_row(Text(name), *(f"{totals[state, letter]:,}" for letter in "SVT"))
    out.print(table)


def _roles(dataset: Dataset) -> dict[Pair, str]:
    val, test = set(dataset.splits["val"].pairs), set(dataset.splits["test"].pairs)
    held_out = {pair: "V" * (pair in val) + "T" * (pair in test) for pair in val | test}
    return held_out | dict.fromkeys(dataset.vocabulary.seen, "S")


def _counts(dataset: Dataset, split: Split) -> dict[str, int]:
    seen = len(set(split.pairs) & set(dataset.vocabulary.seen))
    return {"images": len(split), "seen_pairs": seen, "unseen_pairs": len(split.pairs) - seen}


def _listed(notes: Notes) -> list[dict[str, object]]:
    return [{"message": heading, "cases": cases} for heading, cases in notes.cases.items()]


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(Text(first), overflow="fold")
    for header in others:
        table.add_column(Text(header), justify="right", overflow="fold")
    return table
