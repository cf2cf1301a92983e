"""The workers that train one model together. Without a process group, this process is the whole team."""

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def share(items: np.ndarray) -> np.ndarray:
    """This worker's run of the items, which may be empty."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def gather(rows: Tensor) -> Tensor:
    """Every worker's rows, in the order that `share` dealt them."""
    if size() == 1:
        return rows
    parts = [torch.empty(0)] * size()
    dist.all_gather_object(parts, rows.cpu())
    return torch.cat(parts).to(rows.device)


def total(value: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(value)
    return value


def pool(rows: Tensor, places: Tensor, count: int) -> Tensor:
    """[count, width], with each worker's rows at its `places`. Each gets the team's gradient for its rows."""
    pooled: Tensor = _Total.apply(rows.new_zeros(count, rows.shape[1]).index_copy(0, places, rows))
    return pooled


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: object, value: Tensor) -> Tensor:
        return total(value.clone())

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return total(gradient.clone(memory_format=torch.contiguous_format))
