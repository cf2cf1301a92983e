"""Which devices torch can really use, moving tensors to them, and measuring their memory."""

import ctypes
import gc
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from socket import gethostname

import torch
from torch import Tensor
from torch.utils import deterministic

from czsl_models.errors import InputError

FILL = "fill_uninitialized_memory"  # a switch that torch's deterministic mode reads
CPU, MPS = torch.device("cpu"), torch.device("mps")
LARGEST_REUSED_BYTES = 32_000_000  # nearly glibc's limit
DRIVERS = {"12": 525, "13": 580}  # the oldest NVIDIA driver for each major release of CUDA
BUILDS = "https://pytorch.org/get-started"
OLDER_BUILD = (
    f"torch 2.14 for CUDA 12.6, the last that has such a build, with its torchvision: {BUILDS}/previous-versions"
)


def gpu_fault(number: int) -> str | None:
    """Why torch cannot run a kernel on this GPU, with the remedy. None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. For an NVIDIA GPU, install a CUDA build: {BUILDS}"
    try:
        torch.ones(1, device=f"cuda:{number}").sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        if "no kernel image" in cause:
            return (
                f"torch {torch.__version__} has no kernels for this GPU. For a recent GPU, install the newest torch. "
                f"For a V100 or an older one, install {OLDER_BUILD}"
            )
        if "driver" in cause:
            cuda = str(torch.version.cuda)
            driver = DRIVERS.get(cuda.partition(".")[0], "a recent one")
            return (
                f"torch is built for CUDA {cuda}, which needs the NVIDIA driver {driver} or newer. "
                f"Install that driver, or with the driver {DRIVERS['12']} or newer, {OLDER_BUILD}"
            )
        return cause
    return None


@cache
def gpu_faults() -> list[str | None]:
    """The fault of each of this machine's GPUs, including one that torch does not see. None if it works."""
    if not torch.cuda.is_available():
        return [gpu_fault(0)] if _driver_lists_a_gpu() else []
    from joblib.externals.loky import ProcessPoolExecutor  # which a CPU need not import

    with ProcessPoolExecutor(1) as process:  # a test holds GPU memory until its process ends
        return list(process.map(gpu_fault, range(torch.cuda.device_count())))


def _driver_lists_a_gpu() -> bool:
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    listed = subprocess.run([program, "-L"], capture_output=True, check=False).stdout
    return listed.startswith(b"GPU") or b"version mismatch" in listed  # after an update, until the machine restarts


@cache
def usable_gpus() -> list[int]:
    """The GPUs that can run a kernel. The first call warns of each other one."""
    for number, fault in enumerate(gpu_faults()):
        if fault:
            logging.getLogger(__name__).warning(f"GPU {number} cannot be used, and is left out: {fault}")
    return [number for number, fault in enumerate(gpu_faults()) if not fault]


def best_device() -> torch.device:
    """Torch's current GPU if it works, or else another that does, or else the CPU."""
    if torch.cuda.is_available():
        current = torch.cuda.current_device()
        if not gpu_fault(current):
            return torch.device("cuda", current)
    usable = usable_gpus()
    return torch.device("cuda", usable[0]) if usable else CPU


def has_mps() -> bool:
    """Whether this is a Mac with a GPU that torch can use."""
    return torch.backends.mps.is_available()


def named_device(name: str | None) -> torch.device:
    """The device for a model. MPS has no float64 and runs only frozen passes, so for mps the model is on the CPU."""
    if str(name).partition(":")[0] == MPS.type:
        if not has_mps():
            raise InputError("this machine has no MPS device, so give cpu, or a cuda one.")
        return CPU
    try:
        device = torch.device(name) if name else best_device()
        fault = gpu_fault(device.index or 0) if device.type == "cuda" else None
        if fault:
            raise RuntimeError(fault)
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        is_unbuilt = isinstance(error, NotImplementedError)  # whose message lists every kernel that torch has
        reason = "this build of torch lacks it" if is_unbuilt else error
        raise InputError(f"the device {name!r} cannot be used ({reason}). Give cpu, or a cuda one.") from None
    return device


def placed_device(gpus: float) -> torch.device:
    """The device for a process that was allocated this many GPUs."""
    device = best_device() if gpus else CPU
    if gpus and device == CPU:
        check_gpu(0)
    return device


def limit_memory(device: torch.device, gpus: float) -> None:
    """Hold this process to its share of a GPU's memory. Ray only counts the shares, and enforces none."""
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(float(gpus), device)


def check_gpu(number: int) -> None:
    if fault := gpu_fault(number):
        raise InputError(f"a GPU of the node {gethostname()} cannot be used: {fault}. --gpus-per-worker 0 uses CPUs.")


@contextmanager
def deterministic_on_cpu(device: torch.device) -> Iterator[None]:
    """Without this, CPU threads add up the gradient of `tensor[indices]` in an order that changes between runs."""
    with ExitStack() as stack:
        if device == CPU and not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.set_deterministic_debug_mode, "default")
            stack.callback(setattr, deterministic, FILL, getattr(deterministic, FILL))
            torch.set_deterministic_debug_mode("warn")
            setattr(deterministic, FILL, False)  # which would only cost time
        yield


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed activations, in place of asking the system for new pages in every block.

    It does so for allocations up to the largest that it has freed. That saves about 7% of a pass on a CPU.
    """
    torch.empty(LARGEST_REUSED_BYTES, dtype=torch.uint8, device=CPU)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without blocking. A plain copy to a GPU would wait for all earlier work there."""
    return tensor.to(device, non_blocking=True)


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
    """The most memory in use since `reset_peak`: torch's on a GPU, and the whole process's on a CPU.

    None where the system does not tell.
    """
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    status = Path("/proc/self/status").read_bytes() if sys.platform == "linux" else b""
    kilobytes = re.search(rb"VmHWM:\s*(\d+)", status)
    return 1024 * int(kilobytes[1]) / 1e9 if kilobytes else None
