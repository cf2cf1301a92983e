"""How the workers of a joined cluster find each other: as Ray's own do. Importing this imports torch."""

from dataclasses import replace
from typing import Any

import torch
from ray.train.torch.config import TorchConfig, _TorchBackend


class TcpRendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _TcpBackend


class _TcpBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """NCCL cannot start beside an unusable GPU. With gloo, its worker gets far enough to name the fault."""
        if backend_config.backend == "nccl" and not all(worker_group.execute(_has_cuda)):
            backend_config = replace(backend_config, backend="gloo")
        super().on_start(worker_group, backend_config)


def _has_cuda() -> bool:
    return torch.cuda.is_available()
