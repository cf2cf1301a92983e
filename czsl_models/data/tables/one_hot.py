"""Tables with a column of 0 and 1 for each class, such as Roboflow's _classes.csv."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from czsl_models.data.dataset import prompt_text
from czsl_models.data.files.discovery import ROBOFLOW_STEM, split_of_table
from czsl_models.data.findings import Findings, first_few, printable
from czsl_models.data.spellings import are_pairs, cut_names, tidy
from czsl_models.data.tables.cells import as_cell
from czsl_models.data.tables.columns import EveryColumn, HeaderError, LabelColumns, PathColumn, find_columns, role_of
from czsl_models.data.tables.raw_table import BAD_ROWS, RawRow, RawTable
from czsl_models.data.tables.reading import read_table

YES = {"1", "1.0", "true"}
NO = {"0", "0.0", "false", ""}
MARKS = YES | NO
LABEL_FLAGS = {"object_column", "pair_column"}

ClassNames = dict[str, dict[str, str]]  # for each role, such as `state`, the name that each of its classes stands for


def read_one_hot(path: Path, config: LabelColumns, findings: Findings) -> RawTable | None:
    """The table with the names of each row's classes, or None if its rows mark no classes."""
    if config.pair_column is not None or len(config.state_column) > 1 or len(config.label) > 1:
        return None
    table = read_table(path, EveryColumn(path_column=config.path_column), findings)
    classes = _classes(table, config)
    marked = [[name for name in classes if _cell(record, name).lower() in YES] for record in table.records]
    if not any(marked):
        return None

    header = ["" if name in classes else name for name in table.header]
    without_labels = PathColumn(**config.model_dump(include=set(PathColumn.model_fields) - LABEL_FLAGS))
    columns = find_columns(header, without_labels)
    class_names = _names_by_flags(classes, config, findings)
    if class_names is None:
        is_only_classes = len(classes) > 1 and len(columns) == sum(map(bool, header))
        class_names = _names_without_flags(classes, marked, config, path, is_only_classes)
    if not class_names:
        return None
    repeated = [name for name, count in Counter(classes).items() if count > 1]
    if repeated:
        raise HeaderError(f"two columns have the header {repeated[0]!r}. Rename one.")

    label_cells = {role: _label_cells(name_of, marked) for role, name_of in class_names.items()}
    records = []
    for number, record in enumerate(table.records):
        odd = [name for name in classes if _cell(record, name).lower() not in MARKS]
        if odd:
            findings.faults.add(BAD_ROWS, f"{record.place}: {odd[0]} is {_cell(record, odd[0])[:40]!r}, not 0 or 1")
            continue
        cells = {role: _cell(record, header[position]) for role, position in columns.items()}
        cells["path"] = record.cells["path"]
        cells |= {role: label_cells[role][number] for role in class_names}
        records.append(RawRow(record.place, cells))

    columns |= {role: position for position, role in enumerate(class_names, len(header))}
    has_cut_pairs = len(class_names) == 2 and not (config.state_column or config.object_column)
    return RawTable([*header, *class_names], columns, records, has_cut_pairs)


def _label_cells(name_of: dict[str, str], marked: list[list[str]]) -> list[str]:
    """Each row's cell in one column of labels. A row that marks none is unknown, unless the column holds sets."""
    labels = [[name_of[name] for name in classes if name in name_of] for classes in marked]
    holds_sets = any(len(names) > 1 for names in labels)
    return [as_cell(names) if names or holds_sets else "" for names in labels]


def _cell(record: RawRow, column: str) -> str:
    return record.cells.get(role_of(column), "")


def _classes(table: RawTable, config: LabelColumns) -> list[str]:
    """The columns in which most cells that are not empty hold 0 or 1."""

    def is_class(name: str) -> bool:
        cells = [_cell(record, name).lower() for record in table.records if _cell(record, name)]
        return 2 * sum(cell in MARKS for cell in cells) >= len(cells)

    taken = {"", table.header[table.columns["path"]], config.split_column, config.group_column}
    return [name for name in table.header if name not in taken and is_class(name)]


