"""Tracing a function of pictures into an ONNX graph that takes any number of them."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset20 as op
from torch import Tensor, nn

from czsl_models.core.memory import is_out_of_memory

Function = Callable[[Tensor], dict[str, Tensor]]

INPUT, OUTPUT = "pictures", "probabilities"
TRACED_BATCH = 2  # torch takes an axis of length 1 to be fixed


class FixedBatchError(Exception):
    """The function could be traced for one batch size only."""


class _Graph(nn.Module):
    """Wraps a function. It registers no weights, so the graph gets only the tensors that the function reads."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(pictures).values())


@torch.no_grad()
def trace(function: Function, outputs: list[str], size: int) -> onnx_ir.Model:
    """Trace a function of uint8 pictures [batch, size, size, 3] into an ONNX graph with these outputs."""
    example = torch.zeros(TRACED_BATCH, size, size, 3, dtype=torch.uint8)
    with _quiet():
        program = torch.onnx.export(
            _export(_Graph(function).eval(), example),
            input_names=[INPUT],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=op.version,
            custom_translation_table={torch.ops.aten.logaddexp.default: _logaddexp},
            verbose=False,
        )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    return program.model


def _export(graph: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    """Non-strict tracing runs any Python, but `len(tensor)` fixes its batch size. Strict tracing is then tried."""
    export = partial(torch.export.export, graph, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    try:
        return export(strict=False)
    except Exception as error:  # torch has no public type for it
        if not str(error).startswith("Constraints violated (batch)"):
            raise
    try:
        return export(strict=True)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise FixedBatchError(
            "What it computes depends on the batch's size. If it calls `len(tensor)`, write `tensor.shape[0]` instead."
        ) from None


def _logaddexp(self: Any, other: Any) -> Any:  # torch 2.9 matches these names with its own
    """A stable logaddexp. The exporter's own is log(exp(a) + exp(b)), which underflows for unlikely pairs."""
    high, low = op.Max(self, other), op.Min(self, other)
    return op.Where(op.IsInf(low), high, op.Add(high, op.Softplus(op.Sub(low, high))))


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's logs, warnings and prints. Its errors are still raised."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
