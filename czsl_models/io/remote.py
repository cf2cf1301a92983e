"""A folder on any file system that pyarrow opens, such as S3 or GCS."""

import posixpath
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import quote, urlsplit

from pyarrow import ArrowException, fs

from czsl_models.io.disk import naming_full_disk
from czsl_models.io.files import atomic
from czsl_models.io.uris import is_uri, without_credentials

ERRORS = (OSError, ArrowException)
OBJECT_STORES = ("s3", "gcs", "abfs")  # they have no folders, and an object appears whole or not at all
LOCAL = fs.LocalFileSystem()


@dataclass(frozen=True)
class Remote:
    system: fs.FileSystem
    path: PurePosixPath
    uri: str  # without credentials

    @classmethod
    def open(cls, uri: str) -> Self:
        """Open a URI, or a path on this machine."""
        if not is_uri(uri):
            path = Path(uri).expanduser().resolve()
            return cls(LOCAL, PurePosixPath(path), str(path))
        system, inner = fs.FileSystem.from_uri(uri)
        return cls(system, PurePosixPath(inner), without_credentials(uri))

    def __truediv__(self, name: str) -> Self:
        return self._at(self.path / name, quote(name))

    @property
    def parent(self) -> Self:
        return self._at(self.path.parent, "..")

    @property
    def is_local(self) -> bool:
        return bool(self.system.type_name == "local")

    def exists(self) -> bool:
        return bool(self.system.get_file_info(str(self.path)).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.system.get_file_info(str(self.path)).is_file)

    def files(self) -> dict[str, fs.FileInfo]:
        """Every file below this folder, by relative path. Keys that contain `..` are skipped."""
        listing = self.system.get_file_info(fs.FileSelector(str(self.path), recursive=True, allow_not_found=True))
        paths = ((PurePosixPath(info.path).relative_to(self.path), info) for info in listing if info.is_file)
        return {str(path): info for path, info in paths if ".." not in path.parts}

    def read(self) -> bytes | None:
        try:
            with self.system.open_input_file(str(self.path)) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def download(self, target: Path) -> None:
        with atomic(target) as temporary:
            _copy(self.system, self.path, LOCAL, temporary.absolute())

    def upload(self, source: Path) -> None:
        if self.system.type_name in OBJECT_STORES:
            _copy(LOCAL, source.absolute(), self.system, self.path)
            return
        temporary = self.path.with_name(f".{uuid.uuid4().hex}.partial")
        with naming_full_disk(self.parent.uri):
            self.system.create_dir(str(self.path.parent))
            try:
                _copy(LOCAL, source.absolute(), self.system, temporary)
            except ERRORS:
                with suppress(*ERRORS):
                    self.system.delete_file(str(temporary))
                raise
        self.system.move(str(temporary), str(self.path))

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(str(self.path))

    def _at(self, path: PurePosixPath, step: str) -> Self:
        """The remote at `path`. `step` is the relative URI path that leads there from this one."""
        if not is_uri(self.uri):
            return replace(self, path=path, uri=str(path))
        parts = urlsplit(self.uri)
        inner = posixpath.normpath(posixpath.join("/", parts.path, step)).rstrip("/")
        query = f"?{parts.query}" if parts.query else ""
        return replace(self, path=path, uri=f"{parts.scheme}://{parts.netloc}{inner}{query}")


def _copy(source: fs.FileSystem, start: Path | PurePosixPath, target: fs.FileSystem, end: Path | PurePosixPath) -> None:
    """Copy in one native call, which Ctrl-C cannot interrupt. Closing a half-written stream would publish it."""
    fs.copy_files(str(start), str(end), source_filesystem=source, destination_filesystem=target, use_threads=False)
