"""Scripts that start a private Ray cluster of their own."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from czsl_platform import main
from tests.platform.commands import (
    SCRIPT,
    SMALL,
    addresses,
    assert_all_end,
    assert_recorded_once,
    descendants,
    finish,
    read_json,
    repeated_epochs,
    run,
    started,
    wait_for,
)

# It follows the model's code. The first call is interrupted, and the second finishes its run.
TWO_CALLS = """
import json, threading
import czsl
from czsl_platform.runs.folder import RunFolder

def state():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
    return set(threading.enumerate()), list(map(signal.getsignal, numbers)), dict(os.environ)

def check():
    assert not sys.modules["ray"].is_initialized()
    assert state() == before, (state(), before)

def interrupt(*arguments):
    RunFolder.write_epoch = write_epoch
    write_epoch(*arguments)
    os.kill(os.getpid(), signal.SIGINT)

before, write_epoch, RunFolder.write_epoch = state(), RunFolder.write_epoch, interrupt
try:
    czsl.train(Scripted, **json.loads(sys.argv[1]))
except KeyboardInterrupt:
    check()
czsl.resume("run", model=Scripted)
check()
"""


@pytest.fixture(scope="module")
def sweep(clip, data, tmp_path_factory):
    """With this seed, one of the learning rates learns, one diverges, and one is too low."""
    home = tmp_path_factory.mktemp("a sweep é")
    flags = ["--data", data, "--backbone", clip, *SMALL, "--trials", 3, "--epochs", 4, "--grace-epochs", 2]
    flags += ["--train.learning-rate", 0.003, "--search", "train.learning_rate=0.003,1e-9,1e30"]
    flags += ["--seed", 2, "--concurrent-trials", 1]
    with started(*SCRIPT, *flags, "--json", cwd=home) as process:
        wait_for(lambda: any(home.glob("runs/*/trials/0/weights.safetensors")), process)
        processes = descendants(process)
        sockets = addresses([psutil.Process(process.pid), *processes])
        output, errors = finish(process)
        assert_all_end(processes)
    return SimpleNamespace(flags=flags, summary=json.loads(output), errors=errors, sockets=sockets)


def test_a_weak_trial_is_stopped_and_a_diverging_one_does_not_end_the_sweep(sweep):
    by_learning_rate = {trial["params"]["train.learning_rate"]: trial for trial in sweep.summary["trials"]}
    outcomes = {rate: (trial["status"], trial["epochs"]) for rate, trial in by_learning_rate.items()}
    assert outcomes == {0.003: ("completed", 4), 1e-9: ("stopped", 2), 1e30: ("diverged", 0)}
    assert (
        "DivergedError" in Path(sweep.summary["folder"], f"trials/{by_learning_rate[1e30]['id']}/error.txt").read_text()
    )


def test_ray_gives_the_trials_figures_and_weights_that_one_process_does(sweep, tmp_path):
    assert main(["sweep", "eva", *map(str, sweep.flags), "--in-process", "--out", str(tmp_path / "run")]) == 0
    summary = read_json(tmp_path / "run/summary.json")
    for key in ("trials", "best", "top", "untrained", "gda", "stack"):
        assert sweep.summary[key] == summary[key]
    on_ray, here = (
        {path.relative_to(folder): path.suffix == ".safetensors" and path.read_bytes() for path in folder.rglob("*")}
        for folder in (Path(sweep.summary["folder"]), tmp_path / "run")
    )
    assert on_ray == here


def test_the_log_has_our_lines_and_none_of_rays(sweep):
    ours = ("Data:", "Backbone:", "Cluster:", "Run folder:", "trial ", "warning: trial ", "Evaluating", "Fitting")
    ours += ("Decoding", "Checking", "Encoding", "Writing")
    assert [line for line in sweep.errors.splitlines() if not line.startswith(ours)] == []
    assert re.search(r"trial 0 epoch 1/4: loss .* about .* left", sweep.errors)


def test_every_socket_is_on_loopback(sweep):
    assert all(each.is_loopback for each in sweep.sockets)


@pytest.mark.slow
def test_each_call_with_a_scripts_own_class_shuts_ray_down_and_leaves_the_process_as_it_was(
    scripted_keywords, tmp_path
):
    (tmp_path / "script.py").write_text(Path(__file__).with_name("scripted.py").read_text() + TWO_CALLS)
    keywords = json.dumps(scripted_keywords(tmp_path, epochs=20), default=str)
    _, errors = run(sys.executable, "script.py", keywords, cwd=tmp_path)
    assert (errors.count("Cluster: local"), errors.count("To carry on")) == (2, 1)
    assert repeated_epochs(errors) == [0]
    summary = read_json(tmp_path / "run/summary.json")
    assert summary["model"] == "__main__:Scripted"
    assert_recorded_once(summary, [20])
