"""Starting a private local cluster, or joining one."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.errors import InputError
from czsl_platform.cluster.environment import environment, local_cluster_variables

PATIENCE_SECONDS = 5
PROBE_SECONDS = 120


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a local one."""
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    with _joined(address) if address else _local():
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failed trials are reported in our own words
        yield


def check_nodes_see(paths: Sequence[Path]) -> None:
    """Every node must have czsl, and find these files where the driver does."""
    probe = ray.remote(num_cpus=0)(_missing)
    for node in (node for node in ray.nodes() if node["Alive"]):
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        name = node["NodeManagerAddress"]
        try:
            missing = ray.get(probe.options(scheduling_strategy=there).remote(paths), timeout=PROBE_SECONDS)
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"the node {name} cannot run czsl ({cause}). Install it on every node.") from None
        if missing:
            raise InputError(f"the node {name} cannot see {missing[0]}. Put it on a disk that all nodes share.")


def _missing(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]


@contextmanager
def _local() -> Iterator[None]:
    with suppress(RuntimeError):  # if the real home is read-only, Ray makes its token in the private one
        ensure_token_if_auth_enabled()
    with local_cluster_variables() as variables:
        # Ray read this switch when it was imported, before the environment could say anything.
        before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with environment(variables):
                ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            yield
        finally:
            ray.shutdown()  # while its home is still there
            ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _joined(address: str) -> Iterator[None]:
    remedy = "Give the head node's HOST:PORT, or leave out --address and RAY_ADDRESS to run on this machine."
    if "://" in address:
        raise InputError(f"the Ray address {address} is a URL, which only `ray job submit` takes. {remedy}")
    try:
        if address != "auto":  # Ray itself would retry for minutes
            parts = urlsplit(f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), PATIENCE_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}. {remedy}") from None
    try:
        yield
    finally:
        ray.shutdown()
