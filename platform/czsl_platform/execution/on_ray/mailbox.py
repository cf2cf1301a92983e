"""Queues between the processes of a run. One actor holds them all, since Ray's `Queue` starts a process for each."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from czsl_platform.cluster.nodes import on_this_node

CALLS_AT_ONCE = 100_000  # each worker that waits for an order is one


@dataclass(frozen=True)
class MessageQueue:
    """It can be sent to any process of the cluster. Once the mailbox has ended, it raises `RayActorError`."""

    actor: Any
    name: str

    def put(self, *messages: object) -> None:
        ray.get(self.actor.put.remote(self.name, messages))

    def get(self) -> Any:
        """Wait for the next message."""
        return ray.get(self.actor.get.remote(self.name))

    def close(self) -> None:
        """Drop the unread messages and any later ones. From now on, every reader gets None at once."""
        self.actor.close.remote(self.name)


@dataclass(frozen=True)
class Mailbox:
    actor: Any

    def new_queue(self) -> MessageQueue:
        return MessageQueue(self.actor, uuid.uuid4().hex)


@contextmanager
def open_mailbox() -> Iterator[Mailbox]:
    """Start the actor on this node, for the length of a block."""
    actor_class: Any = ray.remote(_MailboxActor).options(
        num_cpus=0, max_concurrency=CALLS_AT_ONCE, scheduling_strategy=on_this_node()
    )
    actor = actor_class.remote()
    try:
        yield Mailbox(actor)
    finally:
        ray.kill(actor)


class _MailboxActor:
    def __init__(self) -> None:
        self._queues: defaultdict[str, asyncio.Queue[object]] = defaultdict(asyncio.Queue)
        self._closed: set[str] = set()

    async def put(self, name: str, messages: tuple[object, ...]) -> None:
        if name in self._closed:
            return
        for message in messages:
            self._queues[name].put_nowait(message)

    async def get(self, name: str) -> object:
        if name in self._closed:
            return None
        queue = self._queues[name]
        message = await queue.get()
        if name in self._closed:
            queue.put_nowait(None)  # which wakes the next reader that is waiting
        return message

    async def close(self, name: str) -> None:
        self._closed.add(name)
        if name in self._queues:
            self._queues.pop(name).put_nowait(None)
