"""The workers that train one model together, and layers that give the same result for any number of them.

Without a process group, this process is the only worker.
"""

from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.core.devices import send
from czsl_models.data.store import Rows

Items = TypeVar("Items", bound=np.ndarray | Rows)


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def share(items: Items) -> Items:
    """This worker's contiguous slice of the items, which may be empty."""
    return cast(Items, items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()])


def gather(rows: Tensor) -> Tensor:
    """Every worker's rows, in the order of the slices that `share` gave."""
    if size() == 1:
        return rows
    parts = [torch.empty(0)] * size()
    dist.all_gather_object(parts, rows.cpu())
    return torch.cat(parts).to(rows.device)


def total(value: Tensor) -> Tensor:
    """Sum a tensor over all workers, in place."""
    if size() > 1:
        dist.all_reduce(value)
    return value


def total_with_gradient(value: Tensor) -> Tensor:
    """Sum a tensor over all workers, and sum its gradient likewise."""
    summed: Tensor = _AllReduce.apply(value)
    return summed


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Give every worker the first worker's values."""
    if size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def gather_with_gradient(rows: Tensor, places: Tensor, count: int) -> Tensor:
    """Gather all workers' rows into [count, width], each at its `places`, keeping their gradients."""
    return total_with_gradient(rows.new_zeros(count, rows.shape[1]).index_copy(0, places, rows))


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(context: object, value: Tensor) -> Tensor:
        return total(value.clone())

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return total(gradient.clone(memory_format=torch.contiguous_format))


class SharedDropout(nn.Module):
    """Dropout for a tensor that all pictures of an update share, such as a table of words.

    It uses the same mask on every worker and in every pass of an update, which `nn.Dropout` does not.

    Args:
        p: The probability with which each value is dropped in training.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.seed = 0

    def forward(self, table: Tensor) -> Tensor:
        if not (self.training and self.p):
            return table
        kept = torch.rand(table.shape, generator=torch.Generator().manual_seed(self.seed)) >= self.p
        return table * send(kept, table.device) / (1 - self.p)


def seed_shared_dropout(model: nn.Module, update: np.random.SeedSequence) -> None:
    modules = [module for module in model.modules() if isinstance(module, SharedDropout)]
    for module, stream in zip(modules, update.spawn(len(modules)), strict=True):
        module.seed = int(stream.generate_state(1)[0])


class BatchNorm(nn.BatchNorm1d):
    """Normalises features [batch, width] in float32, over the pictures of all workers.

    Torch's `SyncBatchNorm` does that only on GPUs. A batch of one picture uses the running statistics.
    """

    def forward(self, features: Tensor) -> Tensor:
        assert self.running_mean is not None
        assert self.running_var is not None
        features = features.float()
        if not self.training or features.shape[0] * size() == 1:
            return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        count = total(features.new_full((), len(features)))
        mean = total_with_gradient(features.sum(0)) / count
        variance = total_with_gradient((features - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum or 0)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum or 0)
        return (features - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
