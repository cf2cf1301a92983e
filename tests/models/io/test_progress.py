import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

from czsl_models.io import progress as module
from czsl_models.io.progress import progress, showing


def work(description="Counting", total=2000):
    with progress(description, total) as advance:
        advance(1000)
        advance(1000)


def recorder(events):
    @contextmanager
    def display(description, total):
        events.append((description, total))
        yield events.append

    return display


@pytest.mark.parametrize(
    ("first_line", "total", "lines"),
    [(0, 2000, ["Counting: 1,000 of 2,000, 0:01:30 left"]), (0, None, ["Counting: 1,000"]), (1e6, 9, [])],
)
def test_by_default_only_a_long_job_logs_and_nothing_is_printed(monkeypatch, caplog, capfd, first_line, total, lines):
    monkeypatch.setattr(module, "FIRST_LINE_SECONDS", first_line)
    monkeypatch.setattr(module, "NEXT_LINE_SECONDS", 1e6)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=count(step=90).__next__))
    with caplog.at_level(logging.INFO, "czsl_models"):
        work(total=total)
    assert caplog.record_tuples == [(module.__name__, logging.INFO, line) for line in lines]
    assert capfd.readouterr() == ("", "")


def test_a_display_serves_every_thread_and_only_during_its_block():
    outer, inner = [], []
    with showing(recorder(outer)):
        with pytest.raises(ZeroDivisionError), showing(recorder(inner)), ThreadPoolExecutor() as threads:
            threads.submit(lambda: work("inner") or 1 / 0).result()
        work("outer")
    work("after")
    assert (outer, inner) == ([("outer", 2000), 1000, 1000], [("inner", 2000), 1000, 1000])


def test_a_job_within_one_of_the_same_name_shows_no_second_counter():
    events = []
    with showing(recorder(events)):
        with progress("Counting", 9) as advance:
            work()
            advance(9)
        work(total=5)
    assert events == [("Counting", 9), 9, ("Counting", 5), 1000, 1000]
