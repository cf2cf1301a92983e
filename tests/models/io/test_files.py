import errno
import json
import pickle
import resource
from contextlib import contextmanager

import pytest

from czsl_models.io.disk import FullDiskError, as_full_disk
from czsl_models.io.files import pack, write_files, write_json


@contextmanager
def no_file_over(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("large", ["a", "b"])
def test_files_that_belong_together_stay_as_they_were_if_one_does_not_fit(tmp_path, large):
    write_files(tmp_path, before := {"a": b"1", "b": b"1"})
    with pytest.raises(FullDiskError, match=str(tmp_path)), no_file_over(100):
        write_files(tmp_path, {"a": b"2", "b": b"2"} | {large: bytes(200)})
    assert pack(tmp_path) == before


def test_a_full_disk_is_found_in_a_cause_and_in_another_processs_words():
    wrapped = RuntimeError("the evaluation failed")
    wrapped.__cause__ = OSError(errno.EDQUOT, "in another language")
    assert "for here." in str(as_full_disk(wrapped, "here"))
    named = pickle.loads(pickle.dumps(FullDiskError.at("there")))
    assert str(as_full_disk(RuntimeError(f"Traceback\nFullDiskError: {named}\n"), "here")) == str(named)
    assert as_full_disk(OSError(errno.EACCES, "no"), "here") is None


def test_a_path_that_is_not_utf8_comes_back_from_json(tmp_path):
    write_json(tmp_path / "file", ["café", "caf\udce9"])
    assert json.loads((tmp_path / "file").read_text(encoding="utf-8")) == ["café", "caf\udce9"]
