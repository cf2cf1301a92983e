"""What a run needs of other hosts. They are tried first, since checking the data and the weights can take minutes."""

import os
import sys
from contextlib import ExitStack

from czsl_platform.cluster.environment import check_ray_runs_here
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.opening import open_root
from czsl_platform.tracking import store


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a local one."""
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


def needs_ray(config: RunConfig) -> bool:
    """Whether there is a cluster or more than one GPU to use, or a flag that only Ray can serve."""
    from czsl_platform.cluster.placement import this_machine

    is_asked_for = config.workers > 1 or config.dashboard or cluster_address(config.address) or config.address
    return bool(is_asked_for or _has_callers_ray() or this_machine()["GPU"] > 1)


def _has_callers_ray() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


class Services(ExitStack):
    """Holds the connection to the cluster until its block ends."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._config = config
        callers_ray = _has_callers_ray()
        self._address = config.address if callers_ray else cluster_address(config.address)
        self.joined = not config.in_process and bool(callers_ray or self._address)  # a cluster that czsl did not start
        self.tracking_uri = store.chosen_uri(config.tracking_uri)
        self.storage = open_root(config.storage)

    def check(self) -> None:
        if not self._config.in_process:
            check_ray_runs_here()
        if self.tracking_uri:
            from czsl_platform.tracking.client import check_server

            check_server(self.tracking_uri)
        if self.joined:
            self.connect()

    def connect(self) -> None:
        from czsl_platform.cluster.connection import connect

        self.enter_context(connect(self._address, self._config.dashboard))
