"""Processes that wait for each other, or share a GPU."""

import pickle
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from czsl_models.core import devices
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.on_ray import pool_actors, ray_data
from czsl_platform.execution.on_ray.rendezvous import WAIT, _join_group
from czsl_platform.execution.pool import PoolWorker

GPU, QUARTER = torch.device("cuda", 0), Placement(workers=1, cpus=1, gpus=0.25, trials=4)


def test_the_store_and_the_group_wait_for_a_slow_worker(tmp_path):
    _join_group("gloo", str(tmp_path / "store"), rank=0, size=1)
    try:
        assert dist.distributed_c10d._get_default_store().timeout == WAIT
        assert dist.group.WORLD._get_backend(devices.CPU).options._timeout == WAIT
    finally:
        dist.destroy_process_group()


@pytest.fixture
def limits(monkeypatch):
    """Pretends that there is a GPU, and lists the limits that are set on it."""
    calls = []
    monkeypatch.setattr(devices, "best_device", lambda: GPU)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda *limit: calls.append(limit))
    return calls


def test_a_worker_that_encodes_or_labels_keeps_to_its_share_of_a_gpu(limits):
    assert ray_data._Actor(pickle.dumps(str), QUARTER)._worker == "cuda:0"
    assert limits == [(0.25, GPU)]


def test_an_evaluation_actor_keeps_to_its_share_of_a_gpu(limits, monkeypatch):
    monkeypatch.setattr(pool_actors, "task_on", lambda *_: SimpleNamespace(remote=lambda: None))
    monkeypatch.setattr(pool_actors.ray, "get", lambda _: pickle.dumps((PoolWorker, None, None)))
    monkeypatch.setattr(pool_actors, "forward_log", lambda *_: None)
    pool_actors.PoolActor(None, None, QUARTER)
    assert limits == [(0.25, GPU)]
