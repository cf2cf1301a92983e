"""Real servers and clusters for tests, all on loopback."""

import json
import os
import shutil
import site
import socket
import sys
import venv
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
import ray
from pyarrow.fs import S3FileSystem

from czsl_platform.cluster.environment import make_ray_token
from czsl_platform.tracking.ui import SERVER_SWITCHES
from tests.platform.commands import free_ports, started, wait_for

KEY, SECRET = "czsl-test-key", "czsl-test-hunter2"

# It obeys a line at a time. Each node has its own cache and its own copy of a job, as on a machine of its own.
CLUSTER = """
import json, os, sys, time
import ray
from ray.cluster_utils import Cluster
from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Ray prints to the standard output too, from any thread
cluster, nodes = Cluster(), []
for order in map(json.loads, sys.stdin):
    if "add" in order:
        os.environ["CZSL_CACHE"] = os.path.abspath(f"cache-{len(nodes)}")
        own = {"runtime_env_dir_name": f"jobs-{len(nodes)}", "object_store_memory": 200 << 20}
        nodes.append(cluster.add_node(**own, **order["add"]))
        if len(nodes) == 1:
            ray.init(cluster.address, log_to_driver=False)
    if "preempt" in order:
        deadline, node = int(1000 * (time.time() + 2)), nodes[order["preempt"]].node_id
        ray._private.worker.global_worker.gcs_client.drain_node(node, DRAIN_NODE_REASON_PREEMPTION, "spot", deadline)
        time.sleep(2)
    if lost := order.get("kill") or order.get("preempt"):
        cluster.remove_node(nodes[lost], allow_graceful=False)
    free, total = ray.available_resources(), ray.cluster_resources()
    groups = [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
    state = {"address": cluster.address, "idle": free.get("CPU") == total.get("CPU") and not groups}
    print(json.dumps(state), file=replies, flush=True)
"""


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


def left_on_cluster():
    """This job's actors and the placement groups, on the cluster that this process has joined."""
    job = ray.get_runtime_context().get_job_id()
    actors = [each for each in ray._private.state.actors().values() if each["JobID"] == job and each["State"] != "DEAD"]
    groups = [each for each in ray.util.placement_group_table().values() if each["state"] != "REMOVED"]
    rays_own = {"_AutoscalingCoordinatorActor"}  # one for the whole cluster
    return [*({each["ActorClassName"] for each in actors} - rays_own), *(each["bundles"] for each in groups)]


@contextmanager
def s3_server(folder):
    """SeaweedFS with the bucket `bucket`. Yields a function from a key to its URI, which holds the credentials."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    (folder / "weed").mkdir()
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-dir=weed", "-master.telemetry=false"]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    with (folder / "weed.log").open("w") as log, started("weed", "server", *flags, cwd=folder, log=log) as weed:
        wait_for(lambda: listens(ports["s3.port"]), weed)
        options = {"scheme": "http", "endpoint_override": endpoint, "region": "us-east-1"}
        S3FileSystem(access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **options).create_dir("bucket")
        query = "&".join(f"{name}={value}" for name, value in options.items())
        yield lambda key: f"s3://{KEY}:{SECRET}@{key}?{query}"


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "artifacts"]
    with (
        (folder / "mlflow.log").open("a") as log,
        started(*command, cwd=folder, env=SERVER_SWITCHES, log=log) as server,
    ):
        wait_for(lambda: listens(port), server)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def ray_cluster(folder, takes_jobs=False):
    """A head node with one CPU, whose Python has czsl's dependencies and not czsl."""
    make_ray_token()
    venv.create(folder / "python", symlinks=True)
    (packages,) = (folder / "python").glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python, (port, agent) = folder / "python/bin/python", free_ports(2)
    env = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": "", "RAY_AUTH_MODE": "token"}
    with started("sh", "-c", 'exec "$0" -c "$1" 2>ray.log', python, CLUSTER, cwd=folder, env=env) as head:

        def order(**what):
            print(json.dumps(what), file=head.stdin, flush=True)
            return json.loads(head.stdout.readline())

        try:
            # Jobs go through the agent, whose usual port another test's cluster may have.
            ports = {"dashboard_port": port, "dashboard_agent_listen_port": agent}
            address = order(add={"num_cpus": 1, "include_dashboard": takes_jobs, **ports})["address"]
            yield SimpleNamespace(
                order=order, address=address, jobs=f"http://127.0.0.1:{port}", python=python, head=head
            )
        finally:
            for process in psutil.Process(head.pid).children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
