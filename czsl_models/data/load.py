"""From a source to a checked data set: read it, check every picture, split it if need be, and check the split."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_models.data import checks
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import SPLITS, Dataset, Split, SplitName, Vocabulary
from czsl_models.data.findings import Findings, printable
from czsl_models.data.listing import Listing
from czsl_models.data.sources import read_source
from czsl_models.data.splits.export import check_new_table, write_table
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError
from czsl_models.io.uris import without_credentials

logger = logging.getLogger(__name__)

FAULTS_SHOWN, WARNINGS_SHOWN = 20, 5  # cases of each kind


@dataclass(frozen=True)
class Examination:
    source: str
    dataset: Dataset  # fit for use only if there are no faults
    findings: Findings
    split_was_made: bool

    def accept(self, faults_shown: int | None = FAULTS_SHOWN) -> Dataset:
        """Log the warnings, and raise the faults if there are any."""
        for paragraph in self.findings.warnings.paragraphs(WARNINGS_SHOWN):
            logger.warning("%s", paragraph)
        if self.findings.faults:
            paragraphs = self.findings.faults.paragraphs(faults_shown)
            raise InputError("\n".join([f"{printable(self.source)} cannot be used as it is:", *paragraphs]))
        return self.dataset


def load_dataset(config: DataConfig) -> Dataset:
    """A data set with train pictures, and with both seen and unseen pictures in val and in test."""
    return examine(config).accept()


def load_pictures(config: DataConfig) -> Dataset:
    """The checked pictures, all in train. A split that the source has is set aside, and none is made."""
    findings = Findings()
    listing = _checked(config, findings, keep_split=False)
    rows = [row._replace(split="train") for row in listing.rows]
    checks.check_copies(rows, listing.kind, findings)
    return Examination(
        without_credentials(config.data), _assemble(replace(listing, rows=rows)), findings, False
    ).accept()


def examine(config: DataConfig, *, keep_split: bool = True) -> Examination:
    """Find all that is wrong with a data set. Only a source that cannot be read at all raises an error."""
    findings = Findings()
    listing = _checked(config, findings, keep_split)
    rows = listing.rows
    needs_split = any(row.split is None for row in rows)
    if needs_split:
        try:
            rows = make_split(rows, config, config.split_seed)
        except InputError as error:
            findings.faults.add("the data cannot be split", str(error))
    checks.check_copies(rows, listing.kind, findings)
    dataset = _assemble(replace(listing, rows=rows))
    if any(dataset.splits.values()):
        checks.check_split(dataset, findings)
    return Examination(without_credentials(config.data), dataset, findings, needs_split)


def write_new_split(config: DataConfig, table: Path) -> Examination:
    """Split the data anew, in place of any split that it has, and write a table that must not exist yet."""
    check_new_table(table)
    examination = examine(config, keep_split=False)
    dataset = examination.accept()
    check_new_table(table)  # again, because checking the pictures may have taken minutes
    write_table(dataset, table)
    return examination


def _checked(config: DataConfig, findings: Findings, keep_split: bool) -> Listing:
    listing = _read(config, findings, keep_split)
    rows = checks.check_pictures(listing.rows, config.skip_bad_pictures, findings)
    if not rows:
        findings.faults.add(
            "there is nothing to learn from. List some labelled pictures", "no usable picture was found"
        )
    return replace(listing, rows=rows)


def _read(config: DataConfig, findings: Findings, keep_split: bool) -> Listing:
    listing = read_source(config, findings, keep_split=keep_split)
    if not keep_split:  # with another split, a benchmark is no longer the published one
        kind = "own" if listing.kind == "benchmark" else listing.kind
        rows = [row._replace(split=None) for row in listing.rows]
        listing = Listing(listing.name, rows, kind)
    if listing.kind == "benchmark":
        return listing
    return replace(listing, rows=checks.drop_repeats(listing.rows, findings))


def _assemble(listing: Listing) -> Dataset:
    named = {row.pair for row in listing.rows}.union(*listing.pairs.values())
    states, objects = (tuple(sorted({pair[side] for pair in named})) for side in (0, 1))
    state_at, object_at = ({name: position for position, name in enumerate(names)} for names in (states, objects))
    numbered = {(state, obj): (state_at[state], object_at[obj]) for state, obj in named}

    def gather(name: SplitName) -> Split:
        rows = [row for row in listing.rows if row.split == name]
        labels = tuple(numbered[row.pair] for row in rows)
        return Split(
            paths=tuple(row.path for row in rows),
            digests=tuple(row.digest for row in rows),
            labels=labels,
            pairs=tuple(sorted({*labels, *(numbered[pair] for pair in listing.pairs.get(name, ()))})),
            groups=tuple(row.group for row in rows),
        )

    splits = {name: gather(name) for name in SPLITS}
    vocabulary = Vocabulary(states, objects, splits["train"].pairs)
    return Dataset(
        printable(listing.name), vocabulary, splits, listing.kind == "synthetic", listing.kind == "benchmark"
    )
