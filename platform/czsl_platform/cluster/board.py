"""A Ray actor where the driver, the trials and their workers leave each other messages."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import ray
from ray.actor import ActorProxy

from czsl_platform.cluster.nodes import on_this_node

NEWS = "news"  # the driver's box for each `Progress` and `Restart`, and for warnings as text
MOST_WAITING = 100_000  # a reader that has died stays in the count


class Board:
    def __init__(self) -> None:
        self._boxes: defaultdict[Hashable, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    @ray.method
    async def post(self, box: Hashable, message: Any) -> None:
        self._boxes[box].put_nowait(message)

    @ray.method
    async def take(self, box: Hashable) -> Any:
        """The oldest message. Waits until there is one."""
        return await self._boxes[box].get()

    @ray.method
    async def empty(self, box: Hashable) -> list[Any]:
        return [self._boxes[box].get_nowait() for _ in range(self._boxes[box].qsize())]


def start_board() -> ActorProxy[Board]:
    options: dict[str, Any] = {"max_concurrency": MOST_WAITING, "scheduling_strategy": on_this_node()}
    return ray.remote(Board).options(num_cpus=0, **options).remote()
