"""A run that meets one fault ends, when it is resumed, as an unbroken one does."""

import os
import re
import shutil
import signal
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from czsl_platform import main
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.paths import sqlite_uri
from tests.platform.commands import (
    CZSL,
    SMALL,
    assert_all_end,
    assert_recorded_once,
    before_storing,
    descendants,
    finish,
    free_ports,
    mlflow_runs,
    read_json,
    repeated_epochs,
    started,
    wait_for,
)
from tests.platform.servers import mlflow_server

pytestmark = pytest.mark.slow

EPOCHS = 15


@pytest.fixture(scope="module")
def sweep(clip, data):
    flags = ["--data", data, "--backbone", clip, *SMALL, "--epochs", EPOCHS, "--trials", 2, "--concurrent-trials", 1]
    return ["sweep", "eva", *map(str, flags), "--scheduler", "none", "--model.token-dropout", "0.2", "--top", "1"]


@pytest.fixture(scope="module")
def unbroken(sweep, tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("unbroken") / "run")
    assert main([*sweep, "--in-process", "--out", str(folder.path)]) == 0
    return folder


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.fixture
def training(sweep, folder):
    """Starts the sweep in a process of its own, and waits for its first epochs."""

    @contextmanager
    def start(*flags):
        with started(*CZSL, *sweep, *flags, "--out", "run", cwd=folder.path.parent) as process:
            wait_for(lambda: (folder.path / "trials/0/epochs/3.json").exists(), process)
            yield process

    return start


@pytest.fixture
def resume(folder, unbroken, capsys):
    """Finishes the sweep, checks that it is like the unbroken one, and gives the log."""

    def finish_and_check():
        before = folder.read_trial(0).history
        capsys.readouterr()
        assert main(["resume", str(folder.path), "--in-process"]) == 0
        assert folder.read_trial(0).history[: len(before)] == before  # with their times, so none was replaced
        assert_recorded_once(read_json(folder.path / "summary.json"), [EPOCHS] * 2)
        assert not list(folder.path.rglob("checkpoints"))
        for ours, theirs in zip(folder.read_trials(), unbroken.read_trials(), strict=True):
            assert ours.params == theirs.params
            assert [epoch.losses for epoch in ours.history] == [epoch.losses for epoch in theirs.history]
            assert folder.read_model(ours.id) == unbroken.read_model(ours.id)
        return capsys.readouterr().err

    return finish_and_check


def statuses(folder):
    _, runs = mlflow_runs(sqlite_uri(folder.path.with_name("mlflow.db")))
    return {name: each.info.status for name, each in runs.items()}


def test_a_killed_driver_leaves_no_process_and_loses_no_recorded_epoch(training, folder, resume):
    with training() as process:
        everything = descendants(process)
        agents = descendants(process, "Agent")  # these two of Ray's stay idle for a minute
        process.kill()
        assert_all_end(set(everything) - set(agents))
    assert statuses(folder) == {"run": "RUNNING", "trial-0": "RUNNING"}
    assert repeated_epochs(resume()) == [0]


def test_ctrl_c_ends_every_process_and_says_how_to_carry_on(training, folder, resume):
    with training() as process:
        everything = descendants(process)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = finish(process, 130)
        assert_all_end(everything)
    assert f"To carry on: czsl resume {folder.path}\n" in errors
    assert "lost its workers" not in errors
    assert statuses(folder) == {"run": "KILLED", "trial-0": "KILLED"}
    assert repeated_epochs(resume()) == [0]


def test_a_run_is_one_processs_own_until_sigterm_ends_it(training, folder, resume, capsys):
    with training("--in-process") as process:
        process.send_signal(signal.SIGSTOP)
        assert main(["resume", str(folder.path), "--in-process"]) == 2
        assert "another process is working" in capsys.readouterr().err
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert "To carry on" in finish(process, 130)[1]
    assert repeated_epochs(resume()) == [0]


def test_a_damaged_checkpoint_costs_one_epoch_and_other_settings_are_refused(sweep, folder, resume, capsys):
    def interrupt(_, count):
        if count == 5:
            raise KeyboardInterrupt

    with before_storing(interrupt):
        assert main([*sweep, "--in-process", "--out", str(folder.path)]) == 130
    assert main(["resume", str(folder.path), "--in-process", "--train.learning-rate", "0.5"]) == 2
    assert "settings.train.learning_rate was 0.0003, and is now 0.5" in capsys.readouterr().err
    latest = max(folder.checkpoints(0), key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-1000])
    log = resume()
    assert f"the checkpoint {latest.name} is damaged" in log
    assert repeated_epochs(log) == [1]


def test_a_sweep_goes_on_while_mlflow_is_away_and_its_records_are_filled_in(sweep, folder, tmp_path, caplog):
    def come_and_go(trial, count):
        if (trial, count) == (0, 3):
            server.close()
        if (trial, count) == (1, 3):
            wait_for(lambda: "MLflow does not answer" in caplog.text)
            server.enter_context(mlflow_server(tmp_path, port))

    (port,) = free_ports(1)
    with ExitStack() as server, before_storing(come_and_go):
        uri = server.enter_context(mlflow_server(tmp_path, port))
        assert main([*sweep, "--in-process", "--out", str(folder.path), "--tracking-uri", uri]) == 0
        assert "MLflow answers again" in caplog.text
        assert_recorded_once(read_json(folder.path / "summary.json"), [EPOCHS] * 2)


def test_a_fit_on_ray_uses_every_worker_and_after_a_kill_its_storage_gives_the_same_weights(
    clip, data, address, tmp_path, capsys
):
    fit = list(map(str, ["fit", data, "eva", "--backbone", clip, *SMALL, "--pictures.size", 16, "--epochs", 4]))
    assert main([*fit, "--out", str(tmp_path / "unbroken")]) == 0

    stored, actors = tmp_path / "storage/run", set()

    def both_have_worked():
        actors.update(descendants(psutil.Process(), "ray::PoolActor.run"))
        return len(actors) == 2

    with started(
        *CZSL, *fit, "--address", address, "--storage", stored.parent, "--out", "run", cwd=tmp_path
    ) as process:
        wait_for(both_have_worked, process)
        wait_for(lambda: len(list(stored.glob("folds/*.safetensors"))) >= 2, process)
        process.kill()
    assert_all_end(actors)
    shutil.rmtree(tmp_path / "run")

    capsys.readouterr()
    assert main(["resume", str(stored), "--address", address]) == 0
    assert not re.search("[45] of its 5 folds are to be computed", capsys.readouterr().err)
    weights = "best/weights.safetensors"
    assert (stored / weights).read_bytes() == (tmp_path / "unbroken" / weights).read_bytes()
