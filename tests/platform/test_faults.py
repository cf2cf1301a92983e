"""Runs that go wrong, with real processes."""

import ipaddress
import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from czsl_platform.store import sqlite_uri
from tests.platform.commands import (
    CHECKOUT,
    CZSL,
    SMALL,
    descendants,
    finish,
    mlflow_runs,
    read_json,
    run,
    started,
    wait_for,
)


@pytest.fixture
def sweep(clip, data):
    return [*CZSL, "sweep", "eva", "--data", data, "--backbone", clip, *SMALL, "--concurrent-trials", 1, "--out", "run"]


def statuses(folder):
    _, runs = mlflow_runs(sqlite_uri(folder / "mlflow.db"))
    return {name: each.info.status for name, each in runs.items()}


def is_training(folder, trial):
    path = folder / "run" / "trials" / str(trial) / "trial.json"
    return path.exists() and read_json(path)["epochs"] > 0


def addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {
                ipaddress.ip_address(end.ip)
                for link in process.net_connections()
                for end in (link.laddr, link.raddr)
                if end
            }
    return {getattr(address, "ipv4_mapped", None) or address for address in found}


def test_a_killed_worker_fails_its_trial_only_and_ctrl_c_leaves_nothing_running(sweep, tmp_path):
    with started(*sweep, "--epochs", 100_000, "--workers", 2, cwd=tmp_path) as process:
        wait_for(lambda: is_training(tmp_path, 0))
        assert {address.is_loopback for address in addresses([psutil.Process(process.pid), *descendants(process)])} == {
            True
        }
        first, _ = descendants(process, "RayTrainWorker")
        first.kill()
        wait_for(lambda: is_training(tmp_path, 1))
        everything = descendants(process)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = finish(process, 130)
        assert not [each for each in psutil.wait_procs(everything, timeout=30)[1] if each.status() != "zombie"]
    assert "trial 0 failed" in errors
    assert statuses(tmp_path) == {"run": "KILLED", "trial-0": "FAILED", "trial-1": "KILLED"}
    assert read_json(tmp_path / "run" / "trials" / "1" / "trial.json")["status"] == "interrupted"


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
