import json
import logging
import os
import re
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import ray
from ray._private import ray_constants
from ray.core.generated import autoscaler_pb2

import czsl
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_platform import main
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import (
    LOCAL_CLUSTER_SWITCHES,
    cluster_address,
    local_cluster_variables,
    make_ray_token,
)
from czsl_platform.cluster.nodes import can_grow, check_lasts, check_nodes_see
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.scaling import plan_placement
from czsl_platform.runs.config import RunConfig
from czsl_platform.workflows.doctor import check_cluster
from tests.platform.commands import CZSL, addresses, descendants, run, started
from tests.platform.conftest import HEAD
from tests.platform.servers import listens


def test_a_local_cluster_has_a_home_that_keeps_ray_from_calling_out(tmp_path):
    def look():
        return Path.home(), (Path.home() / "ray_bootstrap_config.yaml").read_text(), ray.util.get_node_ip_address()

    real = os.environ["HOME"]
    with connect(None):
        home, bootstrap, ip = ray.get(ray.remote(look).remote())
        assert os.environ["HOME"] == real
        check_nodes_see(tmp_path, "")
        with pytest.raises(InputError, match=r"cannot see .*elsewhere.*Repair"):
            check_nodes_see(tmp_path / "elsewhere", "Repair it.")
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


@pytest.mark.parametrize(("usable", "count"), [([], 0), ([1], 1)])
def test_a_local_cluster_gets_only_the_gpus_that_work(monkeypatch, usable, count):
    starts = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr("czsl_models.core.devices.usable_gpus", lambda: usable)
    monkeypatch.setattr(ray, "init", lambda *_, **given: starts.append((given, os.environ["CUDA_VISIBLE_DEVICES"])))
    with connect(None):
        ((keywords, visible),) = starts
    assert keywords["num_gpus"] == count
    assert visible == "7" or not usable


def test_the_private_home_reaches_the_users_files_and_never_harms_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {".aws/credentials": "keys", ".ray/auth_token": "token", "ray_bootstrap_config.yaml": "theirs"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with local_cluster_variables() as variables:
        assert [Path(variables["HOME"], name).read_text() for name in files] == ["keys", "token", "{}\n"]
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_token_is_made_once_where_ray_finds_it_and_only_its_owner_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    make_ray_token()
    (file,) = (tmp_path / ".ray").iterdir()
    token = file.read_text()
    make_ray_token()
    assert file.stat().st_mode & 0o077 == 0
    assert run("ray", "get-auth-token", cwd=tmp_path, env={"PATH": str(CZSL[0].parent)})[0].strip() == token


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
    monkeypatch.setattr("czsl_platform.cluster.connection.TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot join"), connect(address):
            pass


def test_a_joined_clusters_gpus_are_used_and_counted(address, clip, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", "eva", "--data", str(data), "--backbone", clip, "--address", address]
    assert main([*command, "--dry-run"]) == 0
    output, errors = capsys.readouterr()
    assert "Cluster: joined, 1 x 1 GPU" in errors
    assert json.loads(output)["backbone"] == clip
    assert main([*command, "--workers", "2"]) == 2
    refusal = "--workers 2 with 1 CPU and 1 GPU each cannot be had: the cluster has 2 CPU and 1 GPU"
    assert refusal in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_dry_run_starts_no_local_cluster(clip, data, monkeypatch, capsys):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    assert main(["sweep", "eva", "--data", str(data), "--backbone", clip, "--dry-run"]) == 0
    assert "Cluster: local, 1 x " in capsys.readouterr().err


@pytest.mark.slow
def test_the_dashboard_is_served_on_loopback_at_the_address_that_is_logged(caplog):
    caplog.set_level(logging.INFO, "czsl_platform")
    with connect(None, dashboard=True):
        (url,) = re.findall(r"Dashboard: (http://127\.0\.0\.1:\d+)", caplog.text)
        assert b"Ray Dashboard" in build_opener(ProxyHandler({})).open(url).read()
        assert all(each.is_loopback for each in addresses(descendants(psutil.Process())))
    assert not listens(urlsplit(url).port)


@pytest.mark.slow
def test_a_wrong_token_is_refused(address, tmp_path):
    command = ["env", "RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=hunter2", *CZSL, "train", "eva", "--address", address]
    _, errors = run(*command, cwd=tmp_path, code=2)
    assert "does not accept this machine's token" in errors
    assert "hunter2" not in errors


def report(*groups):
    config = autoscaler_pb2.ClusterConfig(node_group_configs=groups)
    ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())


def test_trials_are_placed_on_the_nodes_that_an_autoscaler_may_start(address):
    with connect(address):
        report({"name": "head", "max_count": 1}, {"name": "spot", "resources": {"CPU": 8, "GPU": 2}, "max_count": 3})
        try:
            config = RunConfig(model=EvaConfig(), workers=2, gpus_per_worker=1)
            assert plan_placement(config, local=False) == Placement(2, 4, 1, trials=3)
            with pytest.raises(InputError, match="room for 6"):
                plan_placement(config.replace({"workers": 7}), local=False)
        finally:
            report()


def test_a_caller_who_is_connected_cannot_join_another_cluster(address, clip, data, tmp_path):
    with connect(address):
        with pytest.raises(InputError, match=f"connected to the Ray cluster at {address}, so it cannot join"):
            czsl.train("eva", data=data, backbone=clip, address="127.0.0.1:1", out=tmp_path / "run")
        assert ray.is_initialized()
    assert not list(tmp_path.iterdir())


def test_a_cluster_can_grow_if_it_lists_more_nodes_than_it_has(address, tmp_path):
    with connect(address):
        check_lasts(tmp_path, is_storage=False)
        try:
            for most, grows in {0: False, 2: True, -1: True}.items():
                report({"name": "head", "max_count": 1}, {"name": "spot", "max_count": most})
                assert can_grow() == grows
        finally:
            report()


@pytest.mark.slow
def test_a_launched_head_with_no_worker_yet_keeps_no_run_on_its_own_disk(address, clip, data, tmp_path, caplog):
    launched = {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": "i-1", "RAY_NODE_TYPE_NAME": "head"}
    with started(sys.executable, "-c", HEAD, cwd=tmp_path, env=launched) as head:  # as `ray up` starts it
        with connect(head.stdout.readline().split()[0]):
            with pytest.raises(InputError, match=r"this cluster can grow.*Give --storage"):
                czsl.train("probe", data=data, backbone=clip, out=tmp_path / "run")
            assert not (tmp_path / "run").exists()
            with pytest.raises(InputError, match="this cluster can grow"):
                check_cluster(None, None)
            check_cluster(None, str(tmp_path))
            assert f"cannot tell whether {tmp_path} is shared" in caplog.text
        head.terminate()
        head.wait()
