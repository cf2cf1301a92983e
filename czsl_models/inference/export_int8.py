"""Rounding a graph's weights to 8 bits. Its activations keep their range, since a transformer's have outliers."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir
from onnx_ir.convenience import get_const_tensor, replace_nodes_and_values
from onnx_ir.passes.common import RemoveUnusedNodesPass

BITS, BLOCK = 8, 32  # so many inputs of a product share a scale. A narrower layer is left as it is
DOMAIN = "com.microsoft"  # of MatMulNBits
ZERO_POINT = 128  # its default

Rounding = Callable[[onnx_ir.Graph, onnx_ir.Node, np.ndarray], list[onnx_ir.Node]]


def round_weights(model: onnx_ir.Model) -> None:
    """Of every matrix product and convolution.

    ONNX Runtime's quantiser is not used: it skips Gemm and Conv, and importing it changes the root logger.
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
    tensor, node = get_const_tensor(value), value.producer()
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
