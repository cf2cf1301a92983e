"""Choosing how a folder is read, and naming the tables in it that are not."""

from dataclasses import replace
from pathlib import Path

from czsl_models.data.benchmarks.layout import is_benchmark, read_benchmark
from czsl_models.data.config import DataConfig
from czsl_models.data.findings import Findings, printable, some
from czsl_models.data.listing import Listing
from czsl_models.data.readers.columns import HeaderError, column_flags
from czsl_models.data.readers.discovery import Part, all_tables, label_tables, split_in_name
from czsl_models.data.readers.folders import read_folders
from czsl_models.data.readers.labels import read_parts
from czsl_models.data.readers.names import SPLIT_SPELLINGS
from czsl_models.errors import InputError
from czsl_models.upgrade import Reading

ALWAYS_READ = ("labels.csv", "labels.jsonl", "labels.parquet", "labels.tsv")


def read_folder(folder: Path, config: DataConfig, findings: Findings, keep_split: bool, reading: Reading) -> Listing:
    """By its tables if it has them, else as a benchmark, else by the names of its folders."""
    children, tables = sorted(folder.iterdir()), all_tables(folder)
    parts = label_tables(folder, tables)
    flags = [f"--{role}-column" for role in column_flags(config)] + ["--pictures-in"] * (config.pictures_in is not None)
    if flags and not parts and len(tables) == 1:
        parts = [Part(tables[0])]
    if parts and (flags or str(parts[0].table.relative_to(folder)).lower() in ALWAYS_READ):
        return _read_tables(folder, parts, tables, config, findings, keep_split)
    if flags:
        found = f" It holds {some(_names(folder, tables))}." if tables else ""
        raise InputError(f"{flags[0]} is for a table, and this folder has no labels.csv. Give the table.{found}")
    roots = [folder] if is_benchmark(folder) else list(filter(is_benchmark, children))
    if len(roots) > 1:
        raise InputError(f"it holds several benchmarks. Give one: {printable(', '.join(map(str, roots)))}.")
    if roots:
        _name_unread("the benchmark's own files are read, and these tables are not", _names(folder, tables), findings)
        return read_benchmark(roots[0].resolve(), findings)
    if parts and not reading.by_folders:
        try:
            return _read_tables(folder, parts, tables, config, findings, keep_split)
        except HeaderError as error:  # it may hold captions or licences, beside folders that do give the labels
            return _read_tree(folder, tables, config, findings, error)
    return _read_tree(folder, tables, config, findings)


def _read_tables(
    folder: Path, parts: list[Part], tables: list[Path], config: DataConfig, findings: Findings, keep_split: bool
) -> Listing:
    read = [part.table for part in parts]
    listing = read_parts(folder, parts, config, findings, keep_split)
    unread = _names(folder, [table for table in tables if table not in read])
    _name_unread(f"the labels are those of {some(_names(folder, read))}. These tables are not read", unread, findings)
    _warn_of_missing_splits(folder, parts, findings)
    if keep_split and read[0].parent == folder and read[0].stem.lower() == "metadata":
        return _split_by_folders(listing, folder.resolve())
    return listing


def _warn_of_missing_splits(folder: Path, parts: list[Part], findings: Findings) -> None:
    first = parts[0].table
    is_in_a_split = first.parent != folder and first.parent.name.lower() in SPLIT_SPELLINGS
    if not parts[0].split and (is_in_a_split or split_in_name(first)):
        heading = "only one split has a table, so its pictures are taken as all of the data"
        findings.warnings.add(heading, str(first.relative_to(folder)))
    homes = {table.parent for table, _ in parts}
    for other in sorted(first.parents[1].iterdir()) if is_in_a_split else ():
        if other.name.lower() in SPLIT_SPELLINGS and other not in homes:
            findings.warnings.add("these folders of splits have no table, and are left out", str(other))


def _split_by_folders(listing: Listing, folder: Path) -> Listing:
    """As Hugging Face does, where one table lists the pictures of `train/`, `val/` and `test/`."""
    depth, splits = len(folder.parts), []
    for row in listing.rows:
        named = (SPLIT_SPELLINGS.get(name.lower()) for name in row.path.parts[depth:-1][:2])
        splits.append(None if row.split or row.path.parts[:depth] != folder.parts else next(filter(None, named), None))
    if None in splits or len(set(splits)) < 2:
        return listing
    return replace(listing, rows=[row._replace(split=split) for row, split in zip(listing.rows, splits, strict=True)])


def _read_tree(
    folder: Path, tables: list[Path], config: DataConfig, findings: Findings, refusal: HeaderError | None = None
) -> Listing:
    names = _names(folder, tables)
    unread = f"These tables are not read: {some(names)}. To use one, give it in place of the folder."
    try:
        listing = read_folders(folder.resolve(), config.folder_order, findings)
    except InputError as error:
        if not names:
            raise
        raise InputError(f"{error}\n{refusal or unread}") from None
    if names and not listing.rows:
        raise InputError(f"its folders' names give no labels.\n{refusal or unread}")
    heading = (
        "the labels are the folders' names, and these tables are not read. To use one, give it in place of the folder"
    )
    _name_unread(heading, names, findings)
    return listing


def _name_unread(heading: str, names: list[str], findings: Findings) -> None:
    for name in names:
        findings.warnings.add(heading, name)


def _names(folder: Path, tables: list[Path]) -> list[str]:
    return [str(table.relative_to(folder)) for table in tables]
