"""A folder's tables as one listing. A table with no labels, such as a competition's test.csv, is left out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from czsl_models.data.findings import Findings, printable
from czsl_models.data.listing import Listing
from czsl_models.data.readers.columns import HeaderError, LabelColumns, NoLabelsError, label_roles
from czsl_models.data.readers.discovery import Part, consistent
from czsl_models.data.readers.labels import as_listing, read_label_table
from czsl_models.data.readers.records import Table
from czsl_models.errors import InputError

UNLABELLED = "these tables have no labels, and are left out. `czsl predict MODEL TABLE` labels their pictures"


def read_parts(
    folder: Path, parts: list[Part], config: LabelColumns, findings: Findings, keep_split: bool
) -> tuple[Listing, list[Part]]:
    """The listing, and the parts that it comes from. If there are several, each finding names its table."""
    names = {part.table: printable(str(part.table.relative_to(folder))) for part in parts}
    notes = {part.table: Findings() for part in parts}
    tables: dict[Path, Table] = {}
    for path, split in parts:
        with _naming(names[path]):
            if split == parts[0].split:
                tables[path] = read_label_table(path, config, notes[path])
            elif table := _read_if_labelled(path, tables[parts[0].table], config, notes[path]):
                tables[path] = table
    labelled = parts if len(tables) == len(parts) else consistent([part for part in parts if part.table in tables])
    listings = []
    for part in labelled:
        with _naming(names[part.table]):
            listing = as_listing(part, tables[part.table], config, notes[part.table], keep_split)
        prefix = f"{names[part.table]}, " if len(parts) > 1 else ""
        findings.include(notes[part.table], prefix)
        listings.append(replace(listing, rows=[row._replace(place=prefix + row.place) for row in listing.rows]))
    for path in sorted(names.keys() - tables.keys()):
        findings.warnings.add(UNLABELLED, names[path])
    if len(listings) == 1:
        return replace(listings[0], name=folder.resolve().name), labelled
    rows = [row for listing in listings for row in listing.rows]
    return Listing(folder.resolve().name, rows, order=listings[0].order, headers=listings[0].headers), labelled


def _read_if_labelled(path: Path, first: Table, config: LabelColumns, findings: Findings) -> Table | None:
    """The table, or None if it lacks the columns of labels that the `first` has, or leaves them empty."""
    labels = label_roles(first.columns) or ["pair"]
    try:
        table = read_label_table(path, config, findings)
    except NoLabelsError as error:
        if len(set(error.header) - {"", *first.header}) >= len(labels):  # these may be labels under other headers
            raise
        return None
    if label_roles(table.columns) != label_roles(first.columns):
        raise HeaderError("its columns of labels are not those of the first table. Give them the same headers.")
    is_empty = table.records and not any(record.cells[role] for record in table.records for role in labels)
    return None if is_empty else table


@contextmanager
def _naming(table: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{table}: {error}") from None
