import gc
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

from czsl_platform.cluster.environment import LIBRARY_SWITCHES, LOCAL_CLUSTER_SWITCHES

# Before any test imports Ray or MLflow: neither may call another host, or a cluster or server of the developer's.
os.environ.update(LIBRARY_SWITCHES | LOCAL_CLUSTER_SWITCHES)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
# Test files run side by side, so torch's threads must not compete for the cores, or spin while they wait.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
gc.set_threshold(50_000)  # as the command line does


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Each training begins by collecting garbage, and would go through torch's million objects every time."""
    gc.freeze()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CZSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _mlflow_does_not_wait_for_the_disk():
    """A small run commits to SQLite a hundred times."""
    event.listen(Engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def photos():
    if not os.environ.get("CZSL_TEST_PHOTOS"):
        pytest.skip("CZSL_TEST_PHOTOS does not name a folder with the set-cards and vegnet photographs")
    return Path(os.environ["CZSL_TEST_PHOTOS"]).resolve()


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The backbone name of a small CLIP with open_clip's real architecture and random weights."""
    from czsl_models.testing.stand_ins import save_clip
    from tests.small import kept_loaded

    with kept_loaded(save_clip(tmp_path_factory.mktemp("clip"))) as name:
        yield name


@pytest.fixture(scope="session")
def one_block_clip(tmp_path_factory):
    """Likewise, for an export, whose time grows with the blocks."""
    from czsl_models.testing.stand_ins import CLIP_CONFIG, save_clip
    from tests.small import kept_loaded

    config = CLIP_CONFIG | {"vision_cfg": CLIP_CONFIG["vision_cfg"] | {"layers": 1}}
    with kept_loaded(save_clip(tmp_path_factory.mktemp("one-block"), config=config)) as name:
        yield name


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    """Likewise, of a small SigLIP in the format of transformers."""
    from tests.small import save_for_transformers

    return save_for_transformers(tmp_path_factory.mktemp("siglip"), "Siglip")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with a `labels.csv` of 3 colours x 3 patterns."""
    from tests.small import save_pictures

    return save_pictures(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def dataset(data):
    from czsl_models.data.config import DataConfig
    from czsl_models.data.load import load_dataset

    return load_dataset(DataConfig(data=str(data)))


@pytest.fixture(scope="session")
def taggers(clip, tmp_path_factory):
    """Saved models with a lone label, a set alone, or every kind of column: `taggers["label"]`, `set` and `mixed`."""
    from tests.taggers import Taggers, draw_table

    folder = tmp_path_factory.mktemp("taggers")
    return Taggers(folder, clip, early=draw_table(folder, 200), later=draw_table(folder, 60, seed=1))


@pytest.fixture
def make_model(clip, dataset):
    """Makes a small EVA: `make_model({"model.top_k": 0})`."""
    from tests.small import small_model

    return lambda changes=None: small_model(clip, dataset, changes or {})


@pytest.fixture(scope="session")
def small_keywords(clip, data, tmp_path_factory):
    """Keywords for a run of seconds in this process. All such runs share one MLflow store, which is slow to make."""
    from czsl_platform.runs.paths import sqlite_uri

    store = sqlite_uri(tmp_path_factory.mktemp("store") / "mlflow.db")
    where = {"in_process": True, "cpus_per_worker": 1, "gpus_per_worker": 0, "tracking_uri": store}
    settings = {"train.batch_size": 8, "train.least_steps": 1, "train.precision": "float32"}
    return {"data": data, "backbone": clip, **where, "settings": settings}


@pytest.fixture
def small(small_keywords, tmp_path, monkeypatch):
    """The same, for a test that works in an empty folder and reads no plot."""
    from tests.small import without_plots

    monkeypatch.chdir(tmp_path)
    with without_plots():
        yield small_keywords


@pytest.fixture
def _without_mlflow_results(monkeypatch):
    """For tests that never read MLflow. Its trials, figures and model would take a third of a small run's time."""
    for method in ("log_trial", "log_results", "log_with"):
        monkeypatch.setattr(f"czsl_platform.tracking.tracker.Tracker.{method}", lambda *arguments, **keywords: None)


@pytest.fixture
def small_flags(small):
    """The same as flags."""
    values = {name: value for name, value in small.items() if name not in ("in_process", "settings")} | small[
        "settings"
    ]
    return [
        "--in-process",
        *(word for name, value in values.items() for word in (f"--{name.replace('_', '-')}", str(value))),
    ]


@pytest.fixture(scope="session")
def _quick_exports():
    """torch lists all of ONNX's operators anew for each export, which takes a quarter of a small one's time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib)))
        yield


@pytest.fixture
def mlflow_store(tmp_path):
    """A folder for an MLflow store."""
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def format_1(tmp_path):
    """A folder with what an earlier release stored, and the data and backbone that it used."""
    from tests.small import save_lasting_clip

    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    shutil.unpack_archive(tmp_path / "data.zip", tmp_path / "data")
    save_lasting_clip(tmp_path / "clip")
    for path in (*tmp_path.rglob("*.json"), *tmp_path.rglob("split.csv")):
        path.write_bytes(path.read_bytes().replace(b"{HERE}", bytes(tmp_path)))
    return tmp_path


@pytest.fixture
def _gpus_are_looked_for_again():
    from czsl_models.core import devices

    for found in (devices.gpu_faults, devices.usable_gpus):
        found.cache_clear()
    yield
    for found in (devices.gpu_faults, devices.usable_gpus):
        found.cache_clear()
