"""Tracing a function of pictures into an ONNX graph that takes any number of them."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset20 as op
from torch import Tensor, nn

from czsl_models.core.memory import is_out_of_memory

Function = Callable[[Tensor], dict[str, Tensor]]

INPUT = "pictures"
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
    with _step("Tracing the model"):
        traced = _export(_Graph(function).eval(), example)
    with _step("Converting it to ONNX"):
        program = torch.onnx.export(
            traced,
            input_names=[INPUT],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=op.version,
            custom_translation_table={torch.ops.aten.logaddexp.default: _logaddexp},
            optimize=False,
            verbose=False,
        )
    assert program
    with _step("Optimising the graph"):
        program.optimize()
    _without_float64(program.model.graph)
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


def _without_float64(graph: onnx_ir.Graph) -> None:
    """Make every float64 constant, cast and value a float32 one, since many runtimes have no float64."""
    double, single = onnx_ir.DataType.DOUBLE, onnx_ir.DataType.FLOAT

    def narrowed(tensor: onnx_ir.TensorProtocol) -> onnx_ir.TensorProtocol:
        return onnx_ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)

    values = list(graph.initializers.values())
    for node in graph.all_nodes():
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if attribute.type == onnx_ir.AttributeType.TENSOR and attribute.value.dtype == double:
                node.attributes[name] = onnx_ir.AttrTensor(name, narrowed(attribute.value))
            elif name in ("to", "dtype") and attribute.value == double:
                node.attributes[name] = onnx_ir.AttrInt64(name, single)
    for value in values:
        if value.const_value is not None and value.const_value.dtype == double:
            value.const_value = narrowed(value.const_value)
        if value.dtype == double:
            value.dtype = single


def _logaddexp(self: Any, other: Any) -> Any:  # torch 2.9 matches these names with its own
    """A stable logaddexp. The exporter's own is log(exp(a) + exp(b)), which underflows for unlikely pairs."""
    high, low = op.Max(self, other), op.Min(self, other)
    return op.Where(op.IsInf(low), high, op.Add(high, op.Softplus(op.Sub(low, high))))


@contextmanager
def _step(description: str) -> Iterator[None]:
    """Announce a step of the exporter, and silence its own logs, warnings and prints. Its errors are still raised."""
    logging.getLogger(__name__).info(description)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
