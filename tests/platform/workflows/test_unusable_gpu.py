"""A machine whose driver lists a GPU, but is too old for torch."""

import os

import pytest
import torch

from czsl_models.core import devices
from czsl_platform.cli.main import main

REMEDY = "needs the NVIDIA driver 580"
pytestmark = pytest.mark.usefixtures("_gpus_are_looked_for_again")


@pytest.fixture(autouse=True)
def _old_driver(tmp_path, monkeypatch):
    ones = torch.ones

    def fail_on_a_gpu(*size, **options):
        if str(options.get("device")).startswith("cuda"):
            raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
        return ones(*size, **options)

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A10'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail_on_a_gpu)


@pytest.mark.parametrize("command", [["train", "probe", "--in-process"], ["sweep", "probe"], ["fit"]], ids=" ".join)
def test_the_remedy_comes_before_any_work_and_a_run_that_asked_for_gpus_stops(command, capsys):
    flags = [*command, *["--data"] * (command != ["fit"]), "no such data"]
    assert main(flags) == 2
    errors = capsys.readouterr().err
    assert errors.count(REMEDY) == 1
    assert errors.index(REMEDY) < errors.index("there is no file or folder")
    assert main([*flags, "--gpus-per-worker", "1"]) == 2
    errors = capsys.readouterr().err
    assert REMEDY in errors
    assert "there is no file or folder" not in errors


def test_prediction_falls_to_the_cpu_with_the_remedy(caplog):
    assert devices.named_device(None) == devices.CPU
    assert REMEDY in caplog.text


def test_a_gpu_that_the_user_hides_is_no_fault(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (devices.best_device(), caplog.text) == (devices.CPU, "")
