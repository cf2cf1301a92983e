"""Recognising a full disk from any library's error, and saying where it is."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from czsl_models.io.uris import without_credentials

CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MESSAGES = ("No space left on device", "Disk quota exceeded", "File too large", "database or disk is full")
PREFIX = "No space left on device for "


class FullDiskError(OSError):
    """A disk is full. The message says where."""

    @classmethod
    def at(cls, place: object, advice: str = "Free some space there.") -> "FullDiskError":
        return cls(errno.ENOSPC, f"{PREFIX}{without_credentials(str(place))}. {advice}")

    def __str__(self) -> str:
        return str(self.strerror)


def full_disk_in(message: str, place: object) -> FullDiskError | None:
    """Recognise a full disk from a message, which is all that SQLite, pyarrow and other processes give."""
    if named := re.search(f"{PREFIX}.*", message):
        return FullDiskError(errno.ENOSPC, named[0])
    return FullDiskError.at(place) if any(words in message for words in MESSAGES) else None


def as_full_disk(error: BaseException | None, place: object) -> FullDiskError | None:
    """A `FullDiskError` if a full disk caused this error. It names `place`, unless the cause names one."""
    if error is None or isinstance(error, FullDiskError):
        return error
    by_code = FullDiskError.at(place) if getattr(error, "errno", None) in CODES else None
    return as_full_disk(error.__cause__, place) or full_disk_in(str(error), place) or by_code


@contextmanager
def naming_full_disk(place: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if full := as_full_disk(error, place):
            raise full from None
        raise
