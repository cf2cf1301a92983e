"""The driver stores each epoch's files while Tune runs."""

import errno
import logging
import os
import signal
from threading import Event

import pytest
import ray

import czsl
from czsl_platform.cluster.connection import connect
from czsl_platform.runs.folder import RunFolder
from tests.platform.commands import PATIENCE, before_storing, process_state, repeated_epochs, wait_for
from tests.platform.scripted import STEPS
from tests.platform.servers import left_on_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def held_back(address, scripted, scripted_keywords, tmp_path_factory):
    """Two trials at once. The weak one's first files are stored only when the other has ended.

    Gives the trials at the end, and the weak one's record and output as they were just before that store.
    """
    home, holding, seen = tmp_path_factory.mktemp("two"), Event(), []
    folder = RunFolder(home / "run")

    def hold(trial, count):
        if trial == 0:
            assert holding.wait(PATIENCE)
        elif count == 1:
            holding.set()
            wait_for(lambda: folder.read_trial(0).is_over)
            seen.extend([folder.read_trial(1), (folder.path / "trials/1/output.txt").read_text()])

    keywords = scripted_keywords(home, address=address, epochs=8, grace_epochs=4, scheduler="asha", top=1)
    with before_storing(hold):
        czsl.sweep(scripted, **keywords, search={"train.learning_rate": [0.03, 1e-9]}, sampler="grid")
    return folder.read_trials(), *seen


def test_only_the_trial_whose_files_are_being_stored_waits(held_back):
    (other, _), waiting, output = held_back
    assert (other.status, len(other.history)) == ("completed", 8)
    assert (waiting.status, waiting.history, output.count("out of worker")) == ("running", [], STEPS)


def test_asha_stops_the_weaker_of_two_concurrent_trials_at_its_first_rung(held_back):
    (strong, weak), *_ = held_back
    assert weak.history[-1].score < strong.history[3].score
    assert (weak.status, len(weak.history)) == ("stopped", 4)


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def kill_tunes_actor():
    alive = [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]
    (pid,) = (actor["Pid"] for actor in alive if "Trainable" in actor["ActorClassName"])
    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def _ctrl_c_raises():
    """A shell's background jobs ignore it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.usefixtures("_ctrl_c_raises")
@pytest.mark.parametrize(
    ("faults", "error", "message"),
    [
        pytest.param({2: kill_tunes_actor, 4: full_disk}, OSError, "No space left", id="a kill and a full disk"),
        pytest.param({3: ctrl_c}, KeyboardInterrupt, None, id="Ctrl-C"),
    ],
)
def test_a_run_that_is_cut_short_leaves_the_callers_ray_idle_and_can_be_resumed(
    address, scripted, scripted_keywords, tmp_path, caplog, faults, error, message
):
    """The worker takes every CPU. So a trial whose actor is killed meets the next fault only if it gets them back."""

    def meet_fault(_, count):
        if count in faults:
            faults[count]()

    caplog.set_level(logging.INFO, "czsl_platform")
    with connect(address):
        before = process_state()
        with before_storing(meet_fault), pytest.raises(error, match=message):
            czsl.train(scripted, **scripted_keywords(tmp_path, cpus_per_worker=2, epochs=20))
        assert process_state() == before
        assert not left_on_cluster()
    assert f"To carry on: czsl resume {tmp_path / 'run'}" in caplog.text
    trial = RunFolder(tmp_path / "run").read_trial(0)
    assert (trial.status, len(trial.history) >= 2) == ("interrupted", True)
    caplog.clear()
    run = czsl.resume(tmp_path / "run", model=scripted, in_process=True)
    assert repeated_epochs("\n".join(caplog.messages)) == [0]
    assert run.summary["trials"][0]["epochs"] == 20
