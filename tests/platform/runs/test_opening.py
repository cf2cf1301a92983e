"""Holding a run's folder, with a folder on this machine as its storage."""

import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from czsl_models.errors import InputError, RunError
from czsl_models.io.disk import FullDiskError
from czsl_models.io.files import pack
from czsl_platform.runs import storage
from czsl_platform.runs.opening import earlier_run, new_run, open_root
from czsl_platform.runs.paths import persistent_path
from czsl_platform.runs.records import DataInfo, RunInfo
from tests.platform.commands import wait_for


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(storage, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(storage, "LEASE_SECONDS", 2)


def begin(folder, key="one"):
    data, stored = DataInfo(name="", synthetic=False, fingerprint=""), folder.storage and folder.storage.uri
    folder.write(
        "run.json", RunInfo(folder=str(folder.path), data=data, versions={}, id=key, commands=["first"], storage=stored)
    )
    folder.put("trials/0/file", b"first")


def refused(message, opening):
    with pytest.raises(InputError, match=message), opening:
        pass


def test_runs_that_start_together_get_folders_of_their_own_whatever_the_data_is_called(tmp_path):
    with ExitStack() as held:
        paths = {held.enter_context(new_run(None, "eva-../café (synthetic)", None)).path for _ in range(3)}
    assert len(paths) == 3
    assert all(path.parent == tmp_path / "runs" and path.name.startswith("eva-café-synthetic-") for path in paths)


def test_a_job_writes_under_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"metadata": {}}')
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert (persistent_path(Path("runs")), persistent_path(tmp_path)) == (tmp_path / "home/czsl/runs", tmp_path)


def test_a_second_process_is_refused_on_this_machine_and_on_another():
    with new_run(Path("run"), "", open_root("shared")) as folder:
        begin(folder)
        refused("another process is working", earlier_run("run"))
        refused("another process is working", earlier_run("shared/run", out=Path("elsewhere")))
    refused("holds another run", new_run(Path("other/run"), "", open_root("shared")))


def test_a_dead_process_is_outwaited_and_the_storage_beats_a_stale_copy():
    with new_run(Path("run"), "", open_root("shared")) as folder:
        begin(folder)
    Path("shared/run/.lease").write_text("of a killed process")
    with earlier_run("shared/run") as folder:
        assert folder.path == Path("runs/run").resolve()
        folder.put("trials/0/file", b"second")
    with earlier_run("run") as folder:
        assert Path("run/trials/0/file").read_bytes() == b"second"
    assert pack(Path("shared/run")).keys() == {"run.json", "trials/0/file"}


def test_a_process_that_has_been_taken_for_dead_writes_no_more():
    def is_shut_out():
        Path("shared/run/.lease").write_text("another's")
        try:
            folder.put("file", b"")
        except RunError as error:
            return "taken over" in str(error)

    with new_run(Path("run"), "", open_root("shared")) as folder:
        wait_for(is_shut_out)
    assert Path("shared/run/.lease").read_text() == "another's"


def test_a_run_can_leave_its_storage_or_move_to_another_but_never_mixes_with_another_run():
    with new_run(Path("run"), "", open_root("shared")) as folder:
        begin(folder)
    with new_run(Path("runs/run"), "", None) as folder:
        begin(folder, "two")
    refused("different runs", earlier_run("shared/run"))
    refused("different runs", earlier_run("runs/run", "shared"))
    shutil.rmtree("shared")
    refused("--storage none", earlier_run("run"))
    with earlier_run("run", "none") as folder:
        assert folder.storage is None
    with earlier_run("run", "new"):
        assert Path("new/run/trials/0/file").read_bytes() == b"first"


def test_work_that_was_done_without_the_storage_is_not_rolled_back_by_it():
    with new_run(Path("run"), "", open_root("shared")) as folder:
        begin(folder)
    with earlier_run("run", "none") as folder:
        folder.write("run.json", folder.read("run.json") | {"commands": ["first", "second"]})
        folder.put("trials/0/file", b"later")
    with earlier_run("run", "shared"):
        assert Path("run/trials/0/file").read_bytes() == Path("shared/run/trials/0/file").read_bytes() == b"later"


def test_a_storage_that_fails_for_a_while_is_tried_again(monkeypatch, caplog):
    with new_run(Path("run"), "", open_root("shared")) as folder:
        Path("shared/run/trials").write_text("in the way")
        monkeypatch.setattr(storage.time, "sleep", lambda _: Path("shared/run/trials").unlink())
        folder.put("trials/0/file", b"kept")
    assert Path("shared/run/trials/0/file").read_bytes() == b"kept"
    assert "trying again" in caplog.text


@pytest.mark.parametrize("out", [None, Path("elsewhere/run")])
def test_the_resume_command_leads_back_to_the_same_folder(out):
    with new_run(out, "eva", open_root("storage")) as folder:
        begin(folder)
    _, _, run, *flags = shlex.split(folder.resume_command)
    with earlier_run(run, out=Path(flags[1]) if flags else None) as again:
        assert again.path == folder.path


def test_a_full_disk_before_a_run_has_begun_leaves_nothing_in_the_way():
    with pytest.raises(FullDiskError), new_run(Path("run"), "", None):
        raise FullDiskError.at("run")
    with new_run(Path("run"), "", None) as folder:
        begin(folder)


def test_the_folder_and_storage_of_a_command_that_was_killed_before_its_run_began_are_taken_over():
    with new_run(Path("run"), "", open_root("shared")) as folder:
        folder.write("spec.json", {"fingerprints": {}})
        folder.write("config.json", {})
        refused("another process is working", new_run(Path("run"), "", None))
    Path("shared/run/.lease").write_text("of a killed process")
    refused("repeat that command", earlier_run("run"))
    refused("repeat that command", earlier_run("shared/run"))
    with new_run(Path("run"), "", open_root("shared")) as folder:
        begin(folder)
    refused("czsl resume", new_run(Path("run"), "", None))


@pytest.mark.parametrize("name", ["config.json", "spec.json", "trials/notes.txt", ".scratch/notes.txt", ".git/HEAD"])
def test_a_users_file_is_never_taken_for_a_leftover_in_a_folder_or_in_a_storage(name):
    (file := Path("shared/run", name)).parent.mkdir(parents=True)
    file.write_text('{"mine": true}')
    refused("overwrites nothing", new_run(Path("shared/run"), "", None))
    refused("overwrites nothing", new_run(Path("run"), "", open_root("shared")))
    with new_run(Path("run"), "", None) as folder:
        begin(folder)
        folder.write("config.json", {})
    refused("overwrites nothing", earlier_run("run", "shared"))
    assert pack(Path("shared/run")) == {name: b'{"mine": true}'}
