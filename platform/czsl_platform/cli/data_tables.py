"""What `czsl data` shows of a data set and of its audit."""

from collections import Counter
from pathlib import Path
from statistics import median_low

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from czsl_models.data.dataset import Dataset, Pair, Split
from czsl_models.data.findings import Notes, first_few, printable
from czsl_models.data.label_table import Column
from czsl_models.data.load import Examination, Survey, advice_on_order, names_read
from czsl_models.io.archive_paths import with_origins
from czsl_platform.cli.output import out, print_rows, print_text
from czsl_platform.runs.records import AuditSummary, Place

MOST_CELLS, LONGEST_SIDE = 400, 40  # of a grid that is shown
COMMONEST_SHOWN = 5
KINDS = {"one": "one name", "set": "any number of names", "ordered": "one step on a scale"}
STYLES = {"S": "green", "V": "yellow", "T": "cyan", "VT": "magenta"}

FINDINGS_SHOWN = 20  # of each kind in an audit


def summary(survey: Survey) -> dict[str, object]:
    """What `czsl data check --json` prints."""
    table, findings = survey.table, survey.findings
    dataset = survey.examination.dataset
    obstacles = survey.examination.findings.obstacles  # to an experiment
    if any(dataset.splits.values()):
        states = dataset.vocabulary.states
        objects = dataset.vocabulary.objects
    else:
        states = table.columns[0].names if len(table.columns) > 1 else ()
        objects = table.columns[-1].names
    return {
        "pictures": len(table),
        "columns": {
            column.header: {
                "kind": column.kind,
                "names": _pictures_by_name(column),
                "unknown": column.values.count(None),
            }
            for column in table.columns
        },
        "uses": {
            "fit": {"possible": not (findings.faults or findings.obstacles), "obstacles": _listed(findings.obstacles)},
            "experiments": {"possible": not (findings.faults or obstacles), "obstacles": _listed(obstacles)},
        },
        "states": len(states),
        "objects": len(objects),
        "state_names": states,
        "object_names": objects,
        "splits": {name: _counts(dataset, split) for name, split in dataset.splits.items()},
        "synthetic": table.synthetic,
        "fingerprint": None if findings.faults else (table if obstacles else dataset).fingerprint,
        "faults": _listed(findings.faults),
        "warnings": _listed(findings.warnings),
    }


def print_survey(survey: Survey) -> None:
    """The pairs and the split if the data has them, and otherwise its columns; and then what it can be used for."""
    table, examination = survey.table, survey.examination
    if any(examination.dataset.splits.values()):
        print_counts(examination)
        _print_pairs(examination.dataset)
    else:
        out.print(f"{table.title}: {len(table):,} pictures", style="bold")
        for column in table.columns:
            print_text(_described(column))
        if examination.order:
            print_text(advice_on_order(examination.order))
    if survey.findings.faults:
        return
    uses = {
        "`czsl fit`": survey.findings.obstacles,
        "Experiments, such as `czsl sweep`,": examination.findings.obstacles,
    }
    for use, obstacles in uses.items():
        lines = [f"{use} cannot use this data:", *obstacles.paragraphs(COMMONEST_SHOWN)]
        print_text("\n".join(lines) if obstacles else f"{use} can use this data.")


def _described(column: Column) -> str:
    counts = _pictures_by_name(column)
    names = list(counts) if column.kind == "ordered" else sorted(counts, key=lambda name: -counts[name])
    listed = first_few([f"{name} ({counts[name]:,})" for name in names], LONGEST_SIDE)
    line = f"{printable(column.header)}, {KINDS[column.kind]} of {len(names):,}: {listed}"
    for word, values in (("no name", ()), ("unknown", None)):
        count = column.values.count(values)
        if count:
            line += f"; {word}: {count:,}"
    return line


def _pictures_by_name(column: Column) -> dict[str, int]:
    counts = Counter(value for values in column.values for value in values or ())
    return {name: counts[position] for position, name in enumerate(column.names)}


def print_counts(examination: Examination) -> None:
    dataset, vocabulary = examination.dataset, examination.dataset.vocabulary
    out.print(f"{dataset.title}: {len(vocabulary.states):,} states, {len(vocabulary.objects):,} objects", style="bold")
    print_text("\n".join(names_read(vocabulary, examination.order)))
    if examination.split_was_made:
        out.print("The split was made here, from a seed.")
    table = _table("split", "pictures", "seen pairs", "unseen pairs")
    for name, split in dataset.splits.items():
        table.add_row(name, *(f"{count:,}" for count in _counts(dataset, split).values()))
    out.print(table)


