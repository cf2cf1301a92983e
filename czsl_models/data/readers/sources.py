"""Telling what `--data` names, and choosing the reader for it: of a table, a benchmark, or folders' names."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.benchmarks.layout import is_benchmark, read_benchmark
from czsl_models.data.config import TableConfig
from czsl_models.data.files.archive import archive_of, archive_stem, content_folder, unpacked
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, TableFile, all_tables, label_tables, split_in_name
from czsl_models.data.files.mirror import mirror
from czsl_models.data.findings import Findings, first_few, printable
from czsl_models.data.listing import Listing
from czsl_models.data.readers.demo import read_demo
from czsl_models.data.readers.folders import NoLabelledFoldersError, read_folders
from czsl_models.data.readers.labels import read_label_files, read_labels
from czsl_models.data.spellings import SPLIT_SPELLINGS
from czsl_models.data.tables.columns import HeaderError, LabelColumns, column_flags, flag_of
from czsl_models.data.tables.reading import NOT_READ
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import FILES, with_origins
from czsl_models.io.uris import is_uri, without_credentials

ALWAYS_READ = ("labels.csv", "labels.jsonl", "labels.parquet", "labels.tsv")


def read_source(
    config: TableConfig, findings: Findings, *, keep_split: bool = True, known: Sequence[str] = ()
) -> Listing:
    """The rows that a source lists, with their cells as they are written.

    Args:
        config: The source, and how to read it.
        findings: Receives what is wrong with single rows or files.
        keep_split: Whether the rows keep any split that the source has.
        known: The headers of a saved model's columns, which are looked for first.

    Raises:
        InputError: If the source cannot be read at all.
    """
    columns = LabelColumns(**{name: getattr(config, name) for name in TableConfig.model_fields}, known=tuple(known))
    listing = _read_named(columns, findings, keep_split)
    return listing if keep_split else replace(listing, rows=[row._replace(split=None) for row in listing.rows])


def _read_named(config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    name = config.data
    fetched = _is_fetched(name)
    if (name == "demo" or fetched) and os.path.lexists(name):
        findings.warnings.add("the data set of this name is used. For the file or folder here, write", f"./{name}")
    if name == "demo":
        return read_demo()
    path = BENCHMARKS[name].root if fetched else existing_path(name)
    try:
        archive = archive_of(path)
        if not archive:
            return _read_path(path, config, findings, keep_split)
        listing = _read_path(_in_archive(path, archive, name), config, findings, keep_split)
        is_whole_archive = path == archive or listing.name == FILES
        return replace(listing, name=archive_stem(archive)) if is_whole_archive else listing
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # of the cache, which is no fault of the input
            raise
        message = f"cannot read {error.filename or path}: {error.strerror or error}"
        raise InputError(printable(with_origins(message))) from None


def _read_path(path: Path, config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    try:
        if path.is_file():
            return _read_file(path, config, findings, keep_split)
        return _FolderReader(path, config, findings, keep_split).read()
    except InputError as error:
        error.args = (f"{printable(with_origins(str(path)))}: {with_origins(str(error))}",)  # its kind is kept
        raise


def _in_archive(path: Path, archive: Path, name: str) -> Path:
    """The unpacked folder or table that `path` names."""
    inner = path.relative_to(archive)
    uri = None  # of the archive itself, if it was fetched
    if is_uri(name) and not name.startswith("file:"):
        uri = without_credentials(name).partition("?")[0].rstrip("/").rsplit("/", len(inner.parts))[0]
    files = unpacked(archive, uri)
    return files / inner if inner.parts else content_folder(files)


def local_path(name: str) -> Path:
    """The folder or the table on this machine that `read_source` reads, for any source but the demo."""
    path = BENCHMARKS[name].root if _is_fetched(name) else existing_path(name)
    archive = archive_of(path)
    try:
        return _in_archive(path, archive, name) if archive else path
    except PermissionError as error:
        raise InputError(printable(f"cannot read {error.filename}: {error.strerror}")) from None


def _is_fetched(name: str) -> bool:
    return name in BENCHMARKS and BENCHMARKS[name].root.is_dir()


def existing_path(name: str) -> Path:
    if is_uri(name):
        return mirror(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown user)
    if os.path.lexists(path) or archive_of(path):
        return path
    if name in BENCHMARKS:
        raise InputError(f"{name} has not been fetched. Run `czsl data get {name}`, or give the folder of your copy.")
    names = ["demo", *BENCHMARKS]
    near = get_close_matches(name.lower(), names, n=1)
    advice = (
        f"Did you mean {near[0]}?" if near else f"Give a table, a folder, an archive, or one of {', '.join(names)}."
    )
    raise InputError(f"there is no file or folder {name!r}. {advice}")


def _read_file(path: Path, config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    if split_in_name(path):  # such as train.csv, which may have test.csv beside it
        heading = f"only {printable(path.name)} is read. If these have labels too, give the folder"
        for other in all_tables(path.parent, depth=0):
            if other != path and split_in_name(other):
                findings.warnings.add(heading, other.name)
    return read_labels(path, config, findings, keep_split=keep_split)


class _FolderReader:
    """Reads a folder by its tables if it has them, else as a benchmark, else by the names of its folders."""

    def __init__(self, folder: Path, config: LabelColumns, findings: Findings, keep_split: bool) -> None:
        self._folder = folder
        self._config = config
        self._findings = findings
        self._keep_split = keep_split
        self._children = sorted(folder.iterdir())
        self._tables = all_tables(folder)

    def read(self) -> Listing:
        files = label_tables(self._folder, self._tables)
        flags = self._flags_for_a_table()
        if flags and not files and len(self._tables) == 1:
            files = [TableFile(self._tables[0])]
        if files and (flags or self._name(files[0].table).lower() in ALWAYS_READ):
            return self._read_tables(files, self._findings)
        if flags:
            others = f" It holds {self._first_names(self._tables)}." if self._tables else ""
            raise InputError(f"{flags[0]} is for a table, and this folder has no labels.csv. Give the table.{others}")

        benchmarks = [self._folder] if is_benchmark(self._folder) else list(filter(is_benchmark, self._children))
        if len(benchmarks) > 1:
            raise InputError(f"it holds several benchmarks. Give one: {printable(', '.join(map(str, benchmarks)))}.")
        if benchmarks:
            self._warn_of_every_table("the benchmark's own files are read, and these tables are not")
            return read_benchmark(benchmarks[0].resolve(), self._findings)

        return self._read_tables_or_tree(files) if files else self._read_tree()

    def _flags_for_a_table(self) -> list[str]:
        """The given flags that only a table can use. Without any table, one `--label` names the folders' label."""
        flags = list(map(flag_of, column_flags(self._config)))
        if self._config.pictures_in is not None:
            flags.append("--pictures-in")
        return [] if flags == ["--label"] and not self._tables else flags

    def _read_tables_or_tree(self, files: list[TableFile]) -> Listing:
        """A table such as metadata.csv may hold only captions or licences, beside folders that do give the labels."""
        of_tables = Findings()
        try:
            listing = self._read_tables(files, of_tables)
        except HeaderError as error:
            return self._read_tree(error)
        if len(listing.headers) == 1 and self._has_folders_of_pairs():
            return self._read_tree()
        self._findings.include(of_tables)
        return listing

    def _has_folders_of_pairs(self) -> bool:
        with suppress(InputError):
            return len(read_folders(self._folder.resolve(), self._config, Findings()).headers) == 2
        return False

    def _read_tables(self, files: list[TableFile], findings: Findings) -> Listing:
        listing, labelled = read_label_files(self._folder, files, self._config, findings, self._keep_split)
        read = self._first_names([file.table for file in labelled])
        opened = {file.table for file in files}
        for table in self._tables:
            if table not in opened:
                findings.warnings.add(f"the labels are those of {read}. These tables are not read", self._name(table))
        if len(labelled) == len(files):
            self._warn_of_missing_splits(files, findings)
        return listing

    def _warn_of_missing_splits(self, files: list[TableFile], findings: Findings) -> None:
        first = files[0].table
        is_in_a_split = first.parent != self._folder and first.parent.name.lower() in SPLIT_SPELLINGS
        if not files[0].split and (is_in_a_split or split_in_name(first)):
            heading = "only one split has a table, so its pictures are taken as all of the data"
            findings.warnings.add(heading, self._name(first))
        if not is_in_a_split:
            return
        with_a_table = {file.table.parent for file in files}
        for other in sorted(first.parents[1].iterdir()):
            if other.name.lower() in SPLIT_SPELLINGS and other not in with_a_table:
                findings.warnings.add("these folders of splits have no table, and are left out", str(other))

    def _read_tree(self, refusal: HeaderError | None = None) -> Listing:
        """Read the labels from the folders' names. `refusal` says why the folder's usual table could not be read."""
        if (self._folder / "data.yaml").is_file() and any(self._folder.glob("**/labels/**/*.txt")):
            raise InputError(f"it is in YOLO's layout, with a file of boxes for each picture. {NOT_READ}")
        try:
            listing = read_folders(self._folder.resolve(), self._config, self._findings)
        except InputError as error:
            if not self._tables:
                raise
            advice = str(refusal or self._advice_on_tables())
            raise InputError(advice if isinstance(error, NoLabelledFoldersError) else f"{error}\n{advice}") from None
        if self._tables and not listing.rows:
            raise InputError(f"its folders' names give no labels.\n{refusal or self._advice_on_tables()}")
        self._warn_of_every_table(
            "the labels are the folders' names, and these tables are not read. "
            "To use one, give it in place of the folder"
        )
        return listing

    def _advice_on_tables(self) -> str:
        last = self._tables[-1]
        namesakes = [path for path in last.parent.iterdir() if path.stem == last.stem]
        pictures = [path for path in namesakes if path.suffix.lower() in PICTURE_SUFFIXES]
        if pictures and len(self._tables) > 1:
            return printable(
                f"each picture has its own file of labels, such as {last.name} for {pictures[0].name}, as in "
                f"WebDataset or Pascal VOC. {NOT_READ}"
            )
        return (
            f"it has no labels.csv, and these tables are not read: {self._first_names(self._tables)}. "
            f"To use one, give it in place of the folder, as in {printable(str(self._tables[0]))}"
        )

    def _warn_of_every_table(self, heading: str) -> None:
        for table in self._tables:
            self._findings.warnings.add(heading, self._name(table))

    def _name(self, table: Path) -> str:
        return str(table.relative_to(self._folder))

    def _first_names(self, tables: list[Path]) -> str:
        return first_few(list(map(self._name, tables)))
