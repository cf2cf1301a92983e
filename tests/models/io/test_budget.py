import pickle
import time

import pytest

from czsl_models.io.budget import Budget, OutOfTimeError, within_budget


@pytest.fixture
def clock(monkeypatch):
    """A list whose sum is the time."""
    seconds = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(seconds))
    return seconds


def work(clock, chunks):
    for _ in within_budget(range(chunks), chunks):
        clock.append(1)


def test_a_job_is_given_up_as_soon_as_its_speed_shows_that_it_would_be_late(clock):
    with Budget.of(50).enforced(), pytest.raises(OutOfTimeError) as late:
        work(clock, 100)
    assert (len(clock), late.value.seconds_needed) == (3, 97)


def test_a_job_that_fits_or_has_no_budget_runs_to_its_end(clock):
    with Budget.of(50).enforced():
        work(clock, 50)
    work(clock, 100)
    assert len(clock) == 150


def test_another_process_gets_the_time_that_is_left_whatever_its_clock_says(clock):
    sent = pickle.dumps(Budget.of(50))
    clock.append(10**6)
    assert pickle.loads(sent).seconds_left == 50
