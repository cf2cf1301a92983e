"""From a source to checked data: a table of any columns for a fit, or pairs and a split for an experiment.

`load_table` and `load_dataset` begin alike: `read_rows` lists the pictures with their labels, and `with_pictures`
checks their files. Each step adds what it finds wrong to one `Findings`, which is reported at the end.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from czsl_models.data import checks
from czsl_models.data.config import DataConfig, FolderOrder, SplitConfig, TableConfig
from czsl_models.data.dataset import Dataset, Vocabulary
from czsl_models.data.findings import FAULTS_SHOWN, Findings, first_few, printable
from czsl_models.data.label_table import ColumnInfo, LabelTable
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.pairs import assemble, take_pairs
from czsl_models.data.picture_checks import check_pictures
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.readers.repeats import group_copies, one_row_each
from czsl_models.data.readers.sources import read_source
from czsl_models.data.readers.values import read_values
from czsl_models.data.splits.components import group_near_copies
from czsl_models.data.splits.extend import extend_split
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.splits.splitter import make_split
from czsl_models.data.tables.columns import LabelColumns
from czsl_models.data.tables.raw_table import BAD_ROWS, SKIPPED_ROWS
from czsl_models.data.tables.writing import check_new_table, write_table
from czsl_models.errors import InputError
from czsl_models.io.uris import without_credentials
from czsl_models.output_locks import new_file

logger = logging.getLogger(__name__)


def load_table(config: TableConfig, like: Sequence[ColumnInfo] = ()) -> LabelTable:
    """Read and check labelled pictures. Any split is set aside, and near copies get one group.

    Args:
        config: The source, and how to read it.
        like: The columns that a saved model remembers. The table gets those columns, with their known names first.
            Without them, a column from which nothing can be learned is refused.

    Raises:
        InputError: If the source has faults. Warnings are logged.
    """
    findings = Findings()
    listing = read_rows(config, findings, like=like, keep_split=False)
    listing = drop_unlabelled(listing, findings)
    if not (like or findings.faults):
        checks.check_learnable(listing, findings)
    if findings.obstacles:  # checking the pictures would only delay the refusal
        findings.report(config.data)

    listed_count = len(listing.rows)
    listing = with_pictures(listing, config.skip_bad_pictures, findings)
    listing = group_unsplit(listing, findings)
    has_skipped_pictures = len(listing.rows) < listed_count
    if has_skipped_pictures and not (like or findings.faults):
        checks.check_learnable(listing, findings)
    findings.report(config.data)

    table = listing.table(keep_names=bool(like))
    if listing.order and not like:
        states, objects = table.columns
        logger.info("\n".join(names_read(Vocabulary(states.names, objects.names, ()), listing.order)))
    return table


@dataclass(frozen=True)
class Examination:
    """A source read as the data of an experiment, with all that is wrong with it."""

    source: str
    dataset: Dataset  # fit for use only if there are no faults and no obstacles
    findings: Findings
    split_was_made: bool
    order: FolderOrder | None = None  # in which folders' names, or a column of pairs, were read

    def accept(self) -> Dataset:
        """Log the warnings, and raise the faults if there are any."""
        self.findings.report(self.source)
        return self.dataset


def names_read(vocabulary: Vocabulary, order: FolderOrder | None) -> list[str]:
    """Lines that say which names are the states, and how to swap them where an order decided that."""
    lines = [f"States: {first_few(vocabulary.states)}", f"Objects: {first_few(vocabulary.objects)}"]
    return [*lines, advice_on_order(order)] if order else lines


def advice_on_order(order: FolderOrder) -> str:
    other = "state/object" if order == "object/state" else "object/state"
    return f"If these are the wrong way round, give --folder-order {other}."


def load_dataset(config: DataConfig) -> Dataset:
    """A data set with train pictures, and with both seen and unseen pictures in val and in test."""
    return _accept(examine(config))


def load_pictures(config: DataConfig) -> Dataset:
    """The checked pairs, all in train. A split that the source has is set aside, and none is made."""
    findings = Findings()
    listing = read_checked_pairs(config.table_config(), findings, keep_split=False)
    listing = group_unsplit(listing, findings)
    return _accept(Examination(config.data, assemble(listing), findings, split_was_made=False, order=listing.order))


def _accept(examination: Examination) -> Dataset:
    dataset = examination.accept()
    if examination.order:
        logger.info("\n".join(names_read(dataset.vocabulary, examination.order)))
    return dataset


def examine(config: DataConfig, *, keep_split: bool = True) -> Examination:
    """Find all that is wrong with a data set. Only a source that cannot be read at all raises an error."""
    findings = Findings()
    listing = read_checked_pairs(config.table_config(), findings, keep_split=keep_split)
    return _split_and_check(config.data, listing, config, findings)


@dataclass(frozen=True)
class Survey:
    """A source read both for a fit and for an experiment, as `czsl data check` shows it."""

    table: LabelTable
    findings: Findings  # its obstacles are those of a fit
    examination: Examination  # its obstacles are those of an experiment

    def report(self) -> None:
        """Log the warnings, and raise all the faults if there are any."""
        without_obstacles = Findings()
        without_obstacles.include(self.findings, "")
        without_obstacles.report(self.examination.source, faults_shown=None)


def survey(config: TableConfig, splitting: SplitConfig) -> Survey:
    """Find all that is wrong with a source, and what it can be used for. Each picture is checked once.

    Args:
        config: The source, and how to read it.
        splitting: How an experiment would split it, if it has no split.
    """
    findings = Findings()
    listed = read_rows(config, findings)
    checked = with_pictures(drop_unlabelled(listed, findings), config.skip_bad_pictures, findings)

    # As an experiment reads it.
    of_experiment = Findings()
    pairs = take_pairs(listed, config.skip_bad_rows, of_experiment)
    pair_rows = [] if of_experiment.obstacles else _with_pictures_of(checked.rows, pairs.rows)
    examination = _split_and_check(config.data, replace(pairs, rows=pair_rows), splitting, of_experiment)
    findings.include(of_experiment)

    # As a fit reads it. What has been reported above goes to a `Findings` that is dropped.
    unsplit_rows = one_row_each([row._replace(split=None) for row in checked.rows], checked.headers, Findings())
    for_a_fit = group_unsplit(replace(checked, rows=unsplit_rows), Findings() if pair_rows else findings)
    if not findings.faults:
        checks.check_learnable(for_a_fit, findings)
    if of_experiment.obstacles:  # then an obstacle to a fit leaves no use for the data, and is a fault
        for heading in list(findings.obstacles.cases):
            findings.faults.take(findings.obstacles, heading, heading)
    return Survey(for_a_fit.table(), findings, examination)


def _with_pictures_of(checked: list[PictureRow], rows: list[PictureRow]) -> list[PictureRow]:
    """What `with_pictures` would make of some rows, given its result for all."""
    by_path = {row.path: row for row in checked}
    filled = []
    for row in rows:
        same = by_path.get(row.path)
        if same:
            filled.append(row._replace(digest=same.digest, thumbnail=same.thumbnail, original=same.original))
    return filled if len(filled) == len(checked) else mark_near_copies(filled)


def write_new_split(config: TableConfig, splitting: SplitConfig, table: Path, keep: Path | None = None) -> Examination:
    """Split the data anew, in place of any split that it has, and write a table that must not exist yet.

    Args:
        config: The source.
        splitting: The shares to hold out, and the seed.
        table: The file to write.
        keep: An earlier split, whose pictures and pairs stay where it has them.
    """
    check_new_table(table)
    findings = Findings()
    earlier = _read_earlier(keep, config.skip_bad_pictures, findings) if keep else None
    listing = read_checked_pairs(config, findings, keep_split=False)
    examination = _split_and_check(config.data, listing, splitting, findings, earlier)
    dataset = examination.accept()
    with new_file(table):
        write_table(dataset, table)
    return examination


def read_rows(
    config: TableConfig, findings: Findings, *, like: Sequence[ColumnInfo] = (), keep_split: bool = True
) -> Listing:
    """A source's pictures, each in one row that has its labels. The files are not opened.

    Args:
        config: The source, and how to read it.
        findings: Receives what is wrong with it.
        like: As in `load_table`.
        keep_split: Whether the rows keep any split that the source has.
    """
    listing = read_source(config, findings, keep_split=keep_split, known=[column.header for column in like])
    try:
        return with_labels(listing, config, findings, like)
    except InputError as error:
        raise InputError(printable(f"{without_credentials(config.data)}: {error}")) from None


def with_labels(listing: Listing, config: TableConfig, findings: Findings, like: Sequence[ColumnInfo] = ()) -> Listing:
    """Read the cells of a source's rows, and join the rows of each picture."""
    listing = read_values(listing, config, like, findings)
    if config.skip_bad_rows:
        findings.warnings.take(findings.faults, BAD_ROWS, SKIPPED_ROWS)
    else:
        findings.faults.take(findings.faults, BAD_ROWS, f"{BAD_ROWS}, or leave them out with --skip-bad-rows")
    is_benchmark = listing.kind == "benchmark"
    if is_benchmark and any(row.split for row in listing.rows):  # a published split is taken as it is
        return listing
    rows = one_row_each(listing.rows, listing.headers, findings)
    if not (listing.is_exact or is_benchmark):  # their groups are final
        rows = group_copies(rows, findings)
    return replace(listing, rows=rows)


