"""Running a model on CUDA tensors that have no values, and counting what a GPU would be asked to do."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from czsl_models.backbones.towers import Backbone
from czsl_models.core.model import Batch, Model

AnyModel = TypeVar("AnyModel", bound=Model[Any])

CUDA = torch.device("cuda", 0)
aten = torch.ops.aten
PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)


class Tally(TorchDispatchMode):
    """Counts the operations that are dispatched, and lists those for which the host would wait for the GPU."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: Counter[Any] = Counter()
        self.flops: Counter[torch.dtype] = Counter()  # in matrix products, apart from attention's and convolutions'
        self.products: Counter[tuple[int, int, int]] = Counter()  # of two matrices, by their sizes
        self.waits: list[Any] = []

    @property
    def kernels(self) -> int:
        """The operations that compute something, where a view does not."""
        return sum(
            n
            for operation, n in self.operations.items()
            if not (operation.is_view or operation is aten._unsafe_view.default)
        )

    def __torch_dispatch__(self, operation: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        reads: object = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation is aten.index.Tensor:
            indices = [index for index in arguments[1] if index is not None]
            reads = any(index.dtype == torch.bool or index.device != arguments[0].device for index in indices)
        if operation is aten._to_copy.default and keywords.get("device", arguments[0].device) != arguments[0].device:
            reads = arguments[0].is_cuda or not keywords.get("non_blocking")
        self.waits += [operation] * bool(reads)
        self.operations[operation] += operation.namespace == "aten"
        if operation in PRODUCTS:
            left, right = arguments[-2:]
            self.flops[left.dtype] += 2 * left.numel() * right.shape[-1]
            self.products[left.numel() // max(left.shape[-1], 1), left.shape[-1], right.shape[-1]] += 1
        return operation(*arguments, **keywords)


@contextmanager
def fake_cuda() -> Iterator[None]:
    """Autocast works, and half-precision attention is one fused kernel, as on a GPU."""
    plain = torch.nn.functional.scaled_dot_product_attention

    def attention(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, **options: Any) -> Tensor:
        if q.dtype == torch.float32:
            return plain(q, k, v, attn_mask, **options)
        if attn_mask is not None:
            added = torch.where(attn_mask, 0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
            attn_mask = added.to(q.dtype).expand(*q.shape[:3], -1)
        output: Tensor = aten._scaled_dot_product_efficient_attention(q, k.to(q.dtype), v, attn_mask, True)[0]
        return output

    with ExitStack() as stack:
        stack.enter_context(patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False))
        stack.enter_context(patch("torch.cuda.is_bf16_supported", lambda *_, **__: True))
        stack.enter_context(patch("torch.nn.functional.scaled_dot_product_attention", attention))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield


def to_cuda(model: AnyModel) -> AnyModel:
    """`Module.to` cannot make fake weights. The backbone is moved too, so no other model may use it."""
    backbones = [value for value in vars(model).values() if isinstance(value, Backbone)]
    towers = [module for backbone in backbones for module in backbone.modules.modules()]
    for module in [*model.modules(), *towers]:
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = tensor.detach().to(CUDA).requires_grad_(tensor.requires_grad)  # type: ignore[assignment]
    vars(model).pop("prompt_features", None)  # they are encoded again, on the new device
    model.device = CUDA
    return model


def batch_on_cuda(batch: Batch) -> Batch:
    return replace(batch, **{name: getattr(batch, name).to(CUDA) for name in ("inputs", "states", "objects", "pairs")})


@contextmanager
def kept_bytes() -> Iterator[dict[Any, int]]:
    """Yields the sizes of the storages that autograd keeps, by storage."""
    kept: dict[Any, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        yield kept


@torch.no_grad()
def backward(loss: Tensor) -> None:
    """Call each node of the backward pass in turn, since torch's own engine needs a real GPU. No gradient is stored."""
    inputs: dict[Any, list[Any]] = {}
    waiting: list[Any] = [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in inputs:
            inputs[node] = [source for source, _ in node.next_functions if source]
            waiting += inputs[node]
    gradients: dict[Any, dict[int, Tensor]] = {node: {} for node in inputs} | {loss.grad_fn: {0: torch.ones_like(loss)}}
    for node in reversed(list(TopologicalSorter(inputs).static_order())):
        if not inputs[node] or not (given := gradients.pop(node)):
            continue
        call = getattr(node, "apply", node)  # the first is for a function that is written in Python
        results = call(*map(given.get, range(len(node._input_metadata))))
        for (target, place), gradient in zip(node.next_functions, tree_leaves(results), strict=True):
            if target and gradient is not None:
                wanted, earlier = target._input_metadata[place], gradients[target].get(place)
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                gradients[target][place] = gradient if earlier is None else earlier + gradient
