from threading import Lock

import pytest
import ray

import czsl


def test_a_class_that_cannot_be_pickled_is_refused_before_ray_starts_or_a_folder_is_made(
    scripted, scripted_keywords, tmp_path, monkeypatch
):
    class Locked(scripted):
        lock = Lock()

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(czsl.InputError, match=r"Locked cannot be sent to Ray's workers.*--in-process"):
        czsl.train(Locked, **scripted_keywords(tmp_path))
    assert not list(tmp_path.iterdir())
