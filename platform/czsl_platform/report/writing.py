"""Writing a report where the user says. A file there is replaced only if czsl wrote it, and nobody has changed it."""

import os
from pathlib import Path

from czsl_models.errors import InputError
from czsl_models.io.checksums import digest
from czsl_models.io.files import Files, write_bytes, write_files

DIGESTS_FILE = ".czsl-export"  # in the folder of an export: a line for each file that czsl has written there
DIGEST_COMMENT = b"\n<!-- czsl "  # begins the last line of a page, which has the digest of the rest


def with_digest(html: bytes) -> bytes:
    return html + DIGEST_COMMENT + f"{digest(html)} -->\n".encode()


def check_page(path: Path) -> None:
    if os.path.lexists(path):
        content = _content(path)
        if content != with_digest(content.rpartition(DIGEST_COMMENT)[0]):
            raise _refusal(path, "--out another name")


def check_export(folder: Path, files: Files) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"--export {folder} is not a folder")
    exported = _exported_digests(folder)
    for name, new_content in files.items():
        if os.path.lexists(folder / name):
            content = _content(folder / name)
            if content != new_content and digest(content) not in exported:
                raise _refusal(folder / name, "--export another folder")


def write_export(folder: Path, files: Files) -> None:
    """The digests go first, and keep the old ones, so that an export which is killed can be repeated."""
    digests = _exported_digests(folder) | {digest(content) for content in files.values()}
    write_bytes(folder / DIGESTS_FILE, "".join(f"{line}\n" for line in sorted(digests)).encode())
    write_files(folder, files)


def _exported_digests(folder: Path) -> set[str]:
    return set(_content(folder / DIGESTS_FILE).decode(errors="replace").split())


def _content(path: Path) -> bytes:
    """A link or a folder has none, since czsl writes neither."""
    return path.read_bytes() if path.is_file() and not path.is_symlink() else b""


def _refusal(path: Path, remedy: str) -> InputError:
    return InputError(
        f"{path} is not a file as czsl wrote it, or is from czsl 0.2.0 or earlier, so it is never overwritten. "
        f"Remove it, or give {remedy}."
    )
