"""Each kind of GPU that torch cannot use, by injecting the error that torch gives for it."""

import pytest
import torch

from czsl_models.core import devices
from czsl_models.errors import InputError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
OLD_GPU = "CUDA error: no kernel image is available for execution on the device\nFor debugging, ..."
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


pytestmark = pytest.mark.usefixtures("_gpus_are_looked_for_again")


@pytest.fixture
def gpus(monkeypatch):
    """Makes torch see a GPU for each fault, or for each None."""

    def pretend(*faults):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(devices, "gpu_fault", lambda number: faults[number])

    return pretend


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (None, "built without CUDA.*install a CUDA build"),
        (OLD_DRIVER, "CUDA 13.0, which needs the NVIDIA driver 580.*torch 2.14 for CUDA 12.6"),
        (OLD_GPU, "no kernels for this GPU.*V100.*torch 2.14 for CUDA 12.6"),
        (BUSY, "busy or unavailable"),
    ],
)
def test_an_unusable_gpu_is_an_error_with_its_remedy(monkeypatch, error, remedy):
    def fail(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: error is not None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    assert devices.best_device() == devices.placed_device(0) == devices.CPU
    with pytest.raises(InputError, match=f"{remedy}.*--gpus-per-worker 0"):
        devices.placed_device(1)
    with pytest.raises(InputError, match=remedy):
        devices.named_device("cuda")


def test_only_the_gpus_that_work_are_taken(gpus, caplog):
    gpus("too old", None, None)
    assert devices.usable_gpus() == [1, 2]
    assert "GPU 0 cannot be used, and is left out: too old" in caplog.text
    assert devices.best_device() == torch.device("cuda", 1)


def test_mps_leaves_the_model_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.named_device("mps") == devices.CPU


@pytest.mark.parametrize("name", ["mps", "mps:0", "xla", "vulkan"])
def test_a_device_that_is_lacking_gets_a_short_message(monkeypatch, name):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="ive cpu") as refusal:
        devices.named_device(name)
    assert len(str(refusal.value)) < 200
