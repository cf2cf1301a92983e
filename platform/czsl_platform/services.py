"""What a run needs of other hosts. They are tried first, since checking the data and the weights can take minutes."""

import os
from contextlib import ExitStack

from czsl_platform.config import RunConfig
from czsl_platform.folders.opening import open_root
from czsl_platform.signals import ending_as_interrupt
from czsl_platform.tracking import store


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a local one."""
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


class Services(ExitStack):
    """Holds the connection to the cluster until its block ends."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._address = cluster_address(config.address)
        self._connected = False
        self.local = self._address is None
        self.tracking_uri = store.chosen_uri(config.tracking_uri)
        self.storage = open_root(config.storage)
        if self.tracking_uri:
            from czsl_platform.tracking.client import check_server

            check_server(self.tracking_uri)
        if not self.local:
            self.connect()

    def connect(self) -> None:
        from czsl_platform.cluster.connection import connect

        if not self._connected:
            self.enter_context(connect(self._address))
            self.enter_context(ending_as_interrupt())  # after Ray has set a handler of its own
            self._connected = True
