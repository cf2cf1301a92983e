import shutil

import pytest

import czsl
from czsl_platform.runs.folder import RunFolder
from tests.small import without_plots


@pytest.fixture(scope="session")
def _finished(small_keywords, tmp_path_factory):
    home = tmp_path_factory.mktemp("finished")
    search = {"train.learning_rate": [0.03, 1e-9, 1e-8], "epochs": [2]}
    settings = small_keywords["settings"] | {"train.learning_rate": 0.03}
    keywords = small_keywords | {"settings": settings, "tracking_uri": None, "storage": home / "live/storage"}
    with without_plots():
        czsl.sweep(
            "probe", **keywords, search=search, sampler="grid", scheduler="none", top=1, out=home / "live/runs/run"
        )
    return (home / "live").rename(home / "kept")


@pytest.fixture
def finished(_finished, monkeypatch):
    """A sweep of three trials that the first wins, in `runs/run` and in `storage/run`, with `runs/mlflow.db`."""
    live = shutil.copytree(_finished, _finished.with_name("live"))
    monkeypatch.chdir(live)
    with without_plots():
        yield RunFolder(live / "runs/run")
    shutil.rmtree(live)
