import shutil
import socket
import sqlite3
from contextlib import closing
from functools import partial

import mlflow
import pytest
import yaml
from mlflow import MlflowClient
from mlflow.models import Model

import czsl
from czsl_models.errors import InputError
from czsl_models.io import timeouts
from czsl_platform.runs.records import DataInfo, RunInfo
from czsl_platform.tracking import writer
from czsl_platform.tracking.client import check_server
from czsl_platform.tracking.entries import Entry
from czsl_platform.tracking.model import log_model
from czsl_platform.tracking.tracker import Tracker
from tests.platform.commands import assert_recorded_once, trial
from tests.platform.tracking.records import number_of, recorded, steps

INFO = RunInfo(folder="", id="key", data=DataInfo(name="d", synthetic=True, fingerprint="f"), versions={"torch": "1"})


@pytest.fixture
def new_tracker(runs, request):
    """Opens an experiment of the test's own."""
    return partial(Tracker, None, runs, request.node.name)


def by_name(tracker):
    client = MlflowClient(tracker.location.tracking_uri)
    return client, {run.info.run_name: run for run in client.search_runs([tracker.location.experiment_id])}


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


def test_runs_share_an_experiment_and_a_deleted_one_is_explained(new_tracker):
    location = new_tracker().location
    assert new_tracker().location == location
    MlflowClient(location.tracking_uri).delete_experiment(location.experiment_id)
    with pytest.raises(InputError, match="mlflow experiments restore"):
        new_tracker()


def test_a_store_that_never_answers_is_refused(monkeypatch):
    monkeypatch.setattr(timeouts, "TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="no answer"):
        check_server(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_later_command_finds_the_runs_and_adds_only_what_they_lack(new_tracker):
    first, second, done = new_tracker(), new_tracker(), trial(0, "completed", 10.0, 20.0, 30.0)
    with first.parent_run(Entry("run", {"workers": 1}, {"trials": 1}), INFO):
        first.log_trial(trial(0, "failed", 10.0, error="alas"), Entry("trial-0"))
    with second.parent_run(
        Entry("run", {"workers": 2}, {"trials": 2}), INFO.model_copy(update={"versions": {"torch": "2"}})
    ):
        second.log_trial(done, Entry("trial-0"))
    assert_recorded_once({"mlflow": dict(second.location), "folder": "run", "trials": [dict(done.summary())]}, [3])
    _, runs = by_name(second)
    parent = runs["run"].data
    assert (parent.params["workers"], parent.tags["resumed.workers"]) == ("1", "2")
    assert (parent.tags["trials"], parent.tags["versions.torch"]) == ("1", "1")  # no new results came with them
    assert "error" not in runs["trial-0"].data.tags
    assert len(runs["trial-0"].inputs.dataset_inputs) == 1


def test_a_discarded_trial_loses_its_figures(new_tracker):
    tracker, discarded = new_tracker(), trial(0, "completed", 10.0, 20.0)
    with tracker.parent_run(Entry("run"), INFO):
        tracker.log_trial(discarded, Entry("trial-0", metrics={"score": 20.0}))
        discarded.discard("its weights are damaged")
        tracker.log_trial(discarded, Entry("trial-0"))
    child = by_name(tracker)[1]["trial-0"]
    assert (child.info.status, child.data.metrics) == ("FAILED", {})


def test_a_record_that_is_refused_does_not_hold_up_the_rest(new_tracker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "PAUSE_SECONDS", 0.05)
    tracker = new_tracker()
    with tracker.parent_run(Entry("run"), INFO):
        tracker.log_files(tmp_path / "missing")
    assert by_name(tracker)[1]["run"].info.status == "FINISHED"
    assert "`czsl resume` fills them in" in caplog.text


def test_the_first_releases_store_is_carried_on_with_each_trial_once_and_its_score(format_1):
    folder = format_1 / "interrupted"
    shutil.unpack_archive(folder / "mlflow.zip", folder)
    with closing(sqlite3.connect(folder / "mlflow.db")) as store, store:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri"), ("params", "value")):
            store.execute(f"UPDATE {table} SET {column} = replace({column}, '{{HERE}}', ?)", [str(format_1)])
    run = czsl.resume(folder / "sweep", in_process=True, trials=2)
    client, _, children = recorded(run)
    assert sorted(map(number_of, children)) == [0, 1]
    for child in children:
        (result,) = (each for each in run.summary["top"] if each["trial"] == number_of(child))
        assert child.data.params["model.fusion_weight"] == str(result["params"]["model.fusion_weight"])
        assert child.data.metrics["score"] == result["val"]["closed"]["auc_exact"]
        assert steps(client, child, "train/loss") == list(
            range(1, run.summary["trials"][result["trial"]]["epochs"] + 1)
        )


def test_a_store_in_a_folder_that_looks_like_a_uri_gets_the_files_and_the_model(format_1, recwarn):
    (runs := format_1 / "a é%20?").mkdir()
    tracker = Tracker(None, runs)
    best = shutil.copytree(format_1 / "sweep/best", runs / "best")
    with tracker.parent_run(Entry("run"), INFO):
        tracker.log_files(best)
        for _ in range(2):
            tracker.log_with(partial(log_model, best))
    assert (runs / "mlflow.db").exists()
    assert len(list((runs / "mlartifacts").rglob("weights.safetensors"))) == 2
    (about,) = runs.rglob("MLmodel")
    assert Model.from_dict(yaml.safe_load(about.read_text())).signature.inputs.input_names() == ["image"]
    assert not [each for each in recwarn if each.category is UserWarning]


def test_a_store_that_was_moved_away_is_made_anew_by_the_same_process(tmp_path):
    (tmp_path / "runs").mkdir()
    Tracker(None, tmp_path / "runs", "first")
    (tmp_path / "runs").rename(tmp_path / "old")
    (tmp_path / "runs").mkdir()
    Tracker(None, tmp_path / "runs", "second")
    for folder, name in {"old": "first", "runs": "second"}.items():
        with closing(sqlite3.connect(tmp_path / folder / "mlflow.db")) as database:
            assert database.execute("select name from experiments where name != 'Default'").fetchall() == [(name,)]


def test_a_path_that_is_not_utf8_is_recorded_with_escapes(new_tracker):
    tracker, path = new_tracker(), "/caf\udce9"
    with tracker.parent_run(Entry("run", {"data": path}, {"note": path}), INFO.model_copy(update={"source": path})):
        pass
    data = by_name(tracker)[1]["run"].data
    assert data.params["data"] == data.tags["note"] == r"/caf\udce9"


def test_a_full_disk_is_told_once_and_with_the_stores_folder(new_tracker, runs, caplog):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    tracker = new_tracker()
    with pytest.raises(OSError, match=f"No space left on device for {runs}"), tracker.parent_run(Entry("run"), INFO):
        tracker.log_with(full)
    assert not caplog.text


def test_a_new_store_is_copied_from_the_cache_and_holds_no_path_of_the_first(tmp_path, empty_cache, monkeypatch):
    def new_store(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Tracker(None, tmp_path / name)
        with closing(sqlite3.connect("mlflow.db")) as database:
            return [line for line in database.iterdump() if "experiments" not in line.partition("(")[0]]

    empty_cache.mkdir()
    (empty_cache / f"empty-mlflow-{mlflow.__version__}.db.gz").write_bytes(b"damaged")
    migrated = new_store("migrated")
    monkeypatch.setattr("alembic.command.upgrade", None)
    assert new_store("copied") == migrated
    assert bytes(tmp_path / "migrated") not in (tmp_path / "copied/mlflow.db").read_bytes()
