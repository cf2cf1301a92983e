"""What a run needs of other hosts. They are tried first, since checking the data and the weights can take minutes."""

import os
import sys
from contextlib import ExitStack

from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.opening import open_root
from czsl_platform.tracking import store


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a local one."""
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


class Services(ExitStack):
    """Holds the connection to the cluster until its block ends."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._config = config
        callers_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._address = config.address if callers_ray else cluster_address(config.address)
        self.joined = not config.in_process and bool(callers_ray or self._address)  # a cluster that czsl did not start
        self.tracking_uri = store.chosen_uri(config.tracking_uri)
        self.storage = open_root(config.storage)

    def check(self) -> None:
        if self.tracking_uri:
            from czsl_platform.tracking.client import check_server

            check_server(self.tracking_uri)
        if self.joined:
            self.connect()

    def connect(self) -> None:
        from czsl_platform.cluster.connection import connect

        self.enter_context(connect(self._address, self._config.dashboard))
