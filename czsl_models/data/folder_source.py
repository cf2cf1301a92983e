"""Choosing how a folder is read, and naming the tables in it that are not."""

from dataclasses import replace
from pathlib import Path

from czsl_models.data.benchmarks.layout import is_benchmark, read_benchmark
from czsl_models.data.config import DataConfig
from czsl_models.data.findings import Findings, printable, some
from czsl_models.data.listing import Listing
from czsl_models.data.readers.columns import HeaderError, column_flags
from czsl_models.data.readers.discovery import CLASSES, Part, all_tables, label_tables, split_in_name
from czsl_models.data.readers.folders import NoLabelledFoldersError, read_folders
from czsl_models.data.readers.names import SPLIT_SPELLINGS
from czsl_models.data.readers.parts import read_parts
from czsl_models.data.readers.split_folders import split_as_hugging_face
from czsl_models.data.readers.walk import SUFFIXES
from czsl_models.errors import InputError
from czsl_models.upgrade import Reading

ALWAYS_READ = ("labels.csv", "labels.jsonl", "labels.parquet", "labels.tsv")


def read_folder(folder: Path, config: DataConfig, findings: Findings, keep_split: bool, reading: Reading) -> Listing:
    """By its tables if it has them, else as a benchmark, else by the names of its folders."""
    children, tables = sorted(folder.iterdir()), all_tables(folder)
    parts = label_tables(folder, tables)
    if reading.ignored_split_folders:
        parts = [part for part in parts if part.table.stem.lower() != CLASSES]
    flags = [f"--{role.split()[0]}-column" for role in column_flags(config)] + ["--pictures-in"] * (
        config.pictures_in is not None
    )
    if flags and not parts and len(tables) == 1:
        parts = [Part(tables[0])]
    if parts and (flags or str(parts[0].table.relative_to(folder)).lower() in ALWAYS_READ):
        return _read_tables(folder, parts, tables, config, findings, keep_split, reading)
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
            return _read_tables(folder, parts, tables, config, findings, keep_split, reading)
        except HeaderError as error:  # it may hold captions or licences, beside folders that do give the labels
            return _read_tree(folder, tables, config, findings, error)
    return _read_tree(folder, tables, config, findings)


def _read_tables(
    folder: Path,
    parts: list[Part],
    tables: list[Path],
    config: DataConfig,
    findings: Findings,
    keep_split: bool,
    reading: Reading,
) -> Listing:
    listing, labelled = read_parts(folder, parts, config, findings, keep_split, reading)
    read, opened = ([part.table for part in each] for each in (labelled, parts))
    unread = _names(folder, [table for table in tables if table not in opened])
    _name_unread(f"the labels are those of {some(_names(folder, read))}. These tables are not read", unread, findings)
    if len(labelled) == len(parts):
        _warn_of_missing_splits(folder, parts, findings)
    if reading.ignored_split_folders and keep_split and read[0].parent == folder and read[0].stem.lower() == "metadata":
        return replace(listing, rows=split_as_hugging_face(listing.rows, folder.resolve()))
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


def _read_tree(
    folder: Path, tables: list[Path], config: DataConfig, findings: Findings, refusal: HeaderError | None = None
) -> Listing:
    names = _names(folder, tables)
    try:
        listing = read_folders(folder.resolve(), config.folder_order, findings)
    except InputError as error:
        if not names:
            raise
        advice = refusal or _advice_on_tables(folder, tables)
        raise InputError(str(advice) if isinstance(error, NoLabelledFoldersError) else f"{error}\n{advice}") from None
    if names and not listing.rows:
        raise InputError(f"its folders' names give no labels.\n{refusal or _advice_on_tables(folder, tables)}")
    heading = (
        "the labels are the folders' names, and these tables are not read. To use one, give it in place of the folder"
    )
    _name_unread(heading, names, findings)
    return listing


def _advice_on_tables(folder: Path, tables: list[Path]) -> str:
    last = tables[-1]
    pictures = [path for path in last.parent.iterdir() if path.stem == last.stem and path.suffix.lower() in SUFFIXES]
    if pictures and len(tables) > 1:
        return printable(
            f"each picture has its own file of labels, such as {last.name} for {pictures[0].name}, as in WebDataset "
            "or Pascal VOC. That layout is not read. List the pictures in a labels.csv headed path,state,object."
        )
    advice = f"To use one, give it in place of the folder, as in {printable(str(tables[0]))}"
    return f"it has no labels.csv, and these tables are not read: {some(_names(folder, tables))}. {advice}"


def _name_unread(heading: str, names: list[str], findings: Findings) -> None:
    for name in names:
        findings.warnings.add(heading, name)


def _names(folder: Path, tables: list[Path]) -> list[str]:
    return [str(table.relative_to(folder)) for table in tables]
