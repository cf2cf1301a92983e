"""Giving a stored run the names and the split that it had, where its data would now be read or split otherwise."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_models.data.checks import check_leaks, check_picture
from czsl_models.data.config import DataConfig, SourceConfig
from czsl_models.data.dataset import WITH_COPIES, Dataset
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, Row
from czsl_models.data.load import WARNINGS_SHOWN, accept, assemble, check_unsplit, read_checked, split_and_check
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.sources import read_source
from czsl_models.data.splits.components import group_near_copies
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError
from czsl_models.upgrade import EARLIER_SPLITTERS, READINGS, TODAY, Reading

DIGEST_START = 8  # characters of each digest, which every run records

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSplit:
    table: Path
    fingerprint: str
    digests: Sequence[str]  # the start of each picture's, in the table's order; empty if the run recorded none
    reading: Reading  # the rules by which the run's data was first read


def load_as_stored(config: DataConfig, stored: StoredSplit, with_split: bool = True) -> Dataset:
    """The stored data set if the source still has its pictures and labels, and otherwise the source as it is now.

    Without a split it is as from `load_pictures`, with the groups of near copies from which the run made its folds.
    """
    findings = Findings()
    listing = read_checked(config, findings, keep_split=with_split, reading=stored.reading)
    check = split_and_check if with_split else check_unsplit
    examination = check(listing, config, findings, reading=stored.reading)
    if examination.dataset.fingerprint != stored.fingerprint:
        restored = replace(listing, rows=_restore(listing, config, stored))
        if (dataset := assemble(restored)).fingerprint == stored.fingerprint:
            logger.warning(
                "the run keeps the pictures, names and split that it had. A new run on this data would get others."
            )
            _warn_of_leaks(restored)
            return dataset
    return accept(examination)


def load_as_trained_on(config: DataConfig, fingerprint: str | None) -> Dataset:
    """The data with the split that a saved model was trained on, if czsl made that split and can make it again."""
    findings = Findings()
    listing = read_checked(config, findings)
    is_readable = not findings.faults
    examination = split_and_check(listing, config, findings)
    if fingerprint not in (None, examination.dataset.fingerprint) and is_readable:
        for earlier in _earlier_splits(listing, config):
            if (dataset := assemble(earlier)).fingerprint == fingerprint:
                _warn_of_leaks(earlier)
                return dataset
    return accept(examination)


def _earlier_splits(today: Listing, config: DataConfig) -> Iterator[Listing]:
    """The data as earlier releases read and split it."""
    last_source, listing = None, today
    for reading in reversed(READINGS.values()):
        with suppress(InputError):
            source = read_source(config, Findings(), reading=reading)
            if source != last_source and reading != TODAY:  # otherwise its pictures have been checked already
                listing = read_checked(config, Findings(), reading=reading)
            last_source = source
            if all(row.split for row in listing.rows):
                yield listing
            elif reading != TODAY:
                yield from (replace(listing, rows=rows) for rows in _splits_by(reading, listing.rows, config))


def _splits_by(reading: Reading, rows: list[Row], config: DataConfig) -> Iterator[list[Row]]:
    """Yield the splits that releases with this reading made. The rows keep their near copies, to warn of leaks."""
    if reading.ignored_near_copies:
        for options in ({}, *EARLIER_SPLITTERS):
            yield make_split(rows, config, config.split_seed, **options)
    else:
        grouped = group_near_copies(mark_near_copies(rows, with_crops=not reading.ignored_crops))
        regrouped = [row._replace(group=old.group) for row, old in zip(rows, grouped, strict=True)]
        yield make_split(regrouped, config, config.split_seed)


def _warn_of_leaks(listing: Listing) -> None:
    check_leaks(listing.rows, listing.kind, findings := Findings())
    for paragraph in findings.warnings.paragraphs(WARNINGS_SHOWN):
        logger.warning("%s", paragraph)


def _restore(listing: Listing, config: DataConfig, stored: StoredSplit) -> list[Row]:
    """The rows with their stored names and splits, or none if the user has added a picture or changed a row."""
    earlier = _earlier_rows(stored)
    may_have_been_skipped = config.skip_bad_pictures and stored.reading.skipped_more
    rows = []
    for row in listing.rows:
        if olds := earlier.get((row.digest[:DIGEST_START], row.prompt)):
            old = olds.pop(next((at for at, each in enumerate(olds) if each.path.name == row.path.name), 0))
            has_its_group = old.group in ("", row.group) or old.group.endswith(WITH_COPIES)
            if row.split not in (None, old.split) or not has_its_group:
                return []
            rows.append(old._replace(path=row.path, digest=row.digest, original=row.original))
        elif not (may_have_been_skipped or row.path.suffix.lower() in stored.reading.unread_suffixes):
            return []
    return rows


def _earlier_rows(stored: StoredSplit) -> dict[object, list[Row]]:
    earlier: dict[object, list[Row]] = {}
    try:
        rows = read_labels(stored.table, SourceConfig(), Findings()).rows
        digests = stored.digests or [row.digest or check_picture(row.path).digest for row in rows]
    except (InputError, OSError):
        return {}
    for row, digest in zip(rows, digests, strict=False):  # if they do not belong together, the fingerprint tells
        earlier.setdefault((digest[:DIGEST_START], row.prompt), []).append(row)
    return earlier
