"""Reading a source in which any number of pictures have no label, with the names that a label may take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from czsl_models.data.config import NamedTableConfig, TableConfig
from czsl_models.data.dataset import prompt_text
from czsl_models.data.files.archive import archive_stem, is_archive
from czsl_models.data.files.discovery import TableFile, all_tables, folders_below, is_run_output, label_tables
from czsl_models.data.findings import Findings, first_few, printable
from czsl_models.data.label_table import ColumnInfo, LabelTable
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.load import drop_unlabelled, group_unsplit, load_table, with_labels, with_pictures
from czsl_models.data.readers.folders import NoLabelledFoldersError
from czsl_models.data.readers.name_lists import AmbiguousHeaderError, read_names
from czsl_models.data.readers.picture_list import list_pictures
from czsl_models.data.readers.sources import local_path, read_source
from czsl_models.data.readers.values import position_of, with_columns
from czsl_models.data.spellings import NO_LABEL
from czsl_models.data.tables.cells import is_missing, read_cell
from czsl_models.data.tables.columns import EveryColumn, NoLabelsError, PictureColumns, column_flags, names_labels
from czsl_models.data.tables.reading import read_table
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import with_origins

NOT_LISTED = "these labels are not among the --names, and are added. If one is misspelt, correct it"
NOT_READ = "the folder has no labels.csv, and these tables are not read. If one holds labels, give it that name"
NOT_LABELLED = "these folders and pictures count as having no label"


def load_labelled(config: NamedTableConfig) -> LabelTable:
    """The checked pictures that have a label. With `names` there may be none, and otherwise this is `load_table`."""
    if not config.names:
        try:
            return load_table(config)
        except NoLabelledFoldersError as error:
            raise InputError(f"{error} To start without labels, give a table of their names as --names.") from None
    findings = Findings()
    listing = read_collection(config, findings)
    listing = drop_unlabelled(replace(listing, rows=[row for row in listing.rows if row.has_label]), findings)
    if listing.rows:
        listing = group_unsplit(with_pictures(listing, config.skip_bad_pictures, findings), findings)
    findings.report(config.data)
    return listing.table()


def read_collection(config: NamedTableConfig, findings: Findings) -> Listing:
    """Every picture of a source, with any labels that it has. The files are not opened.

    Its columns are those of `config.names`, or else the source's own, or else none. Each has all its names.
    """
    listed = _listed_columns(config)
    path = None if config.data == "demo" else local_path(config.data)
    folder = path if path and path.is_dir() else None
    source = _read_any_labels(config, folder, listed, findings)
    if source is None:
        source = Listing(_name_of(config.data), [], headers=())
        all_pictures = list_paths(config, findings)
    else:
        all_pictures = list_paths(config, Findings()) if folder else []
    try:
        listing = _with_labels(source, listed, config, findings)
    except InputError as error:
        raise InputError(printable(f"{config.data}: {error}")) from None
    return _with_unlisted_pictures(listing, all_pictures)


def _listed_columns(config: NamedTableConfig) -> tuple[ColumnInfo, ...]:
    """The columns of `--names`. The data is consulted only if the file alone does not show that it has a header."""
    if not config.names:
        return ()
    try:
        return read_names(config.names)
    except AmbiguousHeaderError:
        pass
    return read_names(config.names, [*column_flags(config).values(), *_table_header(config)])


def _table_header(config: TableConfig) -> list[str]:
    """The header of the source's table of labels, or nothing if it has none."""
    if config.data == "demo":
        return []
    path = local_path(config.data)
    tables = label_tables(path, all_tables(path)) if path.is_dir() else [TableFile(path)]
    if not tables:
        return []
    try:
        return read_table(tables[0].table, EveryColumn(path_column=config.path_column), Findings()).header
    except (InputError, OSError):  # this is reported when the labels are read
        return []


def _with_unlisted_pictures(listing: Listing, paths: list[Path]) -> Listing:
    """Add a row with unknown labels for each of these pictures that has no row."""
    if paths and listing.rows:
        with_a_row = {row.path.resolve() for row in listing.rows}
        paths = [path for path in paths if path.resolve() not in with_a_row]
    unknown = (None,) * len(listing.columns)
    return replace(listing, rows=[*listing.rows, *(PictureRow("", path, ()).labelled(unknown) for path in paths)])


