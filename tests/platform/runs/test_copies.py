"""Runs that have been copied or moved."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest

import czsl
from czsl_models.io.files import pack
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.opening import earlier_run, original_of
from czsl_platform.runs.paths import sqlite_uri
from czsl_platform.tracking.client import find_artifacts, open_experiment
from czsl_platform.tracking.ui import find_store
from czsl_platform.tracking.view import save_view
from tests.platform.commands import assert_recorded_once, wait_for


def id_after_opening(run, **keywords):
    with earlier_run(run, **keywords) as folder:
        return folder.info().id


def artifact_folders(database):
    query = "select artifact_uri from runs union select artifact_location from logged_models"
    with closing(sqlite3.connect(database)) as records:
        rows = records.execute(f"{query} union select artifact_location from experiments where name = 'czsl'")
        return {uri.partition("/mlartifacts")[0] for (uri,) in rows}


def test_a_copy_is_a_run_of_its_own_in_mlflow_and_in_the_storage(finished):
    first, stored = finished.read("summary.json"), pack(Path("storage/run"))
    shutil.copytree("runs/run", "runs/copy")
    second = czsl.resume("runs/copy", in_process=True).summary
    for summary in (first, second):
        assert_recorded_once(summary, [2, 2, 2])
    assert (pack(Path("storage/run")), second["storage"]) == (stored, str(Path("storage/copy").resolve()))
    ids = [RunFolder(Path("runs", name)).info().id for name in ("run", "copy")]
    assert [id_after_opening(f"runs/{name}") for name in ("run", "copy")] == ids
    assert len(set(ids)) == 2


def test_a_copy_of_the_same_name_gets_another_place_in_the_storage(finished):
    with earlier_run(shutil.copytree("runs/run", "other/run")) as copy:
        assert copy.storage.uri == str(Path("storage/run-2").resolve())


def test_a_move_a_link_and_a_resume_from_the_storage_are_the_same_run(finished):
    key = finished.info().id
    Path("link").symlink_to("runs")
    assert id_after_opening("link/run") == key
    assert id_after_opening("storage/run", out=Path("fetched")) == id_after_opening("fetched") == key
    RunFolder(Path("storage/run")).write("run.json", RunFolder(Path("fetched")).info())
    assert id_after_opening("runs/run") == id_after_opening("runs/run") == key
    assert id_after_opening(str(finished.path.rename("runs/moved"))) == key


def test_a_copy_of_the_first_releases_unfinished_run_is_told_beside_its_original(format_1):
    original = format_1 / "interrupted/sweep"
    copy = shutil.copytree(original, original.with_name("copy"))
    first, second = (path / "run.json" for path in (original, copy))
    wait_for(lambda: second.touch() or second.stat().st_ctime_ns > first.stat().st_ctime_ns)  # the clock's next tick
    assert [original_of(RunFolder(path)) for path in (original, copy)] == [None, original]


def test_a_moved_folder_of_runs_works_and_the_old_one_is_not_made_again(finished, small_keywords):
    place, old = finished.summary().mlflow, finished.path.parent
    client, _ = open_experiment(place.tracking_uri, old, "czsl")
    (logged,) = client.search_logged_models([place.experiment_id])
    client.create_registered_model("czsl")
    client.create_model_version("czsl", logged.artifact_location)
    client.list_artifacts(place.run_id)  # which this process remembers
    finished.write("run.json", finished.read("run.json") | {"tracking_uri": place.tracking_uri})

    new = old.rename(old.with_name("moved é"))
    assert find_store(new / "run")[0] == sqlite_uri(new / "mlflow.db")
    summary = czsl.resume(new / "run", in_process=True, storage="none").summary
    assert (summary["mlflow"]["run_id"], old.exists()) == (place.run_id, False)
    assert artifact_folders(new / "mlflow.db") == {new.as_uri()}
    client = mlflow.MlflowClient(summary["mlflow"]["tracking_uri"])
    assert json.loads(Path(client.download_artifacts(place.run_id, "summary.json", ".")).read_text()) == summary
    assert "MLmodel" in [each.path for each in client.list_logged_model_artifacts(logged.model_id)]
    assert client.get_model_version_download_uri("czsl", "1").startswith(new.as_uri())


@pytest.mark.parametrize("change", [shutil.move, shutil.copytree])
def test_the_ui_finds_the_artifacts_beside_a_store_that_was_moved_or_copied(finished, change):
    change("runs", "other")
    find_artifacts(find_store(Path("other"))[0])
    assert artifact_folders("other/mlflow.db") == {Path("other").resolve().as_uri()}


def test_a_store_that_lies_elsewhere_follows_only_runs_that_have_gone(finished):
    uri, other = sqlite_uri(Path("runs/mlflow.db").rename("shared.db")), Path("other").resolve()
    shutil.copytree("runs", other)
    open_experiment(uri, other, "czsl")
    assert artifact_folders("shared.db") == {finished.path.parent.as_uri()}
    shutil.rmtree("runs")
    open_experiment(uri, other, "czsl")
    assert artifact_folders("shared.db") == {other.as_uri()}


@pytest.fixture
def _runs_in_a_new_place(finished, tmp_path, monkeypatch):
    """A test's own client keeps its store open, so no other test may use that path."""
    shutil.move("runs", tmp_path)
    monkeypatch.chdir(tmp_path)
    find_artifacts(sqlite_uri(Path("runs/mlflow.db")))