def drop_unlabelled(listing: Listing, findings: Findings) -> Listing:
    """Leave out the pictures that have no label at all, and count the unknown labels of the others."""
    rows = []
    for row in listing.rows:
        if row.has_label:
            rows.append(row)
        else:
            findings.warnings.add("these pictures have no label, and are left out", row.where)
    for position, header in enumerate(listing.headers):
        unknown = sum(row.labels[position] is None for row in rows)
        if unknown:
            heading = "these columns have empty or unknown cells. Such a picture counts for the labels that it has"
            findings.warnings.add(heading, f"{header}: {unknown:,} of {len(rows):,}")
    return replace(listing, rows=rows)


def with_pictures(listing: Listing, skip_bad: bool, findings: Findings) -> Listing:
    """Check the files, and give each row its picture's digest and near copies."""
    rows = check_pictures(listing.rows, skip_bad, findings)
    if not (rows or findings.faults or findings.obstacles):
        heading = "there is nothing to learn from. List some labelled pictures"
        findings.faults.add(heading, "no usable picture was found")
    return replace(listing, rows=mark_near_copies(rows))


def read_checked_pairs(config: TableConfig, findings: Findings, *, keep_split: bool = True) -> Listing:
    """The checked rows of a source, each with one state and one object."""
    listing = read_rows(config, findings, keep_split=keep_split)
    listing = take_pairs(listing, config.skip_bad_rows, findings)
    return with_pictures(listing, config.skip_bad_pictures, findings)


