"""The pictures to label: files, folders, archives, and tables of paths, on this machine or at a URI."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from czsl_models.data.files.archive import archive_of, has_archive_name, unpacked
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, TABLE_SUFFIXES, find_files, is_hidden, split_of_table
from czsl_models.data.files.locate import Search, locate
from czsl_models.data.files.mirror import mirror
from czsl_models.data.findings import Findings, printable
from czsl_models.data.spellings import trim
from czsl_models.data.tables.cells import ADDRESSES, is_picture_name, read_paths
from czsl_models.data.tables.columns import PictureColumns
from czsl_models.data.tables.raw_table import RawRow
from czsl_models.data.tables.reading import read_table
from czsl_models.data.tables.text import read_lines
from czsl_models.data.tables.writing import FORMAT_COLUMN, unescape
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import with_origins
from czsl_models.io.files import cache_root
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.timeouts import with_timeout
from czsl_models.io.uris import is_uri, without_credentials

SHOWN = 10
STORES = ("s3://", "gs://", "gcs://", "abfs://", "abfss://")  # from which a table's pictures are read
TABLES = (*TABLE_SUFFIXES, ".txt")
LEFT_OUT = "these files are hidden or have no picture's extension, and are left out"


class Listed(NamedTuple):
    """A picture to label."""

    name: str  # to show: as the user or the table wrote it
    source: Path | Remote | None  # None for a row with no path
    id: str | None = None  # from a table's column of ids
    version: object = None  # of a remote file, if its listing tells


def list_pictures(given: str, columns: PictureColumns, findings: Findings) -> Iterator[Listed]:
    """The pictures that one argument stands for, in a table's order or else in that of their names.

    Args:
        given: A picture, a folder, an archive or a table of paths, as a path or a URI.
        columns: How to read a table.
        findings: Receives warnings, as of the files that are left out.
    """
    if not is_uri(given):
        return _local(Path(given), columns, findings)
    is_in_an_archive = any(has_archive_name(PurePosixPath(part)) for part in urlsplit(given).path.split("/"))
    if is_in_an_archive or given.startswith("file:"):
        return _local(mirror(given), columns, findings)
    return _remote(given, columns, findings)


def _local(given: Path, columns: PictureColumns, findings: Findings) -> Iterator[Listed]:
    archive = archive_of(given)
    try:
        path = unpacked(archive) / given.relative_to(archive) if archive else given
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if path.suffix.lower() in TABLES and path.is_file():
        yield from _table(path, with_origins(str(path)), None, columns, findings)
        return
    is_empty = True
    for file, is_picture in find_files(path) if path.is_dir() else ():
        if is_picture:
            is_empty = False
            yield Listed(str(given / file.relative_to(path) if archive else file), file.absolute())
        else:
            findings.warnings.add(LEFT_OUT, str(file))
    if is_empty:  # a file, whatever its name; or an empty folder, which is reported when it is read
        yield Listed(str(given), path.absolute())


def _remote(uri: str, columns: PictureColumns, findings: Findings) -> Iterator[Listed]:
    try:
        place = with_timeout(lambda: Remote.open(uri))
        if not with_timeout(place.is_file):
            files = place.files()
            if not files:
                raise FileNotFoundError("nothing is there")
            for name, info in sorted(files.items()):
                file = PurePosixPath(name)
                if file.suffix.lower() in PICTURE_SUFFIXES and not any(map(is_hidden, file.parts)):
                    member = place / name
                    yield Listed(_shown(member), member, version=(info.size, info.mtime_ns))
                else:
                    findings.warnings.add(LEFT_OUT, name)
        elif place.path.suffix.lower() in TABLES:
            with TemporaryDirectory(prefix="czsl-") as folder:
                table = Path(folder, place.path.name)
                place.download(table)
                yield from _table(table, _shown(place), place.parent, columns, findings)
        else:
            yield Listed(_shown(place), place)
    except ERRORS as error:
        raise InputError(f"cannot read {uri}: {error}. Check the URI and this machine's credentials.") from None


def _table(
    path: Path, name: str, remote_folder: Remote | None, columns: PictureColumns, findings: Findings
) -> Iterator[Listed]:
    """The pictures of a table that is shown as `name`. If it was fetched, its paths start from `remote_folder`."""
    embedded = str(cache_root() / "embedded")  # where the pictures inside a Parquet file are put
    try:
        records = _records(path, columns, findings)
        cells = [record.cells["path"] for record in records]
        if columns.pictures_in:
            remote_folder = Remote.open(columns.pictures_in) if is_uri(columns.pictures_in) else None
        sources: dict[str, Path | Remote] = {}
        for cell in filter(None, cells):
            if cell.startswith(STORES):
                sources[cell] = _open(cell)
            elif remote_folder and not cell.startswith(embedded):
                sources[cell] = remote_folder / cell.lstrip("/")
        local = [cell for cell in cells if cell and cell not in sources]
        if local:
            pictures_in = None if remote_folder else columns.pictures_in
            search = Search(path.parent.resolve(), pictures_in, likely=split_of_table(path))
            sources.update(zip(local, locate(local, search, findings), strict=True))
    except (InputError, *ERRORS) as error:
        raise InputError(printable(with_origins(f"{name}: {getattr(error, 'strerror', None) or error}"))) from None
    if findings.faults:
        raise InputError(f"{printable(name)}: " + "\n".join(findings.faults.paragraphs(SHOWN)))
    if not records:
        raise InputError(f"{printable(name)}: it lists no picture")

    shown = {cell: without_credentials(cell) for cell in cells}
    cells_shown_as = Counter(shown.values())
    for record, cell in zip(records, cells, strict=True):
        is_unnamed = not cell or cell.startswith(embedded) or cells_shown_as[shown[cell]] > 1
        label = f"{name}, {record.place}" if is_unnamed else shown[cell]
        yield Listed(label, sources.get(cell), record.cells.get("id"))


def _records(path: Path, columns: PictureColumns, findings: Findings) -> list[RawRow]:
    """A record for each picture. A text file may have just a path on each line, and no header."""
    lines = list(map(trim, read_lines(path, findings))) if path.suffix.lower() == ".txt" else []
    first = next(filter(None, lines), "")
    if is_picture_name(first) or first.startswith(ADDRESSES):
        return [RawRow(f"line {number}", {"path": line.strip('"')}) for number, line in enumerate(lines, 1) if line]
    records = []
    for place, cells in read_table(path, columns, findings).records:
        cell = unescape(cells["path"]) if cells.get(FORMAT_COLUMN) else cells["path"]
        records += [RawRow(place, cells | {"path": picture}) for picture in read_paths(cell) or ("",)]
    return records


def _open(uri: str) -> Remote:
    parts = urlsplit(uri, allow_fragments=False)
    return _bucket(parts._replace(path="").geturl()) / unquote(parts.path.lstrip("/"))


_bucket = cache(Remote.open)  # opening one may ask the server for its region


def _shown(file: Remote) -> str:
    return unquote(file.uri.partition("?")[0])
