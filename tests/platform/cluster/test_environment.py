from pathlib import Path

import pytest
import ray

from czsl_models.errors import InputError
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import local_cluster_variables, only_gpus


@pytest.fixture
def long_folder(tmp_path, monkeypatch):
    (folder := tmp_path / ("scratch-of-a-job-" * 6)).mkdir()
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_ray_gets_a_short_link_to_a_long_temporary_folder(long_folder):
    with local_cluster_variables() as variables:
        link = Path(variables["RAY_TMPDIR"])
        assert (len(str(link)) <= 35, link.resolve()) == (True, long_folder)
    assert (link.parent.exists(), long_folder.exists()) == (False, True)


@pytest.mark.slow
def test_ray_starts_under_a_long_temporary_folder(long_folder):
    with connect(None):
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
    assert list(long_folder.glob("ray/session_*/logs"))


def test_a_working_folder_that_is_not_utf8_is_refused_before_ray_starts(tmp_path, monkeypatch):
    (folder := tmp_path / "caf\udce9").mkdir()
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="is not UTF-8"), connect(None):
        pass


@pytest.mark.parametrize(("visible", "wanted"), [(None, "0,2"), ("3,5,GPU-7f", "3,GPU-7f")])
def test_a_local_cluster_sees_only_the_gpus_that_work(monkeypatch, visible, wanted):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    assert only_gpus([0, 2]) == {"CUDA_VISIBLE_DEVICES": wanted}
