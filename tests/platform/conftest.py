import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

HEAD = """
import ray, signal
info = ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False).address_info
print(info["gcs_address"], info["session_dir"], flush=True)
signal.pause()
"""


@pytest.fixture(scope="session")
def standing_cluster(tmp_path_factory):
    """Ray with two CPUs and one logical GPU, for every test that needs no cluster of its own."""
    from czsl_platform.cluster.environment import make_ray_token
    from tests.platform.commands import started

    make_ray_token()
    env = {"RAY_ANNOTATIONS_ENABLED": "1"}  # Train then logs each report
    with started(sys.executable, "-c", HEAD, cwd=tmp_path_factory.mktemp("head"), env=env) as head:
        address, session = head.stdout.readline().split()
        yield SimpleNamespace(address=address, logs=Path(session, "logs"))
        head.terminate()
        head.wait()


@pytest.fixture(scope="session")
def address(standing_cluster):
    return standing_cluster.address


@pytest.fixture(scope="session")
def scripted():
    """The model of `scripted.py`, from a module that no other process can import."""
    spec = importlib.util.spec_from_file_location("only_here", Path(__file__).with_name("scripted.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Scripted


@pytest.fixture(scope="session")
def scripted_keywords(clip, data):
    """Makes the keywords for a small run of that model, in `folder`/run."""

    def keywords(folder, **changes):
        settings = {"model.notes": str(folder), "train.learning_rate": 0.03, "train.batch_size": 32}
        small = {"data": data, "backbone": clip, "epochs": 3, "cpus_per_worker": 1, "gpus_per_worker": 0}
        return small | {"out": folder / "run", "settings": settings} | changes

    return keywords
