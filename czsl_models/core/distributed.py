"""The workers that train one model together. Without a process group, this process is the only one."""

from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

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
    if size() > 1:
        dist.all_reduce(value)
    return value


def total_with_gradient(value: Tensor) -> Tensor:
    """Sum a tensor over all workers, and sum its gradient likewise."""
    summed: Tensor = _AllReduce.apply(value)
    return summed


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if size() > 1 else ():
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
