import signal

import pytest

from czsl_platform.cli.signals import ending_as_interrupt


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("before", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_request_to_end_is_an_interrupt_unless_it_was_ignored(number, before):
    original, interrupted = signal.signal(number, before), False
    try:
        with ending_as_interrupt():
            signal.raise_signal(number)
    except KeyboardInterrupt:
        interrupted = True
    assert signal.signal(number, original) == before
    assert interrupted == (before == signal.SIG_DFL)
