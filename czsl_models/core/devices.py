"""Which devices torch can really use, and moving tensors to them."""

import logging
from functools import cache
from socket import gethostname

import torch
from joblib.externals.loky import ProcessPoolExecutor
from torch import Tensor

from czsl_models.errors import InputError

CPU = torch.device("cpu")
DRIVERS = {"12": 525, "13": 580}  # the oldest NVIDIA driver for each major release of CUDA
BUILDS = "https://pytorch.org/get-started"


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
                f"torch {torch.__version__} has no kernels for this GPU. Install the build for CUDA 12.6 for a V100 "
                f"or an older GPU, or the newest build for a newer one: {BUILDS}"
            )
        if "driver" in cause:
            cuda = str(torch.version.cuda)
            driver = DRIVERS.get(cuda.partition(".")[0], "a recent one")
            return (
                f"torch is built for CUDA {cuda}, which needs the NVIDIA driver {driver} or newer. "
                f"Install that driver, or a build of torch for an older CUDA: {BUILDS}"
            )
        return cause
    return None


@cache
def usable_gpus() -> list[int]:
    """The GPUs that can run a kernel. A subprocess tests them, since a test holds GPU memory until exit."""
    if not torch.cuda.is_available():
        return []
    with ProcessPoolExecutor(1) as process:
        faults = dict(enumerate(process.map(gpu_fault, range(torch.cuda.device_count()))))
    for number in filter(faults.get, faults):
        logging.getLogger(__name__).warning(f"GPU {number} is left out: {faults[number]}")
    return [number for number, fault in faults.items() if not fault]


def best_device() -> torch.device:
    """Torch's current GPU if it works, or else another that does, or else the CPU."""
    gpus = [torch.cuda.current_device(), *range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return next((torch.device("cuda", number) for number in gpus if not gpu_fault(number)), CPU)


def named_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name) if name else best_device()
        if device.type == "cuda" and (fault := gpu_fault(device.index or 0)):
            raise RuntimeError(fault)
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"the device {name!r} cannot be used ({error}). Give cpu, or a cuda one.") from None
    return device


def placed_device(gpus: float) -> torch.device:
    """The device for a process that was allocated this many GPUs."""
    device = best_device() if gpus else CPU
    if gpus and device == CPU:
        check_gpu(0)
    return device


def check_gpu(number: int) -> None:
    if fault := gpu_fault(number):
        raise InputError(f"a GPU of the node {gethostname()} cannot be used: {fault}. --gpus-per-worker 0 uses CPUs.")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without blocking. A plain copy to a GPU would wait for all earlier work there."""
    return tensor.to(device, non_blocking=True)
