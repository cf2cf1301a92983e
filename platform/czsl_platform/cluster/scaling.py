"""Placing workers on a cluster that may still have to grow."""

import logging
import time

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from czsl_platform.cluster.nodes import live_nodes
from czsl_platform.cluster.placement import Node, Placement, place, room_for
from czsl_platform.cluster.ray_internals import node_groups
from czsl_platform.runs.config import ClusterConfig

MOST_NODES = 256  # counted for a node group that has no limit
REMINDER_SECONDS = 300

logger = logging.getLogger(__name__)


def plan_placement(config: ClusterConfig, local: bool) -> Placement:
    """Place workers on all the nodes that an autoscaler may start, if it lists them, or else on the present ones."""
    present = _present_nodes()
    possible = [] if local else _possible_nodes()
    if possible:
        return place(config, possible)
    wants_gpus = config.gpus_per_worker not in ("auto", 0)
    if wants_gpus and not local and not any(node.get("GPU") for node in present):
        # GPUs may still come: not every autoscaler lists its nodes, and nodes can be added by hand.
        return place(config, [{"CPU": config.cpus_per_worker or 1, "GPU": 1}] * config.workers)
    return place(config, present)


def await_nodes(config: ClusterConfig, placement: Placement) -> Placement:
    """Wait until one trial fits. Returns the placement for the cluster as it then is."""
    if _fits(placement):
        return placement
    demand = placement_group([{"CPU": placement.cpus, "GPU": placement.gpus}] * placement.workers)
    try:
        next_reminder = 0.0
        while not _fits(placement):
            if time.monotonic() > next_reminder:
                next_reminder = time.monotonic() + REMINDER_SECONDS
                logger.info(
                    f"Waiting for nodes with {placement.workers} x {placement.devices}, which the cluster lacks. "
                    "An autoscaler starts them in some minutes; if there is none, add a node, or stop with Ctrl-C."
                )
            ray.wait([demand.ready()], timeout=1)
    finally:
        remove_placement_group(demand)
    return plan_placement(config, local=False)


def _fits(placement: Placement) -> bool:
    return room_for(_present_nodes(), placement.cpus, placement.gpus) >= placement.workers


def _present_nodes() -> list[Node]:
    return [node["Resources"] for node in live_nodes()]


def _possible_nodes() -> list[Node]:
    nodes: list[Node] = []
    for group in node_groups():
        count = group.max_count if 0 <= group.max_count < MOST_NODES else MOST_NODES
        nodes += [dict(group.resources)] * count
    return nodes
