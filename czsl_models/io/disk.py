"""Recognising a full disk, in whichever library's words, and saying where it is."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MESSAGES = ("No space left on device", "Disk quota exceeded", "File too large", "database or disk is full")


class FullDiskError(OSError):
    """Its message names the place."""

    @classmethod
    def at(cls, place: object, advice: str = "Free some space there.") -> "FullDiskError":
        return cls(errno.ENOSPC, f"No space left on device for {place}. {advice}")

    def __str__(self) -> str:
        return str(self.strerror)


def tells_of_full_disk(message: str) -> bool:
    """For errors of SQLite, of pyarrow and of other processes, which give the cause only there."""
    return any(words in message for words in MESSAGES)


def as_full_disk(error: BaseException | None, place: object) -> FullDiskError | None:
    """If a full disk caused this error, the one to raise in its stead. `place` is named unless the cause names one."""
    found = None
    while error and not isinstance(error, FullDiskError):
        if getattr(error, "errno", None) in CODES or tells_of_full_disk(str(error)):
            found = FullDiskError.at(place)
        error = error.__cause__
    return error if isinstance(error, FullDiskError) else found


@contextmanager
def naming_full_disk(place: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if full := as_full_disk(error, place):
            raise full from None
        raise
