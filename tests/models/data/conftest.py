import pytest

from tests.models.data.helpers import load, make_rows, write_labels


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def rows(tmp_path):
    """The rows of a sound table, whose pictures lie in `tmp_path`."""
    return make_rows(tmp_path)


@pytest.fixture
def clean(tmp_path, rows):
    """The fingerprint of those rows."""
    fingerprint = load(write_labels(tmp_path, rows)).fingerprint
    (tmp_path / "labels.csv").unlink()
    return fingerprint