def list_paths(config: TableConfig, findings: Findings) -> list[Path]:
    """The pictures of a folder, an archive or a table, each once. Those of runs that lie in the folder are left out."""
    if config.data == "demo":
        return [row.path for row in read_source(config, findings).rows]
    path = local_path(config.data)
    root = path.absolute()
    columns = PictureColumns(path_column=config.path_column, pictures_in=config.pictures_in)
    sources = dict.fromkeys(picture.source for picture in list_pictures(str(path), columns, findings))
    paths = [source for source in sources if isinstance(source, Path) and source != root]
    if not paths:
        raise InputError(f"{printable(config.data)} holds no picture. Give a folder, an archive or a table of paths.")
    parents = {picture.parent for picture in paths}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    runs = [folder for folder in folders if root in folder.parents and is_run_output(folder)]
    return [picture for picture in paths if not any(map(picture.is_relative_to, runs))]


def _read_any_labels(
    config: NamedTableConfig, folder: Path | None, listed: Sequence[ColumnInfo], findings: Findings
) -> Listing | None:
    """The rows that the source lists, or None if it has no columns of labels. `folder` is the source, if it is one."""
    tables = all_tables(folder) if folder else []
    if folder and not (label_tables(folder, tables) or names_labels(config)):
        for table in tables:
            if table.name != Path(config.names or "").name:
                findings.warnings.add(NOT_READ, str(table))
        has_subfolders = len(folders_below(folder, 1)) > 1
        return _read_folders(config, folder, listed, findings) if has_subfolders else None
    try:
        return read_source(config, findings, keep_split=False, known=[column.header for column in listed])
    except NoLabelsError as error:
        if names_labels(config):
            raise
        usual = _read_usual_columns(config, listed, findings)
        if usual:
            return usual
        if len(error.header) > 1:
            heading = "no labels are read from these columns. If one holds labels, give --label"
            findings.warnings.add(heading, first_few(error.header))
        return None


def _read_usual_columns(config: NamedTableConfig, listed: Sequence[ColumnInfo], findings: Findings) -> Listing | None:
    """Columns with usual headers, such as `label`, stand for the listed ones if they hold some of their names."""
    notes = Findings()
    try:
        listing = read_source(config, notes, keep_split=False)
    except InputError:
        return None
    if len(listing.headers) != len(listed) or not _has_listed_names(listing, listed):
        return None
    findings.include(notes)
    return listing


def _has_listed_names(listing: Listing, listed: Sequence[ColumnInfo]) -> bool:
    """Whether each column has a name of the listed one in its place."""
    for position, column in enumerate(listed):
        names = set(map(prompt_text, column.names))
        if names.isdisjoint(prompt_text(row.cells[position]) for row in listing.rows):
            return False
    return True


def _read_folders(
    config: NamedTableConfig, folder: Path, listed: Sequence[ColumnInfo], findings: Findings
) -> Listing | None:
    """The rows with their folders' names as labels, or None if those do not seem to be labels.

    Folders may have names such as `holiday`. So if any names are listed, some folder must have one of them.
    """
    heading = "the folders' names are not read as labels"
    notes = Findings()
    try:
        listing = read_source(config, notes, keep_split=False, known=[column.header for column in listed])
    except InputError as error:
        findings.warnings.add(heading, str(error))
        return None
    names = {prompt_text(name) for column in listed for name in column.names}
    if listed and not any(prompt_text(cell) in names for row in listing.rows for cell in row.cells):
        findings.warnings.add(heading, "none of them is among the --names")
        return None
    labels = {row.cells for row in listing.rows}
    unsorted = {cells for cells in labels if _means_no_label(cells, names)}
    if not listed and len(labels - unsorted) < 2:  # as when an archive wraps its pictures in one folder
        findings.warnings.add(heading, "there are fewer than two")
        return None
    for cells in sorted(unsorted):
        findings.warnings.add(NOT_LABELLED, " ".join(cells))
    top = with_origins(str(folder.resolve()))  # loose pictures are to be expected there
    for fault in chain(*notes.faults.cases.values()):
        if str(Path(fault).parent) != top:
            findings.warnings.add(NOT_LABELLED, fault)
    return replace(listing, rows=[row for row in listing.rows if row.cells not in unsorted])


