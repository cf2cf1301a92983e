"""Compiling each repeated block by itself, so that all blocks of a tower share one graph."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

MOST_GRAPHS = 256  # of one function. A sweep needs about four for each shape of its adapters

_is_on = False  # not a context variable, since a GPU's backward pass recomputes blocks in another thread
_failed: set[object] = set()


@contextmanager
def compiling(is_on: bool) -> Iterator[None]:
    """Have `run_block` compile during this block, which must hold the backward pass too."""
    global _is_on
    with ExitStack() as stack:
        if is_on:
            from torch._dynamo import config as dynamo  # these take seconds to import
            from torch._functorch import config as autograd

            stack.enter_context(dynamo.patch(recompile_limit=MOST_GRAPHS, optimize_ddp=False))
            # The backward graph is compiled with the forward one, so that its failure is caught there too.
            stack.enter_context(autograd.patch(force_non_lazy_backward_lowering=True, backward_pass_autocast="off"))
        before = _is_on
        _is_on = is_on
        try:
            yield
        finally:
            _is_on = before


def is_compiling() -> bool:
    """Whether what runs now may become a graph, by `compiling` or in an export."""
    return torch.compiler.is_compiling() or _is_on


def run_block(
    function: Callable[..., Tensor], block: object, adapter: object, mask: Tensor | None, x: Tensor
) -> Tensor:
    """Call `function(block, adapter, mask, x)`, and compile it if `compiling` is on.

    One graph serves any number of rows from two up. A single row would need its own, so it runs uncompiled.
    """
    kind = function, type(adapter), x.shape[1:], x.requires_grad
    if not (_is_on and torch.is_grad_enabled()) or x.shape[0] == 1 or kind in _failed:
        return function(block, adapter, mask, x)
    x = x.contiguous()
    torch._dynamo.maybe_mark_dynamic(x, 0)
    if mask is not None:
        torch._dynamo.maybe_mark_dynamic(mask, 0)
    try:
        output: Tensor = _compiled(function)(block, adapter, mask, x)
    except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
        if not _failed:
            reason = str(error).strip().partition("\n")[0]
            logging.getLogger(__name__).warning(f"a block could not be compiled, so it runs as it is: {reason}")
        _failed.add(kind)
        return function(block, adapter, mask, x)
    return output


@cache
def _compiled(function: Callable[..., Tensor]) -> Any:
    return torch.compile(function, fullgraph=True, dynamic=False)