def group_unsplit(listing: Listing, findings: Findings) -> Listing:
    """All the checked rows in train, with near copies in one group."""
    rows = [row._replace(split="train") for row in group_near_copies(listing.rows)]
    checks.count_near_copies(rows, findings)
    checks.check_copies(rows, listing.kind, findings)
    return replace(listing.without_published_split(), rows=rows)


def _split_and_check(
    source: str, listing: Listing, config: SplitConfig, findings: Findings, earlier: list[PictureRow] | None = None
) -> Examination:
    """Make a split unless the rows have one, and check it."""
    needs_split = any(row.split is None for row in listing.rows)
    if needs_split:
        listing = replace(listing.without_published_split(), rows=_split_rows(listing.rows, config, earlier, findings))
    checks.check_copies(listing.rows, listing.kind, findings)
    dataset = assemble(listing)
    if any(dataset.splits.values()):
        checks.check_split(dataset, findings)
        if needs_split:
            checks.check_shares(dataset, findings)
    return Examination(source, dataset, findings, needs_split, listing.order)


def _split_rows(
    rows: list[PictureRow], config: SplitConfig, earlier: list[PictureRow] | None, findings: Findings
) -> list[PictureRow]:
    """Give each row a split, which extends any `earlier` one. If none can be made, that is an obstacle."""
    rows = group_near_copies(rows)
    checks.count_near_copies(rows, findings)
    try:
        if earlier:
            return extend_split(rows, earlier, config, config.split_seed, findings)
        return make_split(rows, config, config.split_seed)
    except InputError as error:
        findings.obstacles.add("the data cannot be split into unseen pairs, which `czsl fit` does not need", str(error))
        return rows


def _read_earlier(table: Path, skip_bad: bool, findings: Findings) -> list[PictureRow]:
    """The rows of an earlier split. Where the table has no digests, they are those of its files."""
    flag = f"--keep {printable(str(table))}"
    of_table = Findings()
    config = LabelColumns()
    try:
        listing = with_labels(read_labels(table, config, of_table), config, of_table)
        rows = take_pairs(listing, False, of_table).rows
    except (InputError, OSError) as error:
        raise InputError(f"{flag}: {getattr(error, 'strerror', error)}") from None
    if not any(row.split for row in rows):
        heading = "it has no split. Give a table that `czsl data split` wrote, or a run's split.csv"
        of_table.faults.add(heading, table.name)
    checked = check_pictures([row for row in rows if not row.digest], skip_bad, of_table)
    refusals = of_table.refusals(FAULTS_SHOWN)
    if refusals:
        raise InputError("\n".join([f"{flag}:", *refusals]))
    if checked:  # otherwise, where its pictures lie does not matter
        findings.include(of_table, f"{printable(table.name)}, ")
    return [row for row in rows if row.digest] + checked
