"""The table of labels and the file of names that the page keeps. Each change is on the disk before the call returns."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, cast

from filelock import FileLock, Timeout

from czsl_models.data.files.locate import Search, locate
from czsl_models.data.findings import WARNINGS_SHOWN, Findings, printable
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.listing import Names
from czsl_models.data.readers.name_lists import EMPTY_SET, names_csv, read_names
from czsl_models.data.spellings import KnownSpellings, name_flaw, tidy
from czsl_models.data.tables.cells import USUAL_SEPARATORS, as_cell, is_missing, label_cell, read_cell, read_paths
from czsl_models.data.tables.columns import EveryColumn, header_key, is_same_header, role_of
from czsl_models.data.tables.reading import read_table
from czsl_models.data.tables.writing import (
    DRAWN_COLUMN,
    FORMAT_COLUMN,
    PAIRS_FORMAT,
    column_title,
    escape,
    path_cell,
    unescape,
)
from czsl_models.errors import InputError
from czsl_models.io.files import atomic

STATUS_COLUMN = "czsl_status"  # by which the table is known as the page's own
AFTER_LABELS = ("group", DRAWN_COLUMN, STATUS_COLUMN, FORMAT_COLUMN)

# What a spreadsheet would save in another form: 007, 3-4, 1/2, 1.50, 10%, May 5, true. It leaves a whole number alone.
_WORDS_OF_NUMBERS = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]m|e"
_CONVERTED = re.compile(rf"true|false|(?!(?:0|[1-9]\d{{0,9}})$)(?=.*\d)(?:[\d\W]|{_WORDS_OF_NUMBERS})++", re.IGNORECASE)

# A checked label was confirmed after the model had doubted it. A copied one is from the user's own table.
Status = Literal["labelled", "skipped", "checked", "copied"]
Cells = dict[str, str]  # of a row, by header
Columns = tuple[ColumnInfo, ...]


@dataclass(frozen=True)
class LabelEntry:
    """What the table says of a picture."""

    labels: tuple[Names, ...]  # for each column
    status: Status = "labelled"
    drawn: str = ""
    group: str = ""

    @property
    def has_label(self) -> bool:
        return any(names is not None for names in self.labels)


class LabelFile:
    """A table that `czsl fit` reads, with a row for each picture that has been labelled or skipped.

    Rows and columns that a person has added stay as they are. One thread at a time may use it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names_path = path.with_suffix(".names.csv")
        self.columns: Columns = ()
        self.entries: dict[Path, LabelEntry] = {}  # by `real_path`
        self.warnings: list[str] = []
        self._rows: dict[Path, Cells] = {}
        self._listed: Columns = ()  # as the file of names has them
        self._read_versions: list[object] = []

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["LabelFile"]:
        """Read the table, if it exists, and keep other servers from it until the block ends.

        Raises:
            InputError: If it is in use, is not the page's own, or has a row that cannot be read.
        """
        if path.suffix.lower() != ".csv":
            raise InputError(f"--out {str(path)!r} must end in .csv.")
        file = cls(path.resolve())
        lock = file.path.with_name(f".{file.path.name}.lock")
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise InputError(f"another `czsl label` is writing {path}. Use its page, or stop it first.") from None
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}. Give another place with --out.") from None
            stack.callback(_remove_lock, lock)
            if file.names_path.exists() and not file.path.exists():
                raise InputError(f"{file.names_path} is there without {path.name}. Move it, or give another --out.")
            file.refresh()
            yield file

    def refresh(self) -> None:
        """Take in what another program has saved. Rows that it lacks are kept, since it may have had an old copy."""
        versions = self._versions()
        if versions == self._read_versions:
            return
        findings = Findings()
        listed = read_names(self.names_path) if self.names_path.exists() else ()
        columns = _merged(self.columns, listed)
        saved = self._read_rows(columns, findings) if self.path.exists() else {}
        rows = self._rows | saved
        columns, entries = self._read_entries(columns, rows, findings)
        self._listed = listed
        if len(saved) < len(rows):
            self._write(columns, rows)
        else:
            self._read_versions = versions
        self.columns, self.entries, self._rows = columns, entries, rows

    def add_columns(self, columns: Sequence[ColumnInfo]) -> None:
        """Store these columns, or their names if they are known already."""
        self.refresh()
        titled = [replace(column, header=column_title(column.header)) for column in columns]
        merged = _merged(self.columns, titled)
        if merged != self.columns:
            merged, entries = self._read_entries(merged, self._rows, Findings())
            self._write(merged, self._rows)
            self.columns, self.entries = merged, entries

    def put(self, changes: Mapping[Path, LabelEntry | None]) -> None:
        """Store entries, by `real_path`. None removes a picture's row."""
        self.refresh()
        rows, entries = dict(self._rows), dict(self.entries)
        for picture, entry in changes.items():
            if entry is None:
                rows.pop(picture, None)
                entries.pop(picture, None)
            else:
                rows[picture] = rows.get(picture, {}) | self._cells(picture, entry)
                entries[picture] = entry
        self._write(self.columns, rows)
        self.entries, self._rows = entries, rows

    def _cells(self, picture: Path, entry: LabelEntry) -> Cells:
        path = path_cell(picture, self.path.parent)
        cells = {"path": path if path.isprintable() and read_paths(path) == (path,) else as_cell([path])}
        for column, names in zip(self.columns, entry.labels, strict=True):
            cells[column.header] = label_cell(names, is_set=column.kind == "set")
        return cells | {"group": entry.group, DRAWN_COLUMN: entry.drawn, STATUS_COLUMN: entry.status}

    def _write(self, columns: Columns, rows: dict[Path, Cells]) -> None:
        header = ["path", *(column.header for column in columns), *AFTER_LABELS]
        header += dict.fromkeys(name for cells in rows.values() for name in cells if name not in header)
        text = io.StringIO(newline="")
        table = csv.writer(text)
        table.writerow(map(escape, header))
        for cells in rows.values():
            marked = cells | {FORMAT_COLUMN: PAIRS_FORMAT}
            table.writerow(_written(marked.get(name, "")) for name in header)
        _write_durably(self.path, text.getvalue().encode("utf-8-sig"))
        if columns != self._listed:
            protected = [replace(column, names=tuple(map(_protected, column.names))) for column in columns]
            _write_durably(self.names_path, names_csv(protected))
            self._listed = columns
        self._read_versions = self._versions()

    def _read_entries(
        self, columns: Columns, rows: dict[Path, Cells], findings: Findings
    ) -> tuple[Columns, dict[Path, LabelEntry]]:
        entries = {picture: _read_entry(cells, columns) for picture, cells in rows.items()}
        columns = _with_names_of(columns, entries, findings)
        findings.report(str(self.path))
        self.warnings += findings.warnings.paragraphs(WARNINGS_SHOWN)
        return columns, entries

    def _versions(self) -> list[object]:
        statuses = [path.stat() if path.exists() else None for path in (self.path, self.names_path)]
        return [status and (status.st_ino, status.st_mtime_ns, status.st_size) for status in statuses]

    def _read_rows(self, columns: Columns, findings: Findings) -> dict[Path, Cells]:
        not_ours = f"{self.path} is not a table of `czsl label`, which changes no other. Give another --out."
        try:
            table = read_table(self.path, EveryColumn(), findings)
        except InputError as error:
            raise InputError(printable(f"{not_ours} If it is one, repair it: {error}")) from None
        known = {header_key(name): name for name in (*AFTER_LABELS, *(column.header for column in columns))}
        header = [known.get(header_key(name), unescape(name)) for name in table.header]
        if STATUS_COLUMN not in header:
            raise InputError(not_ours)
        for name in {name for name in header if name and header.count(name) > 1}:
            findings.faults.add("these headers stand twice. Rename one", name)
        for column in columns:
            if table.records and column.header not in header:
                heading = f"it lacks these columns. Restore them, or change {self.names_path.name} likewise"
                findings.faults.add(heading, column.header)
        by_role = dict(zip(map(role_of, table.header), header, strict=True)) | {"path": "path"}
        records = [{by_role[role]: _plain(cell) for role, cell in cells.items()} for _, cells in table.records]
        written = ["".join(read_paths(cells["path"])) for cells in records]
        paths = locate(written, Search(self.path.parent, uses_rules=False), findings)
        rows: dict[Path, Cells] = {}
        for record, cells, path in zip(table.records, records, paths, strict=True):
            if rows.setdefault(real_path(path), cells) != cells:
                findings.faults.add("these pictures have an earlier row too. Keep one", f"{record.place}: {path.name}")
        return rows


