"""Finding the tables that a folder holds, and telling which of them are its labels."""

import re
from pathlib import Path
from typing import NamedTuple

from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.readers.names import SPLIT_SPELLINGS
from czsl_models.data.readers.walk import entries, folders_below, is_hidden

READ = (".csv", ".jsonl", ".parquet", ".tsv", ".xlsx")  # of two tables with one stem, the earlier is read
OTHERS = (".json", ".ndjson", ".numbers", ".ods", ".pq", ".xls", ".xlsm", ".xml")
STEMS = ("labels", "metadata")
CLASSES = "_classes"  # Roboflow's table, which is read if there is none of a usual name
DEPTH = 2  # as in data/train/metadata.csv

_WORD = "(?:labels|metadata|annotations)"
_SPLIT_STEM = re.compile(rf"(?:{_WORD}[_.-])?({'|'.join(SPLIT_SPELLINGS)})(?:[_.-]{_WORD}|-\d+-of-\d+.*)?")


class Part(NamedTuple):
    table: Path
    split: SplitName | None = None  # from the table's name or its folder's


def all_tables(folder: Path, depth: int = DEPTH) -> list[Path]:
    """Every table in and below a folder, sorted by depth and then by preferred format."""
    suffixes = (*READ, *OTHERS)
    tables = []
    for below in folders_below(folder, depth):
        names = [entry.name for entry in entries(below) if entry.name.lower().endswith(suffixes)]
        paths = [below / name for name in names if not is_hidden(name) and not name.startswith("~$")]  # Excel's lock
        tables += sorted(paths, key=lambda path: (suffixes.index(path.suffix.lower()), path))
    return [table for table in tables if not table.is_dir()]


def label_tables(folder: Path, tables: list[Path]) -> list[Part]:
    """Pick the tables of labels by their usual names: one at the top, or else one for each split."""
    readable = [table for table in tables if table.suffix.lower() in READ]
    by_name = [Part(table, split) for table in readable if (split := split_in_name(table))]
    return (
        _at_the_top(folder, readable, STEMS)
        or consistent(by_name)
        or _in_splits(folder, readable, STEMS)
        or _at_the_top(folder, readable, (CLASSES,))
        or _in_splits(folder, readable, (CLASSES,))
    )


def _at_the_top(folder: Path, tables: list[Path], stems: tuple[str, ...]) -> list[Part]:
    return [Part(table) for stem in stems for table in tables if table.parent == folder and table.stem.lower() == stem][
        :1
    ]


def _in_splits(folder: Path, tables: list[Path], stems: tuple[str, ...]) -> list[Part]:
    named = [table for table in tables if table.parent != folder and table.stem.lower() in stems]
    return consistent(
        [Part(table, split) for table in named if (split := SPLIT_SPELLINGS.get(table.parent.name.lower()))]
    )


def split_of_table(table: Path) -> SplitName | None:
    return split_in_name(table) or SPLIT_SPELLINGS.get(table.parent.name.lower())


def split_in_name(table: Path) -> SplitName | None:
    match = _SPLIT_STEM.fullmatch(table.stem.lower())
    return SPLIT_SPELLINGS[match[1]] if match else None


def consistent(parts: list[Part]) -> list[Part]:
    """Keep the parts beside the first, one format of each. If all are of one split, treat them as unsplit."""

    def place(part: Part) -> Path:
        is_in_its_split = part.table.parent.name.lower() in SPLIT_SPELLINGS
        return part.table.parents[1 if is_in_its_split else 0]

    first: dict[Path, Part] = {}
    for part in parts:
        if place(part) == place(parts[0]):
            first.setdefault(part.table.with_suffix(""), part)
    if len({part.split for part in first.values()}) == 1:
        return [Part(part.table) for part in first.values()]
    return sorted(first.values(), key=lambda part: (SPLITS.index(part.split), part.table))
