"""How the workers of a trial find each other, and form torch's process group.

Ray's `TorchConfig` offers only torch's TCP store, which listens on every address of the machine. It also makes the
trial's actor and Train's controller import torch, which costs seconds. Here only the workers do.

Unlike Ray's backend, this sets none of torchrun's variables, such as RANK, since the group is given its store and rank.
Nor does it choose the GPU: NCCL connects at its first exchange, and by then `worker.py` has set the device.
"""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

from czsl_platform.cluster.environment import rare_garbage_collection

# How long a worker waits for the others, one of which may be downloading weights or encoding pictures. By default
# torch's store gives up after five minutes, and NCCL after ten. A worker that has died is noticed by Ray Train.
WAIT = timedelta(hours=2)

Address = tuple[str, int]  # a host and a port


@dataclass
class Rendezvous(BackendConfig):
    backend: str  # gloo or nccl
    file: str | None  # through which the workers of one machine meet; without it, they meet at a port of the first

    @property
    def backend_cls(self) -> type[Backend]:
        return _RendezvousBackend


class _RendezvousBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size == 1:
            return
        backend = backend_config.backend
        if backend == "nccl" and not all(worker_group.execute(_has_cuda)):
            backend = "gloo"  # NCCL cannot start beside an unusable GPU, whose worker must get far enough to name it
        meeting_place = backend_config.file or worker_group.execute_single(0, _free_address)
        joining = [
            worker_group.execute_single_async(rank, _join_group, backend, meeting_place, rank, size)
            for rank in range(size)
        ]
        ray.get(joining)


def _has_cuda() -> bool:
    with rare_garbage_collection():
        import torch

    return torch.cuda.is_available()


def _free_address() -> Address:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return ray.util.get_node_ip_address(), probe.getsockname()[1]


def _join_group(backend: str, meeting_place: str | Address, rank: int, size: int) -> None:
    with rare_garbage_collection():
        import torch.distributed as dist

    store: Any
    if isinstance(meeting_place, str):
        store = dist.FileStore(meeting_place, size)  # type: ignore[attr-defined]
        store.set_timeout(WAIT)  # torch passes its own time-out only to a store that it makes itself
    else:
        host, port = meeting_place
        store = dist.TCPStore(host, port, size, is_master=rank == 0, timeout=WAIT)  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=WAIT)
