"""Minimising a smooth loss of a few values, as the calibrations and the stack's weights do."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class _Lbfgs(torch.optim.LBFGS):
    """torch's own `add_param_group` and `zero_grad` import its compiler, which takes seconds. Neither is used."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)


def minimise(loss: Callable[[], Tensor], values: Sequence[Tensor], iterations: int, tolerance: float = 1e-9) -> None:
    """Change some tensors in place, by L-BFGS with a line search.

    Args:
        loss: Computes the loss from the present values.
        values: The tensors to change. One that requires no gradient stays as it is.
        iterations: The most steps that are taken.
        tolerance: It stops once the loss or the values change by less than this.
    """

    def loss_with_gradients() -> Tensor:
        for value in values:
            value.grad = None
        total = loss()
        total.backward()
        return total.detach()

    optimizer: Any = _Lbfgs(values, max_iter=iterations, tolerance_change=tolerance, line_search_fn="strong_wolfe")
    optimizer.step(loss_with_gradients)
