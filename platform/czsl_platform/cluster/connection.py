"""Starting a private local cluster, or joining one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError, RayError, RpcError

from czsl_models.errors import InputError
from czsl_platform.cluster.environment import (
    check_ray_runs_here,
    environment,
    local_cluster_variables,
    make_ray_token,
    only_gpus,
    quiet,
    same_signal_handlers,
)
from czsl_platform.cluster.ray_internals import switched_off
from czsl_platform.runs.paths import check_utf8, job_config
from czsl_platform.runs.provenance import PACKAGES

TIMEOUT_SECONDS = 10
HTTP2_GREETING, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"  # the handshake of any gRPC server

logger = logging.getLogger(__name__)


@contextmanager
def connect(address: str | None, dashboard: bool = False) -> Iterator[None]:
    """Join the cluster at `address`, or else start a local one. A Ray that the caller has started is used as it is."""
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current):
            raise InputError(
                f"this process is connected to the Ray cluster at {current}, so it cannot join {address}. "
                "Leave out the address, or call ray.shutdown() first."
            )
    with nullcontext() if ray.is_initialized() else _connection(address, dashboard):
        if dashboard:
            _show_dashboard()
        yield


@contextmanager
def _connection(address: str | None, dashboard: bool) -> Iterator[None]:
    check_ray_runs_here()
    check_utf8(Path.cwd(), "Work in another folder, or give --in-process and an --out elsewhere.")
    with ExitStack() as stack:
        stack.enter_context(quiet("ray"))
        stack.enter_context(switched_off("RAY_ENABLE_UV_RUN_RUNTIME_ENV"))
        variables = {}
        if not address:
            stack.enter_context(switched_off("ENABLE_RAY_CLUSTER"))  # so that it seeks no route to a public address
            make_ray_token()
            variables = stack.enter_context(local_cluster_variables())
        stack.callback(_shut_down)  # before its temporary HOME is removed
        with same_signal_handlers(), environment(variables):
            if address:
                _join(address)
            else:
                _start(dashboard)
        yield


def _start(dashboard: bool) -> None:
    """Give Ray only the GPUs that work. It would count even Apple's, or one whose driver is too old for torch."""
    from czsl_models.core.devices import usable_gpus

    gpus = usable_gpus()
    with environment(only_gpus(gpus)):
        ray.init(
            "local", num_gpus=len(gpus), include_dashboard=dashboard, log_to_driver=False, logging_level=logging.ERROR
        )


def _join(address: str) -> None:
    remedy = "Give the head node's HOST:PORT, or leave out --address and RAY_ADDRESS to run on this machine."
    if "://" in address:
        raise InputError(f"the Ray address {address} is a URL, which only `ray job submit` takes. {remedy}")
    try:
        if address != "auto":  # Ray itself would retry for minutes
            _check_listens(address)
        ray.init(address, runtime_env=_code_for_nodes(), log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise InputError(
            f"the Ray cluster at {address} does not accept this machine's token. Set RAY_AUTH_TOKEN to what "
            "`ray get-auth-token` prints on its head node."
        ) from None
    except (OSError, ValueError, RuntimeError, RayError, RpcError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}. {remedy}") from None


def _shut_down() -> None:
    with same_signal_handlers():
        ray.shutdown()


def _show_dashboard() -> None:
    address = ray.get_runtime_context().gcs_address
    # Called again, `ray.init` describes the connection that it has. It also resets the log and a signal handler.
    with quiet("ray"), same_signal_handlers():
        url = ray.init(address, ignore_reinit_error=True, logging_level=logging.ERROR).dashboard_url
    if url:
        logger.info(f"Dashboard: http://{url} (`ray get-auth-token` prints the token that it asks for)")
    else:
        logger.warning("this Ray cluster was started without a dashboard")


def _check_listens(address: str) -> None:
    parts = urlsplit(f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("it is not HOST:PORT")
    with socket.create_connection((parts.hostname, parts.port), TIMEOUT_SECONDS) as link:
        link.sendall(HTTP2_GREETING)
        speaks_grpc = link.recv(4)[3:] == HTTP2_SETTINGS
        is_encrypted = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
        if not (speaks_grpc or is_encrypted):
            raise ValueError("what listens there is not Ray's head, whose port is usually 6379")


def _code_for_nodes() -> dict[str, Any]:
    """A runtime environment that sends this czsl to every node, unless a Ray job has chosen the modules to send."""
    chosen = "py_modules" in (job_config().get("runtime_env") or {})
    return {} if chosen else {"py_modules": list(map(str, PACKAGES))}
