"""Placing workers on a cluster that may still have to grow."""

import logging
import time

import ray
from ray._private.state import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData as GroupData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from czsl_platform.cluster.nodes import live_nodes
from czsl_platform.cluster.placement import Node, Placement, place, room_for
from czsl_platform.runs.config import ClusterConfig

MOST_NODES = 256  # counted for a node group that has no limit
REMINDER_SECONDS = 300

logger = logging.getLogger(__name__)


def plan_placement(config: ClusterConfig, local: bool) -> Placement:
    """Place workers on all the nodes that an autoscaler may start, if it lists them, or else on the present ones."""
    present = _present()
    possible = [] if local else _possible()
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


def remove_abandoned_groups(seconds: float = 0) -> None:
    """Free the CPUs and GPUs that Ray still reserves for killed Train controllers. Wait `seconds` for live ones."""
    deadline = time.monotonic() + seconds
    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    while True:
        actors = state.actor_table(None, job)
        waiting = False
        for group in map(GroupData.FromString, state._connect_and_get_accessor().get_placement_group_table()):
            creator = actors.get(group.creator_actor_id.hex(), {})
            if group.state != GroupData.REMOVED and creator.get("ActorClassName") == "TrainController":
                if creator["State"] == "DEAD":
                    remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
                waiting = True
        if not waiting or time.monotonic() > deadline:
            return
        time.sleep(0.1)


def _fits(placement: Placement) -> bool:
    return room_for(_present(), placement.cpus, placement.gpus) >= placement.workers


def _present() -> list[Node]:
    return [node["Resources"] for node in live_nodes()]


def _possible() -> list[Node]:
    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [
        dict(group.resources)
        for group in groups
        for _ in range(group.max_count if 0 <= group.max_count < MOST_NODES else MOST_NODES)
    ]
