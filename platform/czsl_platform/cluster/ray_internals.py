"""What czsl needs of Ray and cannot get from its public API. Check each of these when the bound on Ray is raised."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.state import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData as GroupData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group


@contextmanager
def switched_off(constant: str) -> Iterator[None]:
    """Turn off one of the switches that Ray reads from the environment only when it is imported.

    A script may have imported Ray before czsl could set the environment, and `ray.init` takes no such argument.
    """
    before = getattr(ray_constants, constant)
    setattr(ray_constants, constant, False)
    try:
        yield
    finally:
        setattr(ray_constants, constant, before)


def node_groups() -> list[Any]:
    """The kinds of node that the cluster's autoscaler may start, if it lists them. Ray Data reads them in this way.

    Each has its `resources`, and a `max_count` that is -1 if there is no limit.
    """
    config = state.get_cluster_config()
    return list(config.node_group_configs) if config else []


def remove_abandoned_groups(seconds: float = 0) -> None:
    """Free the CPUs and GPUs that Ray still reserves for killed Train controllers. Wait `seconds` for live ones.

    Ray's public state API says who made a placement group, but only if the cluster runs a dashboard.
    """
    deadline = time.monotonic() + seconds
    while True:
        groups = _groups_of_train()
        for group, is_abandoned in groups:
            if is_abandoned:
                remove_placement_group(group)
        if not groups or time.monotonic() > deadline:
            return
        time.sleep(0.1)


def _groups_of_train() -> list[tuple[PlacementGroup, bool]]:
    """The placement groups of this job's Train controllers, each with whether its controller is dead."""
    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    actors = state.actor_table(None, job)
    groups = []
    for record in map(GroupData.FromString, state._connect_and_get_accessor().get_placement_group_table()):
        creator = actors.get(record.creator_actor_id.hex(), {})
        if record.state != GroupData.REMOVED and creator.get("ActorClassName") == "TrainController":
            group = PlacementGroup(ray.PlacementGroupID(record.placement_group_id))
            groups.append((group, creator["State"] == "DEAD"))
    return groups