def _print_pairs(dataset: Dataset) -> None:
    """The state-by-object table, in as many blocks of columns as the terminal needs; or a large one's summary."""
    states, objects = (list(map(printable, names)) for names in (dataset.vocabulary.states, dataset.vocabulary.objects))
    pictures = Counter(label for split in dataset.splits.values() for label in split.labels)
    if len(states) * len(objects) > MOST_CELLS or max(len(states), len(objects)) > LONGEST_SIDE:
        _print_long_tail(states, objects, pictures)
        return
    cells = {pair: Text(f"{pictures[pair]:,} {role}", STYLES[role]) for pair, role in _roles(dataset).items()}
    widest = max(*map(cell_len, " ".join(objects).split()), *map(len, cells.values()))  # headers wrap at spaces
    per_block = max(1, (out.width - max(map(cell_len, ["state", *states])) - 4) // (widest + 3))
    out.print("Pictures of each pair, with a row for each state. S: seen; V: unseen, in val; T: unseen, in test.")
    for start in range(0, len(objects), per_block):
        block = range(len(objects))[start : start + per_block]
        table = _table("state", *(objects[obj] for obj in block))
        for state, name in enumerate(states):
            table.add_row(Text(name), *(cells.get((state, obj), "-") for obj in block))
        out.print(table)


def _print_long_tail(states: list[str], objects: list[str], pictures: Counter[Pair]) -> None:
    """How many states, objects and pairs have few pictures, and which have the most."""
    by_state, by_object = Counter[str](), Counter[str]()
    for (state, obj), count in pictures.items():
        by_state[states[state]] += count
        by_object[objects[obj]] += count
    by_pair = [(f"{states[state]} {objects[obj]}", count) for (state, obj), count in pictures.items()]
    kinds = {"states": list(by_state.items()), "objects": list(by_object.items()), "pairs": by_pair}
    out.print(f"{len(pictures):,} of the {len(states) * len(objects):,} possible pairs have pictures.")
    table = _table("", "in all", "with 1 picture", "2 to 9", "10 or more", "median pictures")
    for kind, named in kinds.items():
        counts = [count for _, count in named]
        bands = counts.count(1), sum(1 < count < 10 for count in counts), sum(count >= 10 for count in counts)
        table.add_row(kind, *(f"{figure:,}" for figure in (len(counts), *bands, median_low(counts))))
    out.print(table)
    for kind, named in kinds.items():
        commonest = sorted(named, key=lambda item: (-item[1], item[0]))[:COMMONEST_SHOWN]
        print_text(f"Commonest {kind}: {', '.join(f'{name} ({count:,})' for name, count in commonest)}")


def _roles(dataset: Dataset) -> dict[Pair, str]:
    """For each pair its letters, which are the keys of `STYLES`."""
    val, test = set(dataset.splits["val"].pairs), set(dataset.splits["test"].pairs)
    held_out = dict.fromkeys(val, "V") | dict.fromkeys(test, "T") | dict.fromkeys(val & test, "VT")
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


def print_audit(audit: AuditSummary, page: Path) -> None:
    suspects = [
        (
            with_origins(suspect.path),
            f"{suspect.state} {suspect.object}".strip(),
            f"{suspect.suggested_state} {suspect.suggested_object}".strip(),
        )
        for suspect in audit.suspects
    ]
    copies = [(_place(copy.first), _place(copy.second), f"{copy.similarity:.3f}") for copy in audit.near_copies]
    out.print(f"{audit.data}: {audit.pictures:,} pictures", style="bold")
    _print_findings("Labels to check, the likeliest mistakes first", ("picture", "label", "suggested"), suspects)
    _print_findings("Near copies", ("picture", "its copy", "similarity"), copies)
    if copies:
        groups = len({copy.first.path for copy in audit.near_copies})
        across = sum(copy.first.split != copy.second.split for copy in audit.near_copies)
        out.print(f"Pictures that have copies: {groups:,}. Copies in another split than their picture: {across:,}.")
    print_text(f"Thumbnails: {page}")


def _place(picture: Place) -> str:
    where = ", ".join(filter(None, (picture.split, picture.group)))
    return with_origins(f"{picture.path} ({where})" if where else picture.path)


def _print_findings(title: str, header: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    more = "; --json lists them all" if len(rows) > FINDINGS_SHOWN else ""
    print_text(f"{title}: {len(rows):,}{more}")
    if rows:
        print_rows(header, rows[:FINDINGS_SHOWN])
