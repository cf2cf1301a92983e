"""The graph of an exported model: its outputs and metadata, tracing it into ONNX, and rounding its weights."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.convenience import get_const_tensor, replace_nodes_and_values
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from onnxscript import opset20 as op
from torch import Tensor, nn

from czsl_models.core.out_of_memory import is_out_of_memory
from czsl_models.inference.candidates import Among, Choices, Chooser, Thresholds
from czsl_models.saved.probabilities import ColumnAnswers
from czsl_models.saved.tagging_results import Rules, Threshold
from czsl_models.version import VERSION

METADATA_KEY, METADATA_VERSION = "czsl", 1
PAIRS, UNFAMILIAR, ACCEPTED = "probabilities", "unfamiliar", "accepted"

Function = Callable[[Tensor], dict[str, Tensor]]

INPUT = "pictures"
TRACED_BATCH = 2  # torch takes an axis of length 1 to be fixed

BITS = 8  # of a rounded weight
BLOCK = 32  # so many inputs of a product share a scale. A narrower layer is left as it is
DOMAIN = "com.microsoft"  # of MatMulNBits
ZERO_POINT = 128  # its default

Rounding = Callable[[onnx_ir.Graph, onnx_ir.Node, np.ndarray], list[onnx_ir.Node]]


def label_output(column: int, part: str = "") -> str:
    """The name of a column's probabilities, or of a set's `part`: confidence, chosen or accepted."""
    return f"label_{column}_{part}" if part else f"label_{column}"


@dataclass(frozen=True)
class Outputs:
    """What an exported file gives: its outputs, and the metadata that describes them."""

    chooser: Chooser
    rules: Rules | None  # of a model from a fit or a refit
    precision: float | None

    def of(self, choices: Choices, slack: float = 0.0) -> dict[str, Tensor]:
        """The outputs by name.

        With `slack`, every threshold is lower by so much, and near ties go to the name. That changes only the boolean
        outputs, and tells the check which of them rounding may decide.
        """
        outputs = {}
        log_of_pairs, columns, _ = choices.probabilities
        candidates = self.chooser.candidates
        if len(candidates) == len(self.chooser.first.pairs):
            outputs[PAIRS] = log_of_pairs.exp().float()
        elif len(candidates):
            outputs[PAIRS] = log_of_pairs[:, candidates].exp().float()
        thresholds = None if self.precision is None else self.chooser.thresholds(self.precision)
        if not self.rules:
            return outputs

        if slack:
            choices = self._with_slack(choices, slack)
            thresholds = thresholds and _lowered(thresholds, slack)
        for number, column in enumerate(columns):
            outputs[label_output(number)] = column.probabilities.float()
        if choices.unfamiliar is not None:
            outputs[UNFAMILIAR] = choices.unfamiliar
        if thresholds:
            outputs[ACCEPTED] = choices.accepted(thresholds.answers)
        for number in self.chooser.roles.sets:
            outputs[label_output(number, "chosen")] = choices.probabilities.columns[number].chosen
            outputs[label_output(number, "confidence")] = columns[number].confidence.float()
            if thresholds:
                outputs[label_output(number, "accepted")] = choices.accepted_names(number, thresholds.names[number])
        return outputs

    def metadata(self, among: Among) -> dict[str, object]:
        model = self.chooser.first.model
        candidates = list(map(self.chooser.candidate, self.chooser.candidates.tolist()))
        about = {
            "format_version": METADATA_VERSION,
            "czsl_version": VERSION,
            "model": model.settings.model.name,
            "world": among if isinstance(among, str) else None,
            "size": model.resize.size,
            "shorter_side": model.resize.shorter_side,
            "resample": model.resize.resample,
            "pairs": [(state, obj) for state, obj, _ in candidates],
            "seen": [seen for *_, seen in candidates],
        }
        return about | (self._about_labels(self.rules) if self.rules else {})

    def _about_labels(self, rules: Rules) -> dict[str, object]:
        def listed(thresholds: list[Threshold]) -> list[tuple[float, float]]:
            if not self.chooser.has_every_pair:
                return []
            return [(threshold.bound / 100, threshold.probability) for threshold in thresholds]

        labels: list[dict[str, object]] = [
            {
                "header": column.header,
                "kind": column.kind,
                "output": label_output(number),
                "names": column.names,
                "thresholds": listed(rules.thresholds[number]),
            }
            for number, column in enumerate(self.chooser.columns)
        ]
        for number, of_names in zip(self.chooser.roles.sets, rules.name_thresholds, strict=True):
            labels[number]["name_thresholds"] = list(map(listed, of_names))
        return {"labels": labels, "pair_thresholds": listed(rules.thresholds[-1]), "precision": self.precision}

    def _with_slack(self, choices: Choices, slack: float) -> Choices:
        assert self.rules
        columns = list(choices.probabilities.columns)
        for number, calibration in zip(self.chooser.roles.sets, self.rules.sets, strict=True):
            answers = columns[number]
            is_tied = _is_tied(answers, abs(slack), is_joint=calibration.interactions is not None)
            columns[number] = answers._replace(chosen=torch.where(is_tied, slack > 0, answers.chosen))
        familiarity = None if choices.familiarity is None else choices.familiarity + slack
        return Choices(choices.probabilities._replace(columns=columns), familiarity)


def _lowered(thresholds: Thresholds, slack: float) -> Thresholds:
    of_names = {column: [least - slack for least in of_set] for column, of_set in thresholds.names.items()}
    return Thresholds([least - slack for least in thresholds.answers], of_names)


def _is_tied(answers: ColumnAnswers, slack: float, is_joint: bool) -> Tensor:
    """[pictures, names]: whether an answer with this name may be as likely as one without it.

    Where whole subsets compete, the name's presence and its absence must then each be as likely as the best subset.
    """
    confidence = answers.confidence[:, None]
    doubt = torch.minimum(answers.probabilities, 1 - answers.probabilities)
    return (doubt >= (confidence if is_joint else 0.5) - slack) & (confidence > 0)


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


def round_weights(model: onnx_ir.Model) -> None:
    """Round the weights of every matrix product and convolution to 8 bits.

    The activations stay as they are, since a transformer's have outliers. ONNX Runtime's quantiser is not used: it
    skips Gemm and Conv, and importing it changes the root logger.
    """
    roundings: dict[str, Rounding] = {"MatMul": _product, "Gemm": _product, "Conv": _convolution}
    graph = model.graph
    for node in list(graph):
        weights = _constant(node.inputs[1]) if node.op_type in roundings else None
        if weights is None or weights.ndim < 2 or min(weights.shape[:2]) < BLOCK:
            continue
        nodes = roundings[node.op_type](graph, node, weights)
        if nodes:
            replace_nodes_and_values(graph, node, [node], nodes, node.outputs, nodes[-1].outputs)
    model.opset_imports[DOMAIN] = 1
    RemoveUnusedNodesPass()(model)


def _constant(value: onnx_ir.Value | None) -> np.ndarray | None:
    """None if it depends on the pictures. The optimiser leaves large weights behind a Split or a Transpose."""
    assert value is not None
    tensor = get_const_tensor(value)
    node = value.producer()
    if tensor is not None:
        return tensor.numpy()
    if node is None or node.op_type not in ("Split", "Transpose"):
        return None
    whole = _constant(node.inputs[0])
    if whole is None:
        return None
    if node.op_type == "Transpose":
        return whole.transpose(node.attributes.get_ints("perm"))
    axis = node.attributes.get_int("axis", 0)
    lengths = [part.shape.numpy()[axis] for part in node.outputs]  # type: ignore[union-attr]
    return np.split(whole, np.cumsum(lengths)[:-1], axis)[node.outputs.index(value)]


def _product(graph: onnx_ir.Graph, node: onnx_ir.Node, weights: np.ndarray) -> list[onnx_ir.Node]:
    """A MatMulNBits, and the sum with any bias. There are none for a product that is no plain linear layer."""
    attributes = node.attributes
    is_scaled = any(attributes.get_float(factor) not in (None, 1) for factor in ("alpha", "beta"))
    if weights.ndim != 2 or attributes.get_int("transA") or is_scaled:
        return []
    matrix = weights if attributes.get_int("transB") else weights.T
    outputs, inputs = matrix.shape
    blocks = np.pad(matrix, [(0, 0), (0, -inputs % BLOCK)]).reshape(outputs, -1, BLOCK)
    rounded, scales = _rounded(blocks)
    product = onnx_ir.node(
        "MatMulNBits",
        [node.inputs[0], *_stored(graph, node, (rounded + ZERO_POINT).astype(np.uint8), scales)],
        {"K": inputs, "N": outputs, "bits": BITS, "block_size": BLOCK},
        domain=DOMAIN,
    )
    bias = node.inputs[2:]
    return [product, onnx_ir.node("Add", [*product.outputs, *bias])] if bias else [product]


def _convolution(graph: onnx_ir.Graph, node: onnx_ir.Node, weights: np.ndarray) -> list[onnx_ir.Node]:
    """The same convolution, whose weights are restored from 8 bits."""
    rounded, scales = _rounded(weights.reshape(-1, math.gcd(BLOCK, weights[0].size)))
    blocks = onnx_ir.node("DequantizeLinear", _stored(graph, node, rounded.astype(np.int8), scales), {"axis": 0})
    shape = onnx_ir.node("Constant", [], {"value_ints": list(weights.shape)})
    restored = onnx_ir.node("Reshape", [*blocks.outputs, *shape.outputs])
    pictures, _, *bias = node.inputs
    return [blocks, shape, restored, onnx_ir.node("Conv", [pictures, *restored.outputs, *bias], node.attributes)]


def _rounded(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers from -127 to 127, and a scale for each row of the last axis."""
    scales = np.abs(weights).max(-1).clip(np.finfo(np.float32).eps) / np.iinfo(np.int8).max
    return np.rint(weights / scales[..., None]), scales


def _stored(graph: onnx_ir.Graph, node: onnx_ir.Node, rounded: np.ndarray, scales: np.ndarray) -> list[onnx_ir.Value]:
    values = []
    for part, array in {"int8": rounded, "scales": scales}.items():
        values.append(onnx_ir.val(f"{node.outputs[0].name}_{part}", const_value=onnx_ir.tensor(array)))
        graph.register_initializer(values[-1])
    return values
