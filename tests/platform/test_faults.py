"""Runs that go wrong, with real processes."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest
import torch

from czsl_models.core.model import build_model
from czsl_models.core.saving import load_model
from czsl_models.training.loop import Reporter, train
from czsl_platform.execution.messages import Failure
from czsl_platform.runs.folder import RunFolder
from czsl_platform.tracking.store import sqlite_uri
from tests.platform.commands import (
    CHECKOUT,
    CZSL,
    SMALL,
    addresses,
    assert_all_end,
    assert_recorded_once,
    descendants,
    finish,
    mlflow_runs,
    read_json,
    repeated_epochs,
    run,
    started,
    wait_for,
)
from tests.small import CPU

EPOCHS = 40


@pytest.fixture
def sweep(clip, data):
    return [*CZSL, "sweep", "eva", "--data", data, "--backbone", clip, *SMALL, "--concurrent-trials", 1, "--out", "run"]


def statuses(folder):
    _, runs = mlflow_runs(sqlite_uri(folder / "mlflow.db"))
    return {name: each.info.status for name, each in runs.items()}


@pytest.mark.slow
def test_a_sweep_that_suffers_every_fault_ends_with_the_weights_of_an_unbroken_one(sweep, dataset, tmp_path):
    folder, resume = RunFolder(tmp_path / "run"), [*CZSL, "resume", "run"]
    flags = ["--epochs", EPOCHS, "--grace-epochs", EPOCHS, "--trials", 2, "--model.token-dropout", 0.2]

    def history():
        return [epoch for trial in folder.read_trials() for epoch in trial.history]

    def train_on(process, epochs=4):
        goal = len(history()) + epochs
        wait_for(lambda: len(history()) >= goal, process)
        return descendants(process)

    with started(*sweep, *flags, cwd=tmp_path) as process:
        everything = train_on(process)
        assert all(address.is_loopback for address in addresses([psutil.Process(process.pid), *everything]))
        (worker,) = descendants(process, "RayTrainWorker")
        worker.kill()
        everything = train_on(process)
        process.kill()
        assert_all_end(everything)
        errors = process.stderr.read()
    assert "trial 0 lost its workers" in errors
    assert repeated_epochs(errors) == [0]
    assert statuses(tmp_path) == {"run": "RUNNING", "trial-0": "RUNNING"}

    before = history()
    latest = max(folder.checkpoints(0), key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-1000])
    with started(*resume, cwd=tmp_path) as process:
        everything = train_on(process)
        process.send_signal(signal.SIGSTOP)
        assert "another process is working" in run(*resume, cwd=tmp_path, code=2)[1]
        process.send_signal(signal.SIGCONT)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = finish(process, 130)
        assert_all_end(everything)
    assert f"the checkpoint {latest.name} is damaged" in errors
    assert repeated_epochs(errors) in ([0], [1])  # the kill may have come between a checkpoint and its record
    assert f"To carry on: czsl resume {folder.path}" in errors
    assert statuses(tmp_path) == {"run": "KILLED", "trial-0": "KILLED"}

    _, errors = run(*resume, "--train.learning-rate", 0.5, cwd=tmp_path, code=2)
    assert "settings.train.learning_rate was 0.0003, and is now 0.5" in errors

    with started(*resume, cwd=tmp_path) as process:
        wait_for(lambda: len(history()) > EPOCHS + 2, process)
        everything = descendants(process)
        process.terminate()
        assert "To carry on" in finish(process, 130)[1]
        assert_all_end(everything)

    assert repeated_epochs(run(*resume, cwd=tmp_path)[1]) == [0]
    assert history()[: len(before)] == before  # with their times, so none was replaced
    assert_recorded_once(read_json(folder.path / "summary.json"), [EPOCHS] * 2)
    assert not list(folder.path.rglob("checkpoints"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as the worker had
    for trial in folder.read_trials():
        resumed = load_model(folder.path / f"trials/{trial.id}", CPU).model
        model = build_model(resumed.settings.replace(trial.params), dataset.vocabulary, CPU)
        unbroken = train(model, dataset.splits["train"], dataset.splits["val"], tmp_path / "unbroken", Reporter())
        assert [epoch["losses"] for epoch in trial.history] == [epoch.losses for epoch in unbroken]
        expected = load_model(tmp_path / "unbroken", CPU).model.state_dict()
        torch.testing.assert_close(resumed.state_dict(), expected, atol=0, rtol=0)
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_a_training_is_resumed_after_its_project_has_moved(clip, data, tmp_path):
    shutil.copytree(data, tmp_path / "old/photos")
    flags = ["--data", "photos", "--backbone", clip, *SMALL, "--epochs", 2, "--out", "run", "--json"]
    flags += ["--tracking-uri", sqlite_uri(tmp_path / "mlflow.db")]
    before = json.loads(run(*CZSL, "train", "probe", *flags, cwd=tmp_path / "old")[0])
    project = (tmp_path / "old").rename(tmp_path / "new")
    (project / "run/summary.json").unlink()
    assert "was 2, and is now 3" in run(*CZSL, "resume", "run", "--epochs", 3, "--dry-run", cwd=project, code=2)[1]
    output, errors = run(*CZSL, "resume", "run", "--json", cwd=project)
    assert "1 of 1 trials are already trained" in errors
    assert json.loads(output)["best"] == before["best"]


@pytest.mark.parametrize(
    ("error", "message"),
    [(lambda: torch.empty(1 << 60, dtype=torch.uint8), "Lower --train.prompt-memory"), (lambda: 1 / 0, "ZeroDivision")],
)
def test_running_out_of_memory_names_the_settings_to_change(error, message):
    with pytest.raises((RuntimeError, ZeroDivisionError)) as raised:
        error()
    assert message in Failure.of(raised.value).error


def test_if_every_trial_fails_the_first_cause_is_given(sweep, tmp_path):
    _, errors = run(*sweep, "--trials", 1, "--train.learning-rate", 1e30, cwd=tmp_path, code=1)
    assert "every trial failed. The first, trial 0, diverged: the gradients are not finite" in errors
    assert statuses(tmp_path) == {"run": "FAILED", "trial-0": "FAILED"}
    assert not (tmp_path / "run" / "best").exists()


def test_a_spent_time_budget_ends_with_the_best_so_far(clip, data, tmp_path):
    """With SCEN, which so shows that it needs nothing special of the platform."""
    flags = ["--data", data, "--backbone", clip, *SMALL, "--workers", 2, "--time-budget", 0.001, "--out", "run"]
    run(sys.executable, CHECKOUT / "experiments" / "sweep_scen.py", *flags, cwd=tmp_path)
    summary = read_json(tmp_path / "run" / "summary.json")
    assert [(trial["status"], trial["epochs"]) for trial in summary["trials"]] == [("stopped", 1)]
    assert (summary["model"], summary["best"]["trial"]) == ("scen", 0)
