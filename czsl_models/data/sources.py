"""Telling what `--data` names, and reading it with the right reader."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.config import TableConfig
from czsl_models.data.demo.generate import read_demo
from czsl_models.data.findings import Findings, printable
from czsl_models.data.folder_source import read_folder
from czsl_models.data.listing import Listing
from czsl_models.data.readers.archive import archive_of, archive_stem, held_folder, unpacked
from czsl_models.data.readers.columns import LabelColumns
from czsl_models.data.readers.discovery import all_tables, split_in_name
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.readers.mirror import mirror
from czsl_models.errors import InputError
from czsl_models.io.origins import FILES, with_origins
from czsl_models.io.uris import is_uri, without_credentials


def read_source(
    config: TableConfig, findings: Findings, *, keep_split: bool = True, known: Sequence[str] = ()
) -> Listing:
    """The rows that a source lists, with their cells as they are written. `known` are a saved model's headers."""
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
        if archive := archive_of(path):
            listing = _read_path(_in_archive(path, archive, name), config, findings, keep_split)
            return replace(listing, name=archive_stem(archive)) if path == archive or listing.name == FILES else listing
        return _read_path(path, config, findings, keep_split)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # of the cache, which is no fault of the input
            raise
        message = f"cannot read {error.filename or path}: {error.strerror or error}"
        raise InputError(printable(with_origins(message))) from None


def _read_path(path: Path, config: LabelColumns, findings: Findings, keep_split: bool) -> Listing:
    try:
        if path.is_file():
            return _read_file(path, config, findings, keep_split)
        return read_folder(path, config, findings, keep_split)
    except InputError as error:
        error.args = (f"{printable(with_origins(str(path)))}: {with_origins(str(error))}",)  # its kind is kept
        raise


def _in_archive(path: Path, archive: Path, name: str) -> Path:
    """The unpacked folder or table that `path` names."""
    inner, uri = path.relative_to(archive), None
    if is_uri(name) and not name.startswith("file:"):
        uri = without_credentials(name).partition("?")[0].rstrip("/").rsplit("/", len(inner.parts))[0]
    files = unpacked(archive, uri)
    return files / inner if inner.parts else held_folder(files)


def local_place(name: str) -> Path:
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
    for other in all_tables(path.parent, depth=0) if split_in_name(path) else ():
        if other != path and split_in_name(other):
            findings.warnings.add(
                f"only {printable(path.name)} is read. If these have labels too, give the folder", other.name
            )
    return read_labels(path, config, findings, keep_split=keep_split)
