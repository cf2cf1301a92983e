"""A stored run's data: the rows of its `split.csv`, with the files where its source has them now."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from czsl_models.data import checks
from czsl_models.data.config import TableConfig
from czsl_models.data.dataset import USUAL_HEADERS, WITH_COPIES, prompt_text
from czsl_models.data.findings import Findings
from czsl_models.data.label_table import CHOSEN, ColumnInfo
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.load import with_labels, with_pictures
from czsl_models.data.picture_checks import check_picture, check_pictures
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.readers.sources import read_source
from czsl_models.data.spellings import SPLIT_SPELLINGS
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.tables.cells import as_cell
from czsl_models.data.tables.columns import LabelColumns
from czsl_models.errors import InputError

DIGEST_START = 8  # characters of each digest, which every run records


def read_stored(table: Path, headers: Sequence[str] = USUAL_HEADERS, digests: Sequence[str] = ()) -> Listing:
    """The rows of a run's table, whose pictures need not be at their paths.

    Args:
        table: The run's `split.csv`.
        headers: Those of a fit's columns, for a table that calls them `state`, `state 2` and `object`.
        digests: The start of each picture's digest, for a table that has none.
    """
    listing = _read(table, headers, LabelColumns(finds_pictures=False))
    recorded = dict(enumerate(digests))
    rows = [
        row._replace(digest=row.digest or recorded.get(number) or check_picture(row.path).digest)
        for number, row in enumerate(listing.rows)
    ]
    return replace(listing, rows=rows)


def read_with_files(table: Path, headers: Sequence[str] = USUAL_HEADERS) -> Listing:
    """The rows of a run's table, with the digests that the files at its paths have now."""
    findings = Findings()
    listing = with_pictures(_read(table, headers, LabelColumns()), False, findings)
    _raise_faults(findings, table)
    return listing


def with_files_of(config: TableConfig, stored: Listing, *, is_split: bool, is_of_pairs: bool) -> Listing | None:
    """The stored rows with the files of a source, or None unless it still has those pictures and labels.

    Args:
        config: The source.
        stored: From `read_stored`.
        is_split: Whether a split that the source has must be the stored one.
        is_of_pairs: As in `as_stored`.
    """
    findings = Findings()
    source = read_source(config, findings, keep_split=is_split)
    source = replace(source, rows=check_pictures(source.rows, True, findings))
    for is_exact in (source.is_exact, True):  # the run may have cells such as `NA` or `red/green` as its names
        with suppress(InputError):
            rows = with_labels(replace(source, is_exact=is_exact), config, findings).rows
            restored = as_stored(rows, stored, is_of_pairs)
            if restored:
                return restored
    return None


def as_stored(rows: list[PictureRow], stored: Listing, is_of_pairs: bool = False) -> Listing | None:
    """The stored rows with the files of others, or None unless those are the same pictures with the same labels.

    The names, the groups, the split and the order stay as they were stored, even if a new run would get others.

    Args:
        rows: Checked rows with their labels.
        stored: From `read_stored`.
        is_of_pairs: Whether the run is an experiment, which has left out any row without a whole pair or a split.
    """
    unmatched = defaultdict(list)
    for row in rows:
        unmatched[_digest_and_labels(row)].append(row)
    matched = []
    for old in stored.rows:
        alike = unmatched[_digest_and_labels(old)]
        fitting = [row for row in alike if _is_placed_alike(row, old, is_of_pairs)]
        if not fitting:
            return None
        row = next((row for row in fitting if row.path.name == old.path.name), fitting[0])
        alike.remove(row)
        matched.append(old._replace(path=row.path, digest=row.digest, thumbnail=row.thumbnail))
    if any(_would_be_used(row, is_of_pairs) for alike in unmatched.values() for row in alike):
        return None
    restored = replace(stored, rows=mark_near_copies(matched))
    _warn_of_leaks(restored)
    return restored


def _digest_and_labels(row: PictureRow) -> object:
    labels = tuple(None if names is None else frozenset(map(prompt_text, names)) for names in row.labels)
    return row.digest[:DIGEST_START], labels


def _is_placed_alike(row: PictureRow, old: PictureRow, is_of_pairs: bool) -> bool:
    """Whether a picture has its stored split and group and, in a fit, was drawn as it was then."""
    is_drawn_alike = is_of_pairs or (row.drawn == CHOSEN) == (old.drawn == CHOSEN)
    return is_drawn_alike and _keeps_split(row, old) and _keeps_group(row, old, is_of_pairs)


def _keeps_split(row: PictureRow, old: PictureRow) -> bool:
    """A picture that still lies in the same split's folder has not moved, whatever split the run gave it."""
    words = re.findall("[a-z]+", "/".join(old.path.parts[-4:-1]).lower())
    return row.split in (None, old.split, *map(SPLIT_SPELLINGS.get, words))


def _keeps_group(row: PictureRow, old: PictureRow, is_of_pairs: bool) -> bool:
    return row.group == old.group or old.group.endswith(WITH_COPIES) or (is_of_pairs and not old.group)


def _would_be_used(row: PictureRow, is_of_pairs: bool) -> bool:
    if is_of_pairs:
        return all(row.labels) and not row.split_fault
    return row.has_label


def _warn_of_leaks(listing: Listing) -> None:
    findings = Findings()
    if all(row.split == "train" for row in listing.rows):
        checks.count_near_copies(listing.rows, findings)
    checks.check_leaks(listing.rows, listing.kind, findings)
    findings.report(listing.name)


def _read(table: Path, headers: Sequence[str], config: LabelColumns) -> Listing:
    findings = Findings()
    listing = read_labels(table, config, findings)
    if not listing.columns and listing.kind != "benchmark":
        listing = _read_numbered_states(table, headers, config)
    listing = with_labels(listing, config, findings)
    _raise_faults(findings, table)
    return listing


def _raise_faults(findings: Findings, table: Path) -> None:
    if findings.faults:
        findings.report(str(table))


def _read_numbered_states(table: Path, headers: Sequence[str], config: LabelColumns) -> Listing:
    """Read a table of format 1, in which a fit's further attributes are numbered and a second value takes a row."""
    states = ("state", *(f"state {number}" for number in range(2, len(headers))))
    listing = read_labels(table, config.model_copy(update={"state_column": states}), Findings())
    of_picture = defaultdict(list)
    for row in listing.rows:
        of_picture[row.path].append(row)
    further = [row for rows in of_picture.values() for row in rows[1:]]
    columns = tuple(
        ColumnInfo(header=header, kind="set" if any(row.cells[position] for row in further) else "one", names=())
        for position, header in enumerate(headers)
    )

    def joined(rows: list[PictureRow]) -> PictureRow:
        cells = []
        for position, column in enumerate(columns):
            names = [row.cells[position] for row in rows if row.cells[position]]
            cells.append(as_cell(names) if names and column.kind == "set" else "".join(names))
        return rows[0]._replace(cells=tuple(cells))

    return replace(listing, rows=list(map(joined, of_picture.values())), headers=tuple(headers), columns=columns)
