import json
import os
import socket
import sys
from pathlib import Path

import pytest
import ray
import torch
from ray._private import ray_constants
from ray.core.generated import autoscaler_pb2

from czsl_models.core.saving import load_model
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_models.training.loop import Reporter, train
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import LOCAL_CLUSTER_SWITCHES, local_cluster_variables
from czsl_platform.cluster.nodes import check_nodes_see
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.scaling import plan_placement
from czsl_platform.runs.config import RunConfig
from czsl_platform.workflows.services import cluster_address
from tests.platform.commands import CZSL, SMALL, read_json, run, started
from tests.small import CPU

HEAD = """
import ray, signal
print(ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False).address_info["gcs_address"], flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A standing cluster with two CPUs and one logical GPU."""
    with connect(None):  # which makes the token that the cluster and its users share
        pass
    with started(sys.executable, "-c", HEAD, cwd=tmp_path_factory.mktemp("head")) as head:
        yield head.stdout.readline().strip()
        head.terminate()
        head.wait()


def test_a_local_cluster_has_a_home_that_keeps_ray_from_calling_out(tmp_path):
    def look():
        return Path.home(), (Path.home() / "ray_bootstrap_config.yaml").read_text(), ray.util.get_node_ip_address()

    real = os.environ["HOME"]
    with connect(None):
        home, bootstrap, ip = ray.get(ray.remote(look).remote())
        assert os.environ["HOME"] == real
        check_nodes_see(tmp_path, "")
        with pytest.raises(InputError, match=r"cannot see .*elsewhere.*Mend"):
            check_nodes_see(tmp_path / "elsewhere", "Mend it.")
    assert (bootstrap, ip) == ("{}\n", "127.0.0.1")
    assert not home.exists()


def test_the_product_sets_the_switches_itself(monkeypatch):
    """The tests' own guards are taken away here, so Ray must not really start."""
    for name in LOCAL_CLUSTER_SWITCHES:
        monkeypatch.delenv(name)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    starts = []
    monkeypatch.setattr(
        ray, "init", lambda *_, **__: starts.append((dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER))
    )
    with connect(None):
        assert "AWS_EC2_METADATA_DISABLED" not in os.environ  # the driver may need its instance's role
    ((variables, seeks_public_route),) = starts
    assert not seeks_public_route
    assert (variables["RAY_USAGE_STATS_ENABLED"], variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]) == ("0", "0")
    assert variables.items() >= LOCAL_CLUSTER_SWITCHES.items()


def test_the_private_home_reaches_the_users_files_and_never_harms_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {".aws/credentials": "keys", ".ray/auth_token": "token", "ray_bootstrap_config.yaml": "theirs"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with local_cluster_variables() as variables:
        assert [Path(variables["HOME"], name).read_text() for name in files] == ["keys", "token", "{}\n"]
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_the_flag_beats_the_environment(monkeypatch):
    assert cluster_address(None) is None
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert [cluster_address(given) for given in (None, "127.0.0.1:2", "local")] == ["127.0.0.1:1", "127.0.0.1:2", None]


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "http://127.0.0.1:{}", "127.0.0.1"])
def test_an_address_with_no_cluster_is_refused(form):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="leave out --address"), connect(form.format(closed.getsockname()[1])):
            pass


def test_a_port_where_something_else_listens_is_refused(monkeypatch):
    monkeypatch.setattr("czsl_platform.cluster.connection.PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot join"), connect(address):
            pass


def test_a_joined_clusters_gpus_are_used_and_counted(address, clip, data, tmp_path):
    command = [*CZSL, "train", "eva", "--data", data, "--backbone", clip, "--address", address]
    output, errors = run(*command, "--dry-run", cwd=tmp_path)
    assert "Cluster: joined, 1 x 1 GPU" in errors
    assert json.loads(output)["backbone"] == clip
    _, errors = run(*command, "--workers", 2, cwd=tmp_path, code=2)
    assert "--workers 2 with 1 CPU and 1 GPU each cannot be had: the cluster has 2 CPU and 1 GPU" in errors
    assert not list(tmp_path.iterdir())


def test_a_wrong_token_is_refused(address, tmp_path):
    command = ["env", "RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=hunter2", *CZSL, "train", "eva", "--address", address]
    _, errors = run(*command, cwd=tmp_path, code=2)
    assert "does not accept this machine's token" in errors
    assert "hunter2" not in errors


def test_trials_are_placed_on_the_nodes_that_an_autoscaler_may_start(address):
    def report(*groups):
        config = autoscaler_pb2.ClusterConfig(node_group_configs=groups)
        ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())

    with connect(address):
        report({"name": "head", "max_count": 1}, {"name": "spot", "resources": {"CPU": 8, "GPU": 2}, "max_count": 3})
        try:
            config = RunConfig(model=EvaConfig(), workers=2, gpus_per_worker=1)
            assert plan_placement(config, local=False) == Placement(2, 1, 1, trials=3)
            with pytest.raises(InputError, match="room for 6"):
                plan_placement(config.replace({"workers": 7}), local=False)
        finally:
            report()


def test_two_ray_workers_train_the_weights_that_one_plain_process_does(
    address, clip, data, dataset, make_model, tmp_path
):
    flags = [
        "--data",
        data,
        "--backbone",
        clip,
        *SMALL,
        "--model.rank",
        4,
        "--train.learning-rate",
        0.003,
        "--epochs",
        1,
    ]
    run(*CZSL, "train", "eva", *flags, "--workers", 2, "--address", address, "--out", "run", cwd=tmp_path)
    model = make_model({"epochs": 1})
    (alone,) = train(model, dataset.splits["train"], dataset.splits["val"], tmp_path / "alone", Reporter())
    (together,) = read_json(tmp_path / "run" / "trials" / "0" / "trial.json")["history"]
    assert together["losses"] == pytest.approx(alone.losses, rel=1e-4)
    torch.testing.assert_close(
        load_model(tmp_path / "run" / "best", CPU).model.state_dict(), model.state_dict(), atol=1e-4, rtol=0
    )
    assert read_json(tmp_path / "run" / "best" / "model.json")["config"]["model"]["fusion_weight"] == 0.5
