"""A Ray actor where the workers and the driver leave each other notes."""

import asyncio
from collections import defaultdict

import ray
from ray.actor import ActorProxy


class Board:
    def __init__(self) -> None:
        self._verdicts: defaultdict[tuple[int, int], asyncio.Future[bool]] = defaultdict(asyncio.Future)
        self._progress: dict[int, float] = {}
        self._warnings: list[str] = []

    @ray.method
    async def decide(self, trial: int, epoch: int, go_on: bool) -> None:
        self._verdicts[trial, epoch].set_result(go_on)

    @ray.method
    async def verdict(self, trial: int, epoch: int) -> bool:
        """Whether the trial may go on after this epoch. Waits until that is decided."""
        return await self._verdicts[trial, epoch]

    @ray.method
    async def advance(self, trial: int, share: float) -> None:
        self._progress[trial] = share

    @ray.method
    async def warn(self, message: str) -> None:
        self._warnings.append(message)

    @ray.method
    async def news(self) -> tuple[dict[int, float], list[str]]:
        """Each trial's progress, and the warnings since the last call."""
        warnings, self._warnings = self._warnings, []
        return self._progress, warnings


def start_board() -> ActorProxy[Board]:
    return ray.remote(Board).options(num_cpus=0).remote()
