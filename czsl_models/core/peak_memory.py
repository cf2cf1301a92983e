"""Measuring the most memory that some work takes: torch's on a GPU, and the whole process's on a CPU."""

import ctypes
import gc
import re
import sys
from contextlib import suppress
from pathlib import Path

import torch


def reset_peak(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)  # otherwise memory that earlier work has freed would count
        with suppress(OSError):  # some containers forbid it, and the peak is then that of the process's whole life
            Path("/proc/self/clear_refs").write_text("5")


def peak_gb(device: torch.device) -> float | None:
    """Since `reset_peak`. None where the system does not tell."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    status = Path("/proc/self/status").read_bytes() if sys.platform == "linux" else b""
    kilobytes = re.search(rb"VmHWM:\s*(\d+)", status)
    return 1024 * int(kilobytes[1]) / 1e9 if kilobytes else None
