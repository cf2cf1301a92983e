"""What happens to the process from outside: signals, a pipe whose reader has gone, and a full disk under its output."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import current_thread, main_thread
from typing import Any, TextIO, cast

from czsl_models.io.disk import as_full_disk
from czsl_models.io.uris import without_credentials

READER_HAS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)  # EIO comes from a closed terminal


@contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C. Under `nohup`, a closed terminal is still ignored."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP
    with ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN and current_thread() is main_thread():
                previous_handler = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, previous_handler)
        yield


@contextmanager
def ignoring_closed_pipes() -> Iterator[None]:
    """Drop any output whose reader has gone, so that `czsl ... | head` still finishes its work, without an error."""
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
    """A stream that drops what it cannot write. Only results that are lost to a full disk raise an error."""

    def __init__(self, stream: TextIO, has_results: bool) -> None:
        self._stream = stream
        self._has_results = has_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # Libraries write to standard error too. On standard output, a user's ids must stay whole.
        shown = text if self._has_results else without_credentials(text)
        self._attempt(lambda: self._stream.write(shown))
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