def real_path(picture: Path) -> Path:
    """One path for a picture, however its folder was named. A link to a picture counts as a picture of its own."""
    return _real_folder(picture.parent) / picture.name


@cache
def _real_folder(folder: Path) -> Path:
    return folder.resolve()


def checked_name(name: str) -> str:
    """A name that a person has typed, as it will be stored."""
    flaw = name_flaw(tidy(name))
    if flaw:
        raise InputError(f"The name {flaw}.")
    if is_missing(tidy(name)):
        raise InputError(f"In a table, {tidy(name)!r} means that a label is missing. Choose another name.")
    if tidy(name) == EMPTY_SET:
        raise InputError(f"In a table, {EMPTY_SET} stands for a set with no name. Choose another name.")
    return tidy(name)


def _merged(stored: Sequence[ColumnInfo], given: Sequence[ColumnInfo]) -> Columns:
    """The stored columns with the given names, and then the new columns."""
    columns = list(stored)
    for column in given:
        place = next((place for place, old in enumerate(columns) if is_same_header(old.header, column.header)), None)
        if place is None:
            columns.append(ColumnInfo(header=column.header, kind=column.kind, names=column.names, is_listed=True))
            continue
        old = columns[place]
        if old.kind != column.kind:
            raise InputError(
                f"the column {old.header!r} was labelled as the kind {old.kind!r}, and is now {column.kind!r}. "
                "Change it back, or give another --out."
            )
        spellings = KnownSpellings(old.names)
        names = [spellings[name] for name in column.names]
        if [name for name in old.names if name in names] != names:  # otherwise, added names keep their places
            columns[place] = replace(old, names=tuple(dict.fromkeys([*names, *old.names])))
    return tuple(columns)


