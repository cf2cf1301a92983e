"""A kill at each moment of making a run's folder."""

import shutil
import sys

import pytest

import czsl
from czsl_platform.runs import storage
from czsl_platform.runs.folder import RunFolder


class Begun(BaseException):
    pass


def states_until_begun(start, home, kept):
    """Copies of `home` as a kill would leave it, one for each change to its list of files."""
    copies, is_watching = {}, True

    def copy_home(event, _):
        nonlocal is_watching
        if is_watching and event in ("open", "os.mkdir", "os.rename", "os.remove", "fcntl.flock"):
            is_watching = False
            names = frozenset(home.rglob("*"))
            if names not in copies:
                copies[names] = shutil.copytree(home, kept / str(len(copies)))
            if home / "runs/run/split.csv" in names:
                raise Begun
            is_watching = True

    sys.addaudithook(copy_home)  # Python cannot remove it, so it is switched off
    try:
        with pytest.raises(Begun):
            start()
    finally:
        is_watching = False
    return list(copies.values())


@pytest.mark.slow
def test_after_any_kill_one_command_works_and_the_other_names_it(small, tmp_path, monkeypatch):
    def start():
        return czsl.train("gda", **small, out=home / "runs/run", storage=home / "storage")

    def resume():
        return czsl.resume(home / "runs/run", in_process=True)

    monkeypatch.setattr(storage, "LEASE_SECONDS", 0)
    monkeypatch.setattr("czsl_platform.workflows.recording.log_model", lambda *_: None)
    (home := tmp_path / "home").mkdir()
    states = states_until_begun(start, home, tmp_path / "kept")
    assert len(states) > 10
    for state in states:
        shutil.rmtree(home)
        shutil.copytree(state, home)
        if (home / "runs/run/run.json").exists():
            with pytest.raises(czsl.InputError, match="czsl resume"):
                start()
            run = resume()
        else:
            advice = "repeat that command" if (home / "runs/run/trials").exists() else "not a run's folder"
            with pytest.raises(czsl.InputError, match=advice):
                resume()
            run = start()
        assert RunFolder(home / "storage/run").summary().best.trial == run.summary["best"]["trial"] == 0
