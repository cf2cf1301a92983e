import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from czsl_models.data.cache import cached_array, cached_array_within
from czsl_models.errors import InputError
from czsl_models.prompts.cache import cached_features

NOBODY = 65534


@pytest.fixture
def root(monkeypatch):
    with TemporaryDirectory(dir="/tmp") as folder:  # which any user can reach
        monkeypatch.setenv("CZSL_CACHE", folder)
        yield Path(folder)


@contextmanager
def read_only(root):
    """File modes do not bind root, so it becomes another user meanwhile."""
    user, paths = os.geteuid(), [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o755)


def ones(array):
    array.fill(1)


def encoder(asked):
    return lambda prompts: (asked.extend(prompts), np.array(prompts, np.float32))[1]


def test_arrays_are_read_and_one_that_is_lacking_is_explained(root):
    cached_array("key", (3,), "f4", ones)
    cached_array_within(1e9, "tokens", "key", (3,), "f4", ones)
    with read_only(root):
        assert cached_array("key", (3,), "f4", None).tolist() == [1, 1, 1]
        assert cached_array_within(1e9, "tokens", "key", (3,), "f4", None).tolist() == [1, 1, 1]
        assert cached_array_within(1e9, "tokens", "other", (3,), "f4", ones) is None
        with pytest.raises(InputError, match="Set CZSL_CACHE"):
            cached_array("other", (3,), "f4", ones)


def test_only_the_prompts_that_are_lacking_are_encoded(root, caplog):
    cached_features("name", [(1, 2)], encoder([]))
    with read_only(root):
        assert (cached_features("name", [(1, 2)], None).tolist(), caplog.text) == ([[1, 2]], "")
        assert cached_features("name", [(3, 4), (1, 2)], encoder(asked := [])).tolist() == [[3, 4], [1, 2]]
    assert set(asked) == {(3, 4)}


def test_a_prompts_damaged_feature_is_not_used(root, caplog):
    cached_features("name", [(1, 2)], encoder([]))
    with closing(sqlite3.connect(root / "prompts/name.db")) as table, table:
        table.execute("update checked_features set feature = zeroblob(8)")
    assert cached_features("name", [(1, 2)], encoder([])).tolist() == [[1, 2]]
    assert "name.db cannot be used (a checksum is wrong)" in caplog.text