def _read_entry(cells: Cells, columns: Columns) -> LabelEntry:
    labels: list[Names] = []
    for column in columns:
        cell = tidy(cells.get(column.header, ""))
        names = _read_label(cell, column)
        spellings = _spellings(column.names)
        labels.append(None if names is None else tuple(sorted({spellings[name] for name in names})))
    entry = LabelEntry(tuple(labels), drawn=cells.get(DRAWN_COLUMN, "").lower(), group=cells.get("group", ""))
    status = cells.get(STATUS_COLUMN)
    if not entry.has_label:  # a person may have emptied or filled the row, whatever its status says
        return replace(entry, status="skipped")
    return replace(entry, status=cast(Status, status)) if status in ("checked", "copied") else entry


def _read_label(cell: str, column: ColumnInfo) -> Names:
    if column.kind == "set":
        return _read_set(cell, column)
    return None if is_missing(cell) else (cell,)


def _read_set(cell: str, column: ColumnInfo) -> Names:
    """A person may have typed commas, which divide a cell if that leaves only known names."""
    spellings = _spellings(column.names)
    by_commas = read_cell(cell, (*USUAL_SEPARATORS, ","))
    if spellings[cell] not in column.names and all(spellings[name] in column.names for name in by_commas or ()):
        return by_commas
    return read_cell(cell, USUAL_SEPARATORS)


_spellings = cache(KnownSpellings)


def _with_names_of(columns: Columns, entries: Mapping[Path, LabelEntry], findings: Findings) -> Columns:
    """The columns with any names that only the labels have."""
    completed = []
    for place, column in enumerate(columns):
        used = {name for entry in entries.values() for name in entry.labels[place] or ()}
        new = sorted(used.difference(column.names))
        for name in new:
            if name_flaw(name):
                findings.faults.add("these labels cannot be names. Correct them", f"{column.header}: {name_flaw(name)}")
            elif column.kind == "ordered":
                heading = "these labels are not on their scale. Correct them, or add them to the file of names"
                findings.faults.add(heading, f"{column.header}: {name}")
            else:
                findings.warnings.add("these labels are not among the names, and are added", f"{column.header}: {name}")
        completed.append(replace(column, names=(*column.names, *new)))
    return tuple(completed)


@cache
def _written(cell: str) -> str:
    return escape(_protected(cell))


def _protected(cell: str) -> str:
    """Put a space before text that a spreadsheet would convert. `escape` then marks it, and readers drop the space."""
    return f" {cell}" if _CONVERTED.fullmatch(cell) else cell


def _plain(cell: str) -> str:
    text = unescape(cell)
    return text.lstrip() if _CONVERTED.fullmatch(text.lstrip()) else text


def _remove_lock(lock: Path) -> None:
    with suppress(OSError):  # Windows cannot remove an open file
        lock.unlink()


def _write_durably(path: Path, content: bytes) -> None:
    """Replace a file whole, so that even a power cut leaves the old one or the new one."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if os.name == "posix":  # Windows cannot open a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
