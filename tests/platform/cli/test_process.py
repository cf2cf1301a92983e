import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from czsl_platform.cli.main import exit_code
from czsl_platform.cli.process import ending_as_interrupt

COMMAND = """
import logging, pathlib, sys
from czsl_platform.cli.main import exit_code
from czsl_platform.cli.output import out, print_json

def command():
    logging.getLogger("czsl_platform").warning("progress")
    out.print("a table")
    print_json(list(range(int(sys.argv[1]))))
    pathlib.Path("ended").touch()

sys.exit(exit_code(command))
"""
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")


@contextmanager
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        yield pipe


def run(folder, lines, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-c", COMMAND, str(lines)], cwd=folder, text=True, check=False, **streams)


@pytest.mark.parametrize("lines", [1, 100_000])
def test_a_closed_pipe_is_not_mentioned(tmp_path, lines):
    with closed_pipe() as pipe:
        ended = run(tmp_path, lines, stdout=pipe)
    assert (ended.returncode, ended.stderr) == (0, "warning: progress\n")


def test_work_goes_on_when_nobody_reads_its_log(tmp_path):
    with closed_pipe() as pipe:
        assert run(tmp_path, 1, stdout=pipe, stderr=pipe).returncode == 0
    assert (tmp_path / "ended").exists()


@needs_full_device
def test_a_full_disk_fails_the_results_but_not_the_log(tmp_path):
    with Path("/dev/full").open("wb") as full:
        assert run(tmp_path, 1, stderr=full).returncode == 0
        ended = run(tmp_path, 1, stdout=full)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 2)
    assert "No space left on device for the file that gets standard output" in ended.stderr


def test_a_path_that_a_library_cannot_encode_is_named(capsys):
    assert exit_code("/caf\udce9".encode) == 2
    assert r"'/caf\udce9' is not UTF-8" in capsys.readouterr().err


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
