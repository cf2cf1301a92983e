"""Tables with a column of 0 and 1 for each state and each object, such as Roboflow's _classes.csv."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from czsl_models.data.config import SourceConfig
from czsl_models.data.dataset import prompt_text
from czsl_models.data.findings import Findings, printable, some
from czsl_models.data.readers.columns import EveryColumn, HeaderError, PathColumn, find_columns, role_of
from czsl_models.data.readers.discovery import CLASSES
from czsl_models.data.readers.names import cut_names, tidy
from czsl_models.data.readers.records import BAD_ROWS, Record, Table
from czsl_models.data.readers.tables import read_table

YES, NO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}
MARKS = YES | NO


def read_one_hot(path: Path, config: SourceConfig, findings: Findings) -> Table | None:
    """The table with a state and an object in each row, or None if its rows mark no classes."""
    table = read_table(path, EveryColumn(path_column=config.path_column), findings)
    classes = _classes(table, config)
    marked = [[name for name in classes if _cell(record, name).lower() in YES] for record in table.records]
    if not any(marked) or (sides := _sides(classes, marked, config, path, findings)) is None:
        return None
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise HeaderError(f"two columns have the header {repeated[0]!r}. Rename one.")
    others = ["" if name in classes else name for name in table.header]
    columns = find_columns(
        others, PathColumn(**config.model_dump(include={"path_column", "split_column", "group_column"}))
    )
    records = []
    for record, names in zip(table.records, marked, strict=True):
        labels = {role: [side[name] for name in names if name in side] for role, side in sides.items()}
        if faults := _faults(record, classes, labels):
            findings.faults.add(BAD_ROWS, f"{record.place}: {', and '.join(faults)}")
        else:
            cells = record.cells | {
                role: _cell(record, table.header[at]) for role, at in columns.items() if role != "path"
            }
            records.append(Record(record.place, cells | {role: found[0] for role, found in labels.items()}))
    return Table(others, columns, records, has_cut_pairs=not (config.state_column or config.object_column))


def _cell(record: Record, column: str) -> str:
    return record.cells.get(role_of(column), "")


def _classes(table: Table, config: SourceConfig) -> list[str]:
    """The columns in which most cells that are not empty hold 0 or 1."""

    def is_class(name: str) -> bool:
        cells = [cell.lower() for each in table.records if (cell := _cell(each, name))]
        return 2 * sum(cell in MARKS for cell in cells) >= len(cells)

    taken = {"", table.header[table.columns["path"]], config.split_column, config.group_column}
    return [name for name in table.header if name not in taken and is_class(name)]


def _sides(
    classes: list[str], marked: list[list[str]], config: SourceConfig, path: Path, findings: Findings
) -> dict[str, dict[str, str]] | None:
    """For the state and for the object, the name that each column gives it."""
    flags = {"state": config.state_column, "object": config.object_column}
    if any(flags.values()):
        named = {role: _named(flag, classes, findings) for role, flag in flags.items() if flag}
        rest = [name for name in classes if not any(name in names for names in named.values())]
        return {role: {name: name for name in named.get(role, rest)} for role in flags} if all(named.values()) else None
    usual = Counter(len(names) for names in marked if names).most_common(1)[0][0]
    is_roboflow = path.stem.lower() == CLASSES
    pairs = {name: parts for name, parts in cut_names(classes).items() if len(parts) == 2}
    if is_roboflow and usual == 1 and pairs:  # each class is a pair, which is divided as a folder's name is
        roles = (config.folder_order or "state/object").split("/")
        return {role: {name: parts[at] for name, parts in pairs.items()} for at, role in enumerate(roles)}
    if is_roboflow or usual == 2:
        raise HeaderError(_ask_for_states(classes, marked, usual))
    return None


def _named(flag: str, classes: list[str], findings: Findings) -> list[str]:
    """The classes that a flag lists. One split's table may lack a class that the others have."""
    wanted = {prompt_text(tidy(name)): name for name in flag.split(",") if name.strip()}
    found = {name: prompt_text(tidy(name)) for name in classes}
    for key in sorted(wanted.keys() - found.values()):
        findings.warnings.add("the table has no column of 0 and 1 with these names", wanted[key])
    return [name for name, key in found.items() if key in wanted]


def _faults(record: Record, classes: list[str], labels: dict[str, list[str]]) -> list[str]:
    odd = [name for name in classes if _cell(record, name).lower() not in MARKS]
    return [f"{name} is {_cell(record, name)[:40]!r}, not 0 or 1" for name in odd] or [
        f"it marks the {role}s {some(names)}" if names else f"it marks no {role}"
        for role, names in labels.items()
        if len(names) != 1
    ]


def _ask_for_states(classes: list[str], marked: list[list[str]], usual: int) -> str:
    start = "it has a column of 0 and 1 for each class"
    if usual == 1:
        return f"{start} ({some(classes)}), and marks one for each picture. Each needs both a state and an object."
    ask = f"{start}, and does not say which are the states."
    if groups := _two_groups([names for names in marked if len(names) == 2]):
        flags = [f"--state-column {printable(shlex.quote(','.join(sorted(group))))}" for group in groups]
        return "\n  ".join([f"{ask} Give the one of these that lists them:", *flags])
    return f"{ask} List them, as in --state-column red,green,blue. The classes are {some(classes, 50)}."


def _two_groups(pairs: Sequence[list[str]]) -> tuple[set[str], set[str]] | None:
    """Divide the classes so that each row marks one of each group, if there is just one way to do so."""
    partners: dict[str, set[str]] = {}
    for one, other in pairs:
        partners.setdefault(one, set()).add(other)
        partners.setdefault(other, set()).add(one)
    first: set[str] = set()
    second: set[str] = set()
    grown = set(sorted(partners)[:1])
    while grown != first:
        first = grown
        second = {other for name in first for other in partners[name]}
        grown = {other for name in second for other in partners[name]}
    return (first, second) if first and first.isdisjoint(second) and len(first | second) == len(partners) else None
