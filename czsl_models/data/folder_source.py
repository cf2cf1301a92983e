"""Choosing how a folder is read, and naming the tables in it that are not."""

from contextlib import suppress
from pathlib import Path

from czsl_models.data.benchmarks.layout import is_benchmark, read_benchmark
from czsl_models.data.findings import Findings, printable, some
from czsl_models.data.listing import Listing
from czsl_models.data.readers.columns import HeaderError, LabelColumns, column_flags, flag_of
from czsl_models.data.readers.discovery import Part, all_tables, label_tables, split_in_name
from czsl_models.data.readers.folders import NoLabelledFoldersError, read_folders
from czsl_models.data.readers.names import SPLIT_SPELLINGS
from czsl_models.data.readers.parts import read_parts
from czsl_models.data.readers.tables import NOT_READ
from czsl_models.data.readers.walk import SUFFIXES
from czsl_models.errors import InputError

ALWAYS_READ = ("labels.csv", "labels.jsonl", "labels.parquet", "labels.tsv")


def read_folder(folder: Path, config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    """By its tables if it has them, else as a benchmark, else by the names of its folders."""
    children, tables = sorted(folder.iterdir()), all_tables(folder)
    parts = label_tables(folder, tables)
    flags = list(map(flag_of, column_flags(config)))
    if config.pictures_in is not None:
        flags.append("--pictures-in")
    if flags == ["--label"] and not tables:  # it names the label that the folders give
        flags = []
    if flags and not parts and len(tables) == 1:
        parts = [Part(tables[0])]
    if parts and (flags or str(parts[0].table.relative_to(folder)).lower() in ALWAYS_READ):
        return _read_tables(folder, parts, tables, config, findings, keep_split)
    if flags:
        other_tables = f" It holds {some(_names(folder, tables))}." if tables else ""
        raise InputError(f"{flags[0]} is for a table, and this folder has no labels.csv. Give the table.{other_tables}")
    roots = [folder] if is_benchmark(folder) else list(filter(is_benchmark, children))
    if len(roots) > 1:
        raise InputError(f"it holds several benchmarks. Give one: {printable(', '.join(map(str, roots)))}.")
    if roots:
        _name_unread("the benchmark's own files are read, and these tables are not", _names(folder, tables), findings)
        return read_benchmark(roots[0].resolve(), findings)
    if not parts:
        return _read_tree(folder, tables, config, findings)
    notes = Findings()
    try:
        listing = _read_tables(folder, parts, tables, config, notes, keep_split)
    except HeaderError as error:  # it may hold captions or licences, beside folders that do give the labels
        return _read_tree(folder, tables, config, findings, error)
    if len(listing.headers) == 1 and _has_folders_of_pairs(folder, config):
        return _read_tree(folder, tables, config, findings)
    findings.include(notes, "")
    return listing


def _has_folders_of_pairs(folder: Path, config: LabelColumns) -> bool:
    with suppress(InputError):
        return len(read_folders(folder.resolve(), config, Findings()).headers) == 2
    return False


def _read_tables(
    folder: Path,
    parts: list[Part],
    tables: list[Path],
    config: LabelColumns,
    findings: Findings,
    keep_split: bool,
) -> Listing:
    listing, labelled = read_parts(folder, parts, config, findings, keep_split)
    read, opened = ([part.table for part in group] for group in (labelled, parts))
    unread = _names(folder, [table for table in tables if table not in opened])
    _name_unread(f"the labels are those of {some(_names(folder, read))}. These tables are not read", unread, findings)
    if len(labelled) == len(parts):
        _warn_of_missing_splits(folder, parts, findings)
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
    folder: Path, tables: list[Path], config: LabelColumns, findings: Findings, refusal: HeaderError | None = None
) -> Listing:
    names = _names(folder, tables)
    if (folder / "data.yaml").is_file() and any(folder.glob("**/labels/**/*.txt")):
        raise InputError(f"it is in YOLO's layout, with a file of boxes for each picture. {NOT_READ}")
    try:
        listing = read_folders(folder.resolve(), config, findings)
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
            f"or Pascal VOC. {NOT_READ}"
        )
    advice = f"To use one, give it in place of the folder, as in {printable(str(tables[0]))}"
    return f"it has no labels.csv, and these tables are not read: {some(_names(folder, tables))}. {advice}"


def _name_unread(heading: str, names: list[str], findings: Findings) -> None:
    for name in names:
        findings.warnings.add(heading, name)


def _names(folder: Path, tables: list[Path]) -> list[str]:
    return [str(table.relative_to(folder)) for table in tables]
