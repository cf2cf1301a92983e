"""Letting the workers read the driver's pictures and store, so that no disk need be shared."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray

from czsl_models.data.dataset import Origin
from czsl_models.errors import InputError
from czsl_models.io.files import cache_root
from czsl_platform.cluster.nodes import on_this_node

CALLS_AT_ONCE = 16


class _FileServer:
    def __init__(self, cache: Path) -> None:
        os.environ["CZSL_CACHE"] = str(cache)  # Ray's processes on this node may name another folder than the driver

    def call(self, function: Callable[..., object], *arguments: object) -> object:
        try:
            return function(*arguments)
        except InputError as error:  # Ray would wrap it in a traceback
            return error


@contextmanager
def serving_files() -> Iterator[Origin]:
    """Yield `origin`. From any process of the cluster, `origin(function, *arguments)` runs the call on this node."""
    actor_class: Any = ray.remote(_FileServer).options(
        num_cpus=0,
        max_concurrency=CALLS_AT_ONCE,
        max_restarts=-1,
        max_task_retries=3,
        scheduling_strategy=on_this_node(),
    )
    server = actor_class.remote(cache_root())
    try:
        yield partial(_call, server)
    finally:
        ray.kill(server)


def _call(server: Any, function: Callable[..., object], *arguments: object) -> object:
    result = ray.get(server.call.remote(function, *arguments))
    if isinstance(result, InputError):
        raise result
    return result