def _means_no_label(cells: tuple[str, ...], listed_names: set[str]) -> bool:
    """Whether a folder has a name such as `unsorted`, which is not among the listed names."""
    texts = list(map(prompt_text, cells))
    return all(map(NO_LABEL.fullmatch, texts)) and listed_names.isdisjoint(texts)


def _with_labels(source: Listing, listed: Sequence[ColumnInfo], config: TableConfig, findings: Findings) -> Listing:
    """Read the cells. A row whose cells are all empty has no label, unless `--empty none` makes them all empty sets."""
    if not source.rows:
        source = replace(source, headers=tuple(column.header for column in listed))
    if listed:
        source = _under_listed_columns(source, listed, findings)
    if not source.headers:
        return source
    has_only_sets = all(column.kind == "set" for column in listed) if listed else len(source.headers) == 1
    may_be_empty_sets = has_only_sets and config.empty == "none"
    filled = [row for row in source.rows if any(row.cells) or may_be_empty_sets]
    if not (config.empty or source.is_exact):
        _ask_about_empty_cells(filled, source.columns)
    listing = with_labels(replace(source, rows=filled), config, findings)
    has_a_row = {row.path for row in filled}
    blank = {row.path: row for row in source.rows if row.path not in has_a_row}
    unknown = (None,) * len(listing.headers)
    rows = [*listing.rows, *(row.labelled(unknown) for row in blank.values())]
    return replace(listing, rows=rows, columns=_with_every_name(listing, bool(listed), findings))


def _with_every_name(listing: Listing, warn_of_new: bool, findings: Findings) -> tuple[ColumnInfo, ...]:
    """Each column with its known names, and after those any others that its rows have."""
    columns = []
    for position, column in enumerate(listing.columns):
        counts = Counter(name for row in listing.rows for name in row.labels[position] or ())
        added = sorted(counts.keys() - set(column.names))
        if warn_of_new:
            for name in added:
                findings.warnings.add(NOT_LISTED, f"the {column.header} {name!r}: {counts[name]:,} pictures")
        columns.append(replace(column, names=(*column.names, *added), is_listed=True))
    return tuple(columns)


def _under_listed_columns(source: Listing, listed: Sequence[ColumnInfo], findings: Findings) -> Listing:
    """Put the cells under the columns of `--names`. One that the table describes as a set or a scale stays so."""
    headers = [column.header for column in listed]
    unlisted = [header for header in source.headers if position_of(header, headers) is None]
    if unlisted and len(source.headers) != len(listed):
        raise InputError(
            f"its labels are {first_few(source.headers)}, and --names has columns for {first_few(headers)}."
        )
    kinds = {column.header: column.kind for column in source.columns if column.kind != "one"}
    columns = [replace(column, kind=kinds.get(column.header, column.kind)) for column in listed]
    source = with_columns(source, columns, findings)
    return _with_missing_emptied(source) if source.is_exact else source


def _with_missing_emptied(source: Listing) -> Listing:
    """Empty the cells such as `NA`. A table that czsl wrote may have that as a name, but a list of names cannot."""
    rows = []
    for row in source.rows:
        cells = zip(source.columns, row.cells, strict=True)
        emptied = tuple("" if column.kind != "set" and is_missing(cell) else cell for column, cell in cells)
        rows.append(row._replace(cells=emptied))
    return replace(source, rows=rows)


def _ask_about_empty_cells(rows: Sequence[PictureRow], columns: Sequence[ColumnInfo]) -> None:
    for position, column in enumerate(columns):
        cells = {row.cells[position] for row in rows}
        readings = set(map(read_cell, cells))
        writes_empty_sets = () in readings
        if column.kind == "set" and "" in cells and any(readings) and not writes_empty_sets:
            raise InputError(
                f"the set {column.header!r} is empty in some rows that have other labels. If that means that no name "
                "holds, give --empty none. If it means that nobody labelled it, give --empty unknown."
            )


def _name_of(data: str) -> str:
    path = Path(data).expanduser().resolve()
    if is_archive(path):
        return archive_stem(path)
    return path.name if path.is_dir() else path.stem
