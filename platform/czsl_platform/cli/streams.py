"""Standard output and error, when their reader has gone or their disk is full."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from czsl_models.io.disk import as_full_disk

READER_HAS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)  # the last is a terminal's


@contextmanager
def surviving_readers() -> Iterator[None]:
    """What nobody reads any more is dropped, so that `czsl ... | head` ends as it would have, and says nothing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell must not lose a result
    with ExitStack() as stack:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            if stream:
                guarded = _Guarded(stream, has_results=redirect is redirect_stdout)
                stack.enter_context(redirect(cast(TextIO, guarded)))
                stack.callback(guarded.finish)
        yield


class _Guarded:
    """Results that a full disk loses are an error. A log is not worth the run."""

    def __init__(self, stream: TextIO, has_results: bool) -> None:
        self._stream = stream
        self._has_results = has_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def finish(self) -> None:
        with suppress(OSError):
            self.flush()

    def _attempt(self, write: Callable[[], object]) -> None:
        try:
            write()
        except OSError as error:
            full = as_full_disk(error, "the file that gets standard output")
            if not (full or error.errno in READER_HAS_GONE):
                raise
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123 (it is no path)
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if full and self._has_results:
                raise full from None
