"""Exports that are killed, or that run at the same time."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from czsl_models import output_locks as module
from czsl_models.errors import InputError
from czsl_models.inference.export import export_onnx
from czsl_models.output_locks import new_file, new_folder
from czsl_models.saved.model import SavedModel

HALF_WAY = """
import sys
from pathlib import Path
from czsl_models.output_locks import new_file
with new_file(out := Path(sys.argv[1])) as folder:
    (folder / out.name).write_text("first")
    print(flush=True)
    sys.stdin.read()
    (folder / out.name).replace(out)
"""


@contextmanager
def running_export(out):
    """Another process, which has written its file and gives it its name when the block ends."""
    with subprocess.Popen(
        [sys.executable, "-c", HALF_WAY, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        yield other


@pytest.mark.parametrize("name", ["model.onnx", "other.onnx"])
def test_the_next_export_removes_what_a_killed_one_left(tmp_path, name):
    (tmp_path / ".mine.partial").mkdir()
    with running_export(tmp_path / "model.onnx") as other:
        other.kill()
    assert len(list(tmp_path.iterdir())) == 3
    with new_file(tmp_path / name) as folder:
        (folder / name).touch()
        (folder / name).replace(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {name, ".mine.partial"}


def test_a_running_export_is_not_harmed_by_another_in_its_folder(tmp_path):
    with running_export(tmp_path / "model.onnx"), new_file(tmp_path / "other.onnx"):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_a_second_export_to_the_same_file_is_refused(tmp_path, make_model, monkeypatch):
    monkeypatch.setattr(module, "WAIT_SECONDS", 0)
    saved, out = SavedModel(make_model(), {"open": 0}), tmp_path / "model.onnx"
    with running_export(out), pytest.raises(InputError, match="another command is writing"):
        export_onnx(saved, out, "open")
    with pytest.raises(InputError, match="never overwritten"):
        export_onnx(saved, out, "open")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_an_empty_folder_is_filled_without_writing_beside_it(tmp_path):
    (out := tmp_path / "mounted").mkdir()
    with new_folder(out) as hidden:
        (hidden / "model.json").write_text("{}")
        assert list(tmp_path.iterdir()) == [out]
    assert [path.name for path in out.iterdir()] == ["model.json"]


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "new"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