def _names_by_flags(classes: list[str], config: LabelColumns, findings: Findings) -> ClassNames | None:
    """The classes that the flags give each role. None if there is no such flag, and empty if one names no class."""
    if config.label:
        listed = _named(config.label[0], classes, findings)
        return {"label": {name: name for name in listed}} if listed else {}
    flags = {"state": "".join(config.state_column), "object": config.object_column}
    named = {role: _named(flag, classes, findings) for role, flag in flags.items() if flag}
    if not named:
        return None
    if not all(named.values()):
        return {}
    rest = [name for name in classes if not any(name in names for names in named.values())]
    return {role: {name: name for name in named.get(role, rest)} for role in flags}


def _names_without_flags(
    classes: list[str], marked: list[list[str]], config: LabelColumns, path: Path, is_only_classes: bool
) -> ClassNames:
    """Take the classes as pairs or as one label, by how many a row usually marks. Empty if they may be no labels."""
    usual_count = mode(len(names) for names in marked if names)
    is_roboflow = path.stem.lower() == ROBOFLOW_STEM
    pairs = {name: names for name, names in cut_names(classes).items() if len(names) == 2}
    if is_roboflow and usual_count == 1 and pairs and _are_classes_pairs(classes, path, config):
        roles = config.pair_order.split("/")
        return {role: {name: names[roles.index(role)] for name, names in pairs.items()} for role in ("state", "object")}
    if usual_count == 2 and len(config.known) != 1:
        raise HeaderError(_ask_for_states(classes, marked))
    return {"label": {name: name for name in classes}} if is_roboflow or is_only_classes else {}


def _are_classes_pairs(classes: list[str], path: Path, config: LabelColumns) -> bool:
    """Roboflow's table of one split lists only that split's classes, so those of the others count too."""
    if config.folder_order or config.known:
        return len(config.known) != 1
    names = set(classes)
    if split_of_table(path):
        for table in path.resolve().parents[1].glob(f"*/{path.name}"):
            names.update(read_table(table, EveryColumn(path_column=config.path_column), Findings()).header[1:])
    return are_pairs(cut_names(names).values())


def _named(flag: str, classes: list[str], findings: Findings) -> list[str]:
    """The classes that a flag lists. One split's table may lack a class that the others have."""
    wanted = {prompt_text(tidy(name)): name for name in flag.split(",") if name.strip()}
    keys = {name: prompt_text(tidy(name)) for name in classes}
    for key in sorted(wanted.keys() - keys.values()):
        findings.warnings.add("the table has no column of 0 and 1 with these names", wanted[key])
    return [name for name, key in keys.items() if key in wanted]


def _ask_for_states(classes: list[str], marked: list[list[str]]) -> str:
    ask = (
        "it has a column of 0 and 1 for each class, and does not say which are the states. "
        "If the classes are all of one label, list them in --label."
    )
    groups = _two_groups([names for names in marked if len(names) == 2])
    if groups:
        flags = [f"--state-column {printable(shlex.quote(','.join(sorted(group))))}" for group in groups]
        return "\n  ".join([f"{ask} Otherwise give the one of these that lists the states:", *flags])
    return f"{ask} Otherwise list the states, as in --state-column red,green. The classes are {first_few(classes, 50)}."


def _two_groups(pairs: Sequence[list[str]]) -> tuple[set[str], set[str]] | None:
    """Divide the classes so that each row marks one of each group, if there is just one way to do so."""
    partners: dict[str, set[str]] = {}
    for one, other in pairs:
        partners.setdefault(one, set()).add(other)
        partners.setdefault(other, set()).add(one)
    first: set[str] = set()
    second: set[str] = set()
    grown = set(sorted(partners)[:1])  # from one class, by taking in its partners' partners
    while grown != first:
        first = grown
        second = {other for name in first for other in partners[name]}
        grown = {other for name in second for other in partners[name]}
    return (first, second) if first and first.isdisjoint(second) and len(first | second) == len(partners) else None
