"""The nodes of the cluster that this process has joined."""

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.errors import InputError
from czsl_platform.cluster.ray_internals import node_groups

Reply = TypeVar("Reply")

PROBE_SECONDS = 900  # a node may first have to install the job's runtime environment
GIVE_STORAGE = "Give --storage with a URI such as s3://BUCKET/runs, or with a folder that all nodes share."


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_this_node() -> NodeAffinitySchedulingStrategy:
    """Places an actor or a task on the driver's node, where it lasts as long as the driver and can read its files."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def task_on(node: NodeAffinitySchedulingStrategy, function: Callable[..., object]) -> Any:
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=node)


def resources_of_this_node() -> dict[str, float]:
    """Resources to ask for, in order to be placed on this node."""
    (node,) = (node for node in live_nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    return {name: 0.001 for name in node["Resources"] if name.startswith("node:")}


def ask_every_node(question: Callable[[], Reply]) -> list[tuple[str, Reply]]:
    """Each node's address and answer. One that leaves meanwhile is left out."""
    probe = ray.remote(num_cpus=0)(question)
    nodes = live_nodes()
    replies = [
        probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    answers = []
    for node, reply in zip(nodes, replies, strict=True):
        try:
            answers.append((node["NodeManagerAddress"], ray.get(reply, timeout=PROBE_SECONDS)))
        except RayError as error:
            if node["NodeID"] in (live["NodeID"] for live in live_nodes()):
                cause = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"the node {node['NodeManagerAddress']} cannot run czsl ({cause}). Install czsl's dependencies "
                    "on every node, or submit the job with --runtime-env infra/runtime-env.yaml."
                ) from None
    return answers


def check_nodes_see(path: Path, remedy: str) -> None:
    for name, sees in ask_every_node(lambda: path.exists()):
        if not sees:
            raise InputError(f"the node {name} cannot see {path}. {remedy}")


def check_nodes_have(backbone: str) -> None:
    if backbone.startswith("local-dir:"):
        check_nodes_see(Path(backbone.removeprefix("local-dir:")), "Put these weights there on every node.")


def can_grow() -> bool:
    """Whether an autoscaler looks after the cluster.

    Some platforms list the nodes that they may start. `ray up` and KubeRay do not, but give each node an instance id.
    """
    counts = [group.max_count for group in node_groups()]
    if counts:
        return min(counts) < 0 or sum(counts) > len(live_nodes())  # -1 is no limit
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return any(node.instance_id for node in (*status.active_nodes, *status.idle_nodes))


def check_lasts(folder: Path, is_storage: bool) -> None:
    """Refuse to keep a run where it would be lost with one node. `is_storage`: `--storage` named the folder."""
    if len(live_nodes()) > 1:
        check_shared(folder)
    elif can_grow():
        if not is_storage:
            raise InputError(
                f"this cluster can grow, and the run would be kept only in {folder} on its one node. {GIVE_STORAGE}"
            )
        logging.getLogger(__name__).warning(
            f"the cluster has one node so far, so czsl cannot tell whether {folder} is shared. "
            "If it is on that node's own disk, the run will be lost with the node."
        )


def check_shared(folder: Path) -> None:
    """Refuse a folder that some node cannot see, since a run there would be lost with its own node."""
    if len(live_nodes()) > 1:
        with TemporaryDirectory(dir=folder, prefix=".") as marker:
            check_nodes_see(
                Path(marker),
                f"So {folder} is one node's own, and the run would be lost with that node. {GIVE_STORAGE}",
            )
