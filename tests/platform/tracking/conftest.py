from functools import partial

import pytest

import czsl
from tests.small import without_plots


@pytest.fixture(autouse=True)
def _without_plots():
    with without_plots():
        yield


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """The folder of the store that these tests share."""
    return tmp_path_factory.mktemp("runs é")


@pytest.fixture(scope="session")
def start(clip, data, runs):
    """Makes a small run in this process: `start(czsl.train, "csp", "name")`."""

    def start(command, subject, name, settings=None, **keywords):
        settings = {"train.batch_size": 8, "train.least_steps": 1, "train.precision": "float32", **(settings or {})}
        small = partial(command, data=data, backbone=clip, epochs=1, cpus_per_worker=1, gpus_per_worker=0)
        with without_plots():
            return small(subject, in_process=True, out=runs / name, settings=settings, **keywords)

    return start


@pytest.fixture(scope="session")
def sweep(start):
    """With this seed, one of the learning rates learns, one diverges, and one is too low."""
    settings, search = {"train.learning_rate": 0.003}, {"train.learning_rate": [0.003, 1e-9, 1e30]}
    return start(czsl.sweep, "eva", "sweep", settings, search=search, trials=3, epochs=3, grace_epochs=2, seed=2)
