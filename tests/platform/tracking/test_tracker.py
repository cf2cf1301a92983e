import shutil
import socket
from dataclasses import replace
from functools import partial

import pytest
import yaml
from mlflow import MlflowClient
from mlflow.models import Model

from czsl_models.errors import InputError
from czsl_models.io import timeouts
from czsl_platform.runs.trial import Trial
from czsl_platform.tracking import outbox
from czsl_platform.tracking.client import check_server
from czsl_platform.tracking.model import log_model
from czsl_platform.tracking.tracker import Tracker
from tests.platform.commands import assert_recorded_once, epoch, mlflow_runs


def test_a_server_that_is_not_there_is_refused_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="--tracking-uri") as refusal:
            Tracker(f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}", tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_a_damaged_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"mlflow\.db"):
        Tracker(None, tmp_path)
    assert (tmp_path / "mlflow.db").read_text() == "not a database" * 100


def test_runs_share_an_experiment_and_a_deleted_one_is_explained(tmp_path):
    location = Tracker(None, tmp_path).location
    assert Tracker(None, tmp_path).location == location
    MlflowClient(location["tracking_uri"]).delete_experiment(location["experiment_id"])
    with pytest.raises(InputError, match="mlflow experiments restore"):
        Tracker(None, tmp_path)


def test_a_store_that_never_answers_is_refused(monkeypatch):
    monkeypatch.setattr(timeouts, "PATIENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="no answer"):
        check_server(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_later_command_finds_the_runs_and_adds_only_what_they_lack(tmp_path):
    trial = Trial(0, {}, 3, history=[epoch(1, 10.0)])
    first = Tracker(None, tmp_path)
    with first.parent_run("key", "run", {"trials": 1}, {}):
        first.record_trial(replace(trial, status="failed", error="alas"), {"rank": 1})
    trial.history += [epoch(2, 20.0), epoch(3, 30.0)]
    second = Tracker(None, tmp_path)
    with second.parent_run("key", "run", {"trials": 2}, {}):
        second.record_trial(replace(trial, status="completed"), {"rank": 1})
    assert_recorded_once({"mlflow": second.location, "folder": "run", "trials": [trial.record()]}, [3])
    _, runs = mlflow_runs(second.location["tracking_uri"])
    assert (runs["run"].data.params["trials"], runs["run"].data.tags["resumed.trials"]) == ("1", "2")
    assert "error" not in runs["trial-0"].data.tags


def test_a_record_that_is_refused_does_not_hold_up_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(outbox, "PAUSE_SECONDS", 0)
    tracker = Tracker(None, tmp_path)
    with tracker.parent_run("key", "run", {}, {}):
        tracker.log_files(tmp_path / "missing")
    assert mlflow_runs(tracker.location["tracking_uri"])[1]["run"].info.status == "FINISHED"
    assert "`czsl resume` fills them in" in capsys.readouterr().err


def test_a_store_in_a_folder_that_looks_like_a_uri_gets_the_files_and_the_model(format_1, recwarn):
    (runs := format_1 / "a é%20?").mkdir()
    tracker = Tracker(None, runs)
    best = shutil.copytree(format_1 / "sweep/best", runs / "best")
    with tracker.parent_run("key", "run", {}, {}):
        tracker.log_files(best)
        for _ in range(2):
            tracker.log_with(partial(log_model, best))
    assert (runs / "mlflow.db").exists()
    assert len(list((runs / "mlartifacts").rglob("weights.safetensors"))) == 2
    (about,) = runs.rglob("MLmodel")
    assert Model.from_dict(yaml.safe_load(about.read_text())).signature.inputs.input_names() == ["image"]
    assert not [each for each in recwarn if each.category is UserWarning]
