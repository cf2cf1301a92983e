"""How the workers of a local cluster find each other: through a file.

Ray's `TorchConfig` uses torch's TCP store, which listens on every address of the machine. It also makes Train's
controller import torch, which costs seconds in each trial.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

# How long a worker waits for the others, one of which may be downloading weights or encoding pictures. By default
# torch's store gives up after five minutes, and NCCL after ten. A worker that has died is noticed by Ray Train.
WAIT = timedelta(hours=2)


@dataclass
class FileRendezvous(BackendConfig):
    backend: str  # gloo or nccl
    file: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size > 1:
            ray.get(
                [
                    worker_group.execute_single_async(rank, _join_group, backend_config, rank, size)
                    for rank in range(size)
                ]
            )


def _join_group(config: FileRendezvous, rank: int, size: int) -> None:
    import torch.distributed as dist

    store = dist.FileStore(config.file, size)  # type: ignore[attr-defined]
    store.set_timeout(WAIT)  # torch passes its own time-out only to a store that it makes itself
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=size, timeout=WAIT)
