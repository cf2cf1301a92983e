"""Ending tidily when told to."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread


@contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C. Under `nohup`, a closed terminal is still ignored."""
    with ExitStack() as stack:
        for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):  # Windows has no SIGHUP
            if signal.getsignal(number) != signal.SIG_IGN and current_thread() is main_thread():
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
