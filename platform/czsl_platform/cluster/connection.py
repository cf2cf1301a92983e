"""Starting a private local cluster, or joining one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray.exceptions import AuthenticationError, RayError, RpcError

from czsl_models.errors import InputError
from czsl_platform.cluster.environment import environment, job_config, local_cluster_variables
from czsl_platform.provenance import PACKAGES

PATIENCE_SECONDS = 10
HTTP2_GREETING, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"  # how a talk with any gRPC server opens


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    with _joined(address) if address else _local():
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failed trials are reported in our own words
        yield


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
            _knock(address)
        ray.init(address, runtime_env=_own_code(), log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise InputError(
            f"the Ray cluster at {address} does not accept this machine's token. Set RAY_AUTH_TOKEN to what "
            "`ray get-auth-token` prints on its head node."
        ) from None
    except (OSError, ValueError, RuntimeError, RayError, RpcError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}. {remedy}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    parts = urlsplit(f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("it is not HOST:PORT")
    with socket.create_connection((parts.hostname, parts.port), PATIENCE_SECONDS) as link:
        link.sendall(HTTP2_GREETING)
        if link.recv(4)[3:] != HTTP2_SETTINGS and os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            raise ValueError("what listens there is not Ray's head, whose port is usually 6379")


def _own_code() -> dict[str, Any]:
    """The driver's own czsl goes to every node, unless a job has said which modules do."""
    chosen = "py_modules" in (job_config().get("runtime_env") or {})
    return {} if chosen else {"py_modules": list(map(str, PACKAGES))}
