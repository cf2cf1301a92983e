"""Giving a stored run the names and the split that it had, where its data would now be read or split otherwise."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_models.data.checks import check_picture
from czsl_models.data.config import DataConfig, SourceConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, Row
from czsl_models.data.load import accept, assemble, read_checked, split_and_check
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError
from czsl_models.upgrade import EARLIER_SPLITTERS, Reading

DIGEST_START = 8  # characters of each digest, which every run records


@dataclass(frozen=True)
class StoredSplit:
    table: Path
    fingerprint: str
    digests: Sequence[str]  # the start of each picture's, in the table's order; empty if the run recorded none
    reading: Reading  # the rules by which the run's data was first read


def load_as_stored(config: DataConfig, stored: StoredSplit) -> Dataset:
    """The stored data set if the source still has its pictures and labels, and otherwise the source as it is now."""
    findings = Findings()
    listing = read_checked(config, findings, reading=stored.reading)
    examination = split_and_check(listing, config, findings)
    if examination.dataset.fingerprint != stored.fingerprint:
        dataset = assemble(replace(listing, rows=_restore(listing, config, stored)))
        if dataset.fingerprint == stored.fingerprint:
            logging.getLogger(__name__).warning(
                "the run keeps the pictures, names and split that it had. A new run on this data would get others."
            )
            return dataset
    return accept(examination)


def load_as_trained_on(config: DataConfig, fingerprint: str | None) -> Dataset:
    """The data with the split that a saved model was trained on, if czsl made that split and can make it again."""
    findings = Findings()
    listing = read_checked(config, findings)
    examination = split_and_check(listing, config, findings)
    if (
        fingerprint not in (None, examination.dataset.fingerprint)
        and examination.split_was_made
        and not findings.faults
    ):
        for options in EARLIER_SPLITTERS:
            dataset = assemble(replace(listing, rows=make_split(listing.rows, config, config.split_seed, **options)))
            if dataset.fingerprint == fingerprint:
                return dataset
    return accept(examination)


def _restore(listing: Listing, config: DataConfig, stored: StoredSplit) -> list[Row]:
    """The rows with their stored names and splits, or none if the user has added a picture or changed a row."""
    earlier = _earlier_rows(stored)
    may_have_been_skipped = config.skip_bad_pictures and stored.reading.skipped_more
    rows = []
    for row in listing.rows:
        if olds := earlier.get((row.digest[:DIGEST_START], row.prompt)):
            old = olds.pop(next((at for at, each in enumerate(olds) if each.path.name == row.path.name), 0))
            if row.split not in (None, old.split) or old.group not in ("", row.group):
                return []
            rows.append(old._replace(path=row.path, digest=row.digest))
        elif not (may_have_been_skipped or row.path.suffix.lower() in stored.reading.unread_suffixes):
            return []
    return rows


def _earlier_rows(stored: StoredSplit) -> dict[object, list[Row]]:
    earlier: dict[object, list[Row]] = {}
    try:
        rows = read_labels(stored.table, SourceConfig(), Findings()).rows
        digests = stored.digests or [row.digest or check_picture(row.path)[0] for row in rows]
    except (InputError, OSError):
        return {}
    for row, digest in zip(rows, digests, strict=False):  # if they do not belong together, the fingerprint tells
        earlier.setdefault((digest[:DIGEST_START], row.prompt), []).append(row)
    return earlier
