"""The number formats of training and of evaluation."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Computed = TypeVar("Computed")

LEAST_COSINE = 0.999  # of a result in half precision with that in float32

_rounded_copies: dict[torch.dtype, WeakKeyDictionary[nn.Module, dict[object, Any]]] = {}


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """What --train.precision means on this device. Emulating bfloat16 is slower than float32, so auto never does."""
    if precision != "auto":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if _cpu_has_bfloat16() else torch.float32


def has_dtype(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a CPU or a CUDA device computes in this precision without emulating it."""
    if dtype == torch.float16 and device.type == "cuda":
        return True
    return dtype in (torch.float32, training_dtype("auto", device))


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    is_lower = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_lower else None, enabled=is_lower)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The precision of the autocast that is on, or None."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def frozen_dtype(device: torch.device) -> torch.dtype:
    """The precision of frozen blocks whose output could have been cached. Only a GPU follows the present autocast."""
    if device.type == "cpu":
        return torch.float32
    return autocast_dtype(device) or torch.float32


def rounded_copies(module: nn.Module, dtype: torch.dtype) -> dict[object, Any]:
    """Where a frozen module's weights are kept in half precision, until `exact_enough` rejects that precision."""
    return _rounded_copies.setdefault(dtype, WeakKeyDictionary()).setdefault(module, {})


def exact_enough(compute: Callable[[torch.dtype], object], first: torch.dtype, device: torch.device) -> torch.dtype:
    """Choose a precision: `first` if its result is nearly that of float32, and otherwise float32.

    A GPU tries float16 in between.
    """
    if first == torch.float32:
        return first
    candidates = [first]
    if device.type == "cuda" and first != torch.float16:
        candidates.append(torch.float16)
    exact = compute(torch.float32)
    for dtype in candidates:
        if is_nearly_exact(compute(dtype), exact):
            return dtype
        _rounded_copies.pop(dtype, None)  # any that other work still needs are made again
    logging.getLogger(__name__).info("Frozen passes run in float32, since half precision is too coarse here")
    return torch.float32


def without_overflow(compute: Callable[[torch.dtype], Computed], dtype: torch.dtype) -> Computed:
    """Compute in this precision, and again in float32 if the result is too large for float16."""
    result = compute(dtype)
    if dtype == torch.float16 and not all(tensor.isfinite().all() for tensor in _tensors(result)):
        return compute(torch.float32)
    return result


def is_nearly_exact(result: object, exact: object) -> bool:
    """Whether every row of a result has a cosine of at least `LEAST_COSINE` with the same row of the exact one."""
    compared = zip(_tensors(result), _tensors(exact), strict=True)
    cosines = [F.cosine_similarity(rows.flatten(1).float(), exact_rows.flatten(1)) for rows, exact_rows in compared]
    return all((of_rows >= LEAST_COSINE).all() for of_rows in cosines)


def _tensors(value: object) -> list[Tensor]:
    """The matrices of floats in a result, which may be a tensor, or tuples and dataclasses of them."""
    if isinstance(value, Tensor):
        return [value] if value.is_floating_point() and value.ndim > 1 else []
    if is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return []


@contextmanager
def without_tf32() -> Iterator[None]:
    """Run convolutions in full float32. By default, a GPU rounds their inputs to 10 bits (TF32)."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def _cpu_has_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # older releases of torch
        return bool(torch.cpu._is_avx512_bf16_supported())
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
