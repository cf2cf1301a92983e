"""Data at a URI, as a copy in the cache that is kept up to date."""

import os
from pathlib import Path

from pyarrow.fs import FileInfo

from czsl_models.data.cache import cache_folder
from czsl_models.data.files.archive import has_archive_name
from czsl_models.errors import InputError
from czsl_models.io.checksums import digest
from czsl_models.io.parallel import parallel_map
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.timeouts import with_timeout
from czsl_models.io.uris import without_credentials

DOWNLOADS_AT_ONCE = 16


def mirror(uri: str) -> Path:
    """Copy a remote folder, an archive, or a table and its whole folder, to the cache. Return the local path."""
    try:
        source = with_timeout(lambda: Remote.open(uri))
        archive = with_timeout(lambda: _archive_of(source))
        if archive:
            copy = Path(archive.path) if source.is_local else _copy_archive(archive)
            return copy / source.path.relative_to(archive.path)
        if not with_timeout(source.exists):
            raise FileNotFoundError("nothing is there")
        if source.is_local:
            return Path(source.path)
        if source.is_file():
            return _copy_folder(source.parent) / source.path.name
        return _copy_folder(source)
    except ERRORS as error:
        raise InputError(
            without_credentials(f"cannot read --data {uri}: {error}\nCheck the URI, the network and the credentials.")
        ) from None


def _archive_of(source: Remote) -> Remote | None:
    """The archive that a URI names, or that it leads through."""
    for _ in source.path.parts:
        if has_archive_name(source.path) and source.is_file():
            return source
        source = source.parent
    return None


def _copy_archive(archive: Remote) -> Path:
    wanted = {archive.path.name: archive.system.get_file_info(str(archive.path))}
    return _copy_files(archive.parent, wanted, archive.uri) / archive.path.name


def _copy_folder(folder: Remote) -> Path:
    return _copy_files(folder, folder.files(), folder.uri)


def _copy_files(folder: Remote, wanted: dict[str, FileInfo], key: str) -> Path:
    """Fetch the files whose size or modification time differs from their copy's, and delete stale copies."""
    with cache_folder("remote", digest(key.encode())[:16]) as place:
        root = place / folder.path.name

        def fetch(name: str) -> None:
            (folder / name).download(root / name)
            modified = wanted[name].mtime_ns or 0
            os.utime(root / name, ns=(modified, modified))

        for path in list(root.rglob("*")):
            if path.is_file() and path.relative_to(root).as_posix() not in wanted:
                path.unlink()
        stale = [name for name, info in wanted.items() if not _matches(root / name, info)]
        list(parallel_map(fetch, stale, "Fetching the data", threads=DOWNLOADS_AT_ONCE))
    return root


def _matches(path: Path, info: FileInfo) -> bool:
    return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (info.size, info.mtime_ns)
