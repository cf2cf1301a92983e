"""A stored run's data: the rows of its `split.csv`, with the files where its source has them now."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from czsl_models.data import checks
from czsl_models.data.config import TableConfig
from czsl_models.data.dataset import WITH_COPIES, prompt_text
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, Row
from czsl_models.data.load import label_columns, with_labels, with_pictures
from czsl_models.data.readers.cells import as_cell
from czsl_models.data.readers.columns import LabelColumns
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.sources import read_source
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.table import ColumnInfo
from czsl_models.errors import InputError

DIGEST_START = 8  # characters of each digest, which every run records


def read_stored(table: Path, digests: Sequence[str] = (), headers: Sequence[str] = ()) -> Listing:
    """The rows of a run's table, whose pictures need not be at their paths.

    Args:
        table: The run's `split.csv`.
        digests: The start of each picture's digest, for a table that has none.
        headers: Those of a fit's columns, for a table that calls them `state`, `state 2` and `object`.
    """
    findings, config = Findings(), LabelColumns()
    listing = read_labels(table, config, findings)
    if headers and not listing.columns:
        listing = _with_headers(table, headers)
    listing = with_labels(listing, config, findings)
    if findings.faults:
        findings.report(str(table))
    known = dict(enumerate(digests))
    rows = [
        row._replace(digest=row.digest or known.get(number) or checks.check_picture(row.path).digest)
        for number, row in enumerate(listing.rows)
    ]
    return replace(listing, rows=rows)


def _with_headers(table: Path, headers: Sequence[str]) -> Listing:
    """Read a fit's table of format 1, in which a picture's second value takes a second row."""
    states = ["state", *(f"state {number}" for number in range(2, len(headers)))]
    listing = read_labels(table, LabelColumns(state_column=tuple(states)), Findings())
    of_picture = defaultdict(list)
    for row in listing.rows:
        of_picture[row.path].append(row)
    has_sets = [any(row.cells[at] for rows in of_picture.values() for row in rows[1:]) for at in range(len(headers))]

    def joined(rows: list[Row], place: int) -> str:
        names = [row.cells[place] for row in rows if row.cells[place]]
        return as_cell(names) if names and has_sets[place] else "".join(names)

    rows = [
        same[0]._replace(cells=tuple(joined(same, at) for at in range(len(headers)))) for same in of_picture.values()
    ]
    columns = tuple(
        ColumnInfo(header=header, kind="set" if is_set else "one", names=())
        for header, is_set in zip(headers, has_sets, strict=True)
    )
    return replace(listing, rows=rows, headers=tuple(headers), columns=columns)


def with_own_files(stored: Listing) -> Listing:
    """The stored rows with the files at their own paths, which may have changed."""
    findings = Findings()
    listing = with_pictures(stored, False, findings)
    findings.report(stored.name)
    return listing


def with_files_of(config: TableConfig, stored: Listing, *, keep_split: bool, needs_pairs: bool) -> Listing | None:
    """The stored rows with the source's files, or None unless the source has just those pictures and labels.

    Args:
        config: The source.
        stored: From `read_stored`.
        keep_split: Whether a split that the source has must be the stored one.
        needs_pairs: Whether the run is an experiment, which has left out any row without a whole pair.
    """
    for rows in _readings(config, keep_split):
        if needs_pairs:
            rows = [row for row in rows if all(row.labels) and not row.split_fault]
        labelled = [row for row in rows if any(names is not None for names in row.labels)]
        if restored := as_stored(labelled, stored, may_gain_groups=needs_pairs):
            return restored
    return None


def _readings(config: TableConfig, keep_split: bool) -> Iterator[list[Row]]:
    """Yield the source's rows as they are read, and then with each cell as one name, such as `NA` or `red/green`."""
    findings = Findings()
    source = read_source(label_columns(config), findings, keep_split=keep_split)
    source = replace(source, rows=checks.check_pictures(source.rows, True, findings))
    for is_exact in (source.is_exact, True):
        with suppress(InputError):
            yield with_labels(replace(source, is_exact=is_exact), config, findings).rows


def as_stored(rows: list[Row], stored: Listing, may_gain_groups: bool = False) -> Listing | None:
    """The stored rows with the files of these checked ones, or None unless they are the same pictures and labels.

    The names, the groups, the split and the order stay as they were stored, even if a new run would get others.
    """

    def key(row: Row) -> object:
        labels = tuple(None if names is None else frozenset(map(prompt_text, names)) for names in row.labels)
        return row.digest[:DIGEST_START], labels

    unmatched = defaultdict(list)
    for row in rows:
        unmatched[key(row)].append(row)
    matched = []
    for old in stored.rows:
        alike = unmatched[key(old)]
        if not alike:
            return None
        row = max(
            alike, key=lambda row: (row.split == old.split, row.group == old.group, row.path.name == old.path.name)
        )
        alike.remove(row)
        has_its_group = row.group == old.group or old.group.endswith(WITH_COPIES) or (may_gain_groups and not old.group)
        if row.split not in (None, old.split) or not has_its_group:
            return None
        matched.append(old._replace(path=row.path, digest=row.digest, thumbnail=row.thumbnail))
    if len(matched) < len(rows):
        return None
    restored = replace(stored, rows=mark_near_copies(matched))
    _warn_of_leaks(restored)
    return restored


def _warn_of_leaks(listing: Listing) -> None:
    findings = Findings()
    if all(row.split == "train" for row in listing.rows):
        checks.count_near_copies(listing.rows, findings)
    checks.check_leaks(listing.rows, listing.kind, findings)
    findings.report(listing.name)