def czsl_experiment(uri):
    return mlflow.MlflowClient(uri).get_experiment_by_name("czsl").experiment_id


def records_of(database, experiment):
    client = mlflow.MlflowClient(sqlite_uri(Path(database)))
    runs = [run.info.artifact_uri for run in client.search_runs([experiment])]
    models = [model.artifact_location for model in client.search_logged_models([experiment])]
    versions = [version.source for version in client.search_model_versions()]
    about = client.get_experiment(experiment)
    return about.artifact_location, about.tags, runs, models, versions


@pytest.mark.parametrize("location", ["unmounted/mlartifacts", "unmounted/mlartifacts/7", "runs/mlartifacts"])
@pytest.mark.usefixtures("_runs_in_a_new_place")
def test_other_peoples_records_are_never_changed(location):
    client = mlflow.MlflowClient(sqlite_uri(Path("runs/mlflow.db")))
    theirs = client.create_experiment("theirs", Path(location).resolve().as_uri())
    model = client.create_logged_model(theirs, "model", client.create_run(theirs).info.run_id)
    client.create_registered_model("theirs")
    client.create_model_version("theirs", model.artifact_location)
    before = records_of("runs/mlflow.db", theirs)

    moved = Path("runs").rename("moved").resolve()
    uri = sqlite_uri(moved / "mlflow.db")
    for experiment in ("czsl", "theirs"):
        open_experiment(uri, moved, experiment)
        save_view(uri, experiment, None)
    assert records_of("moved/mlflow.db", theirs) == before
    assert records_of("moved/mlflow.db", czsl_experiment(uri))[0] == (moved / "mlartifacts").as_uri()


@pytest.mark.usefixtures("_runs_in_a_new_place")
def test_czsls_own_records_stay_while_their_folder_is_unmounted_and_new_runs_go_elsewhere():
    uri, other = sqlite_uri(Path("runs/mlflow.db").rename("shared.db")), Path("other").resolve()
    other.mkdir()
    before = records_of("shared.db", czsl_experiment(uri))
    Path("runs").rename("unmounted")
    open_experiment(uri, other, "another")
    assert records_of("shared.db", czsl_experiment(uri)) == before
    _, experiment = open_experiment(uri, other, "czsl")
    assert records_of("shared.db", experiment) == ((other / "mlartifacts").as_uri(), *before[1:])
