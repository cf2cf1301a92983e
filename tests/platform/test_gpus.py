"""Ray's workers and the evaluation actor on real GPUs."""

import json

import pytest
import torch

from tests.platform.commands import CZSL, run


@pytest.mark.parametrize(("workers", "gpus"), [(1, 1), (2, 0.5), (2, 1)], ids=["one", "shared", "nccl"])
def test_a_training_learns_and_is_evaluated(clip, data, tmp_path, workers, gpus):
    if torch.cuda.device_count() < workers * gpus:
        pytest.skip(f"it needs {workers * gpus:g} GPU")
    flags = ["--data", data, "--backbone", clip, "--workers", workers, "--gpus-per-worker", gpus, "--epochs", 10]
    flags += ["--train.batch-size", 8, "--train.learning-rate", 0.003, "--train.recompute", "--json"]
    output, _ = run(*CZSL, "train", "eva", *flags, cwd=tmp_path)
    best, untrained = (json.loads(output)[model]["test"]["closed"]["auc_exact"] for model in ("best", "untrained"))
    assert best > untrained + 20
