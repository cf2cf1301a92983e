"""The number formats of training and of evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """What --train.precision means on this device. Emulating bfloat16 is slower than float32, so auto never does."""
    if precision != "auto":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if _cpu_has_bfloat16() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    is_lower = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_lower else None, enabled=is_lower)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Run convolutions in full float32. By default, a GPU rounds their inputs to 10 bits (TF32)."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def _cpu_has_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # older releases of torch
        return bool(torch.cpu._is_avx512_bf16_supported())
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
