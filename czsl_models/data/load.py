"""From a source to a checked data set: read it, check every picture, split it if need be, and check the split."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_models.data import checks
from czsl_models.data.config import ONE_STATE_COLUMN, DataConfig, FolderOrder, SourceConfig
from czsl_models.data.dataset import SPLITS, Dataset, Split, SplitName, Tags, Vocabulary, prompt_text
from czsl_models.data.findings import Findings, printable, some
from czsl_models.data.listing import Listing, Row
from czsl_models.data.readers.attributes import one_row_each
from czsl_models.data.readers.copies import group_copies
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.readers.spellings import unify_names, warn_of_odd_names
from czsl_models.data.sources import read_source
from czsl_models.data.splits.components import group_near_copies
from czsl_models.data.splits.export import check_new_table, write_table
from czsl_models.data.splits.extend import extend_split
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError
from czsl_models.io.uris import without_credentials
from czsl_models.outputs import new_file
from czsl_models.upgrade import TODAY, Reading

logger = logging.getLogger(__name__)

FAULTS_SHOWN, WARNINGS_SHOWN = 20, 5  # cases of each kind


@dataclass(frozen=True)
class Examination:
    source: str
    dataset: Dataset  # fit for use only if there are no faults
    findings: Findings
    split_was_made: bool
    order: FolderOrder | None = None  # in which folders' names, or a column of pairs, were read

    def names_read(self) -> list[str]:
        """Lines that say which names are the states, and how to swap them where an order decided that."""
        lines = [f"States: {some(self.dataset.vocabulary.states)}", f"Objects: {some(self.dataset.vocabulary.objects)}"]
        other = "state/object" if self.order == "object/state" else "object/state"
        return lines + [f"If these are the wrong way round, give --folder-order {other}."] * bool(self.order)

    def accept(self, faults_shown: int | None = FAULTS_SHOWN) -> Dataset:
        """Log the warnings, and raise the faults if there are any."""
        for paragraph in self.findings.warnings.paragraphs(WARNINGS_SHOWN):
            logger.warning("%s", paragraph)
        if self.findings.faults:
            paragraphs = self.findings.faults.paragraphs(faults_shown)
            raise InputError("\n".join([f"{printable(self.source)} cannot be used as it is:", *paragraphs]))
        return self.dataset


def load_dataset(config: DataConfig, reading: Reading = TODAY) -> Dataset:
    """A data set with train pictures, and with both seen and unseen pictures in val and in test."""
    return accept(examine(config, reading=reading))


def load_pictures(config: DataConfig, reading: Reading = TODAY) -> Dataset:
    """The checked pictures, all in train. A split that the source has is set aside, and none is made."""
    findings = Findings()
    listing = read_checked(config, findings, keep_split=False, reading=reading)
    return accept(check_unsplit(listing, config, findings, reading))


def accept(examination: Examination) -> Dataset:
    """As `Examination.accept`, for a command that does not print the names itself."""
    dataset = examination.accept()
    if examination.order:
        logger.info("\n".join(examination.names_read()))
    return dataset


def examine(config: DataConfig, *, keep_split: bool = True, reading: Reading = TODAY) -> Examination:
    """Find all that is wrong with a data set. Only a source that cannot be read at all raises an error."""
    findings = Findings()
    listing = read_checked(config, findings, keep_split=keep_split, reading=reading)
    return split_and_check(listing, config, findings, reading=reading)


def write_new_split(config: DataConfig, table: Path, keep: Path | None = None) -> Examination:
    """Split the data anew, in place of any split that it has, and write a table that must not exist yet.

    The pictures and pairs of the table `keep` stay where it has them.
    """
    check_new_table(table)
    findings = Findings()
    earlier = _read_earlier(keep, config.skip_bad_pictures, findings) if keep else None
    examination = split_and_check(read_checked(config, findings, keep_split=False), config, findings, earlier)
    dataset = examination.accept()
    with new_file(table):
        write_table(dataset, table)
    return examination


def read_checked(
    config: DataConfig, findings: Findings, *, keep_split: bool = True, reading: Reading = TODAY
) -> Listing:
    """A source's rows, with one spelling for each name and with each picture's digest and near copies."""
    if len(config.state_columns) > 1 and not config.takes_partial_labels and config.pair_column is None:
        raise InputError(ONE_STATE_COLUMN)
    listing = read_source(config, findings, keep_split=keep_split, reading=reading)
    rows, is_as_typed = listing.rows, listing.kind != "benchmark" and not listing.is_exact
    if listing.kind != "benchmark":
        rows = unify_names(rows, findings, key=prompt_text if is_as_typed else str.lower)  # it may have been edited
    if is_as_typed:
        warn_of_odd_names(rows, findings)
    if config.takes_partial_labels:
        rows = one_row_each(rows, listing.headers, findings)
    if is_as_typed:
        rows = group_copies(rows, findings)
    if not keep_split:  # with another split, a benchmark is no longer the published one
        rows = [row._replace(split=None) for row in rows]
        listing = replace(listing, kind="own" if listing.kind == "benchmark" else listing.kind, pairs={})
    if listing.kind != "benchmark":
        rows = checks.drop_repeats(rows, findings)
    rows = checks.check_pictures(rows, config.skip_bad_pictures, findings)
    if not rows and not findings.faults:
        findings.faults.add(
            "there is nothing to learn from. List some labelled pictures", "no usable picture was found"
        )
    return replace(listing, rows=mark_near_copies(rows, with_crops=not reading.ignored_crops))


def check_unsplit(listing: Listing, config: DataConfig, findings: Findings, reading: Reading) -> Examination:
    rows = listing.rows if reading.ignored_near_copies else group_near_copies(listing.rows)
    rows = [row._replace(split="train") for row in rows]
    checks.count_near_copies(rows, findings)
    checks.check_copies(rows, listing.kind, findings)
    dataset = assemble(replace(listing, rows=rows))
    return Examination(without_credentials(config.data), dataset, findings, False, listing.order)


def split_and_check(
    listing: Listing, config: DataConfig, findings: Findings, earlier: list[Row] | None = None, reading: Reading = TODAY
) -> Examination:
    rows = listing.rows
    needs_split = any(row.split is None for row in rows)
    if needs_split and not reading.ignored_near_copies:
        rows = group_near_copies(rows)
        checks.count_near_copies(rows, findings)
    try:
        if needs_split and earlier:
            rows = extend_split(rows, earlier, config, config.split_seed, findings)
        elif needs_split:
            rows = make_split(rows, config, config.split_seed)
    except InputError as error:
        findings.faults.add("the data cannot be split", str(error))
    checks.check_copies(rows, listing.kind, findings)
    dataset = assemble(replace(listing, rows=rows))
    if any(dataset.splits.values()):
        checks.check_split(dataset, findings)
        if needs_split:
            checks.check_shares(dataset, findings)
    return Examination(without_credentials(config.data), dataset, findings, needs_split, listing.order)


def _read_earlier(table: Path, skip_bad: bool, findings: Findings) -> list[Row]:
    """The rows of an earlier split. Where the table has no digests, they are those of its files."""
    own = Findings()
    try:
        rows = read_labels(table, SourceConfig(), own).rows
    except (InputError, OSError) as error:
        raise InputError(f"--keep {printable(str(table))}: {getattr(error, 'strerror', error)}") from None
    if not any(row.split for row in rows):
        own.faults.add("it has no split. Give a table that `czsl data split` wrote, or a run's split.csv", table.name)
    unknown = checks.check_pictures([row for row in rows if not row.digest], skip_bad, own)
    if own.faults:
        raise InputError("\n".join([f"--keep {printable(str(table))}:", *own.faults.paragraphs(FAULTS_SHOWN)]))
    if unknown:  # otherwise, where its pictures lie does not matter
        findings.include(own, f"{printable(table.name)}, ")
    return [row for row in rows if row.digest] + unknown


def assemble(listing: Listing) -> Dataset:
    def words(row: Row) -> tuple[tuple[str, ...], ...]:
        return row.tags or ((row.state,), (row.object,))

    named = set(map(words, listing.rows)) | {((s,), (o,)) for pairs in listing.pairs.values() for s, o in pairs}
    names = [tuple(sorted({name for each in named for name in each[at]})) for at in range(len(listing.headers))]
    places = [{name: position for position, name in enumerate(own)} for own in names]
    numbered: dict[object, Tags] = {
        each: tuple(tuple(place[name] for name in own) for place, own in zip(places, each, strict=True))
        for each in named
    }

    def gather(name: SplitName) -> Split:
        rows = [row for row in listing.rows if row.split == name]
        split = Split(
            paths=tuple(row.path for row in rows),
            digests=tuple(row.digest for row in rows),
            labels=(),
            pairs=(),
            groups=tuple(row.group for row in rows),
            tags=tuple(numbered[words(row)] for row in rows),
            originals=tuple(row.original for row in rows),
            total=len(listing.rows),
        )
        first, listed = split.of_attribute(0), ((places[0][s], places[-1][o]) for s, o in listing.pairs.get(name, ()))
        tags = split.tags if any(row.tags for row in rows) else ()
        return replace(first, pairs=tuple(sorted({*first.pairs, *listed})), tags=tags)

    splits = {name: gather(name) for name in SPLITS}
    return Dataset(
        printable(listing.name),
        Vocabulary(names[0], names[-1], splits["train"].pairs),
        splits,
        synthetic=listing.kind == "synthetic",
        benchmark=listing.kind == "benchmark",
        headers=listing.headers,
        other_states=tuple(names[1:-1]),
    )
