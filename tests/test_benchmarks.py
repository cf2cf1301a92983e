"""The benchmarks' baselines do the same work as czsl, and the command runs. Nothing here is timed."""

import json
import sys

import numpy as np
import pytest
import torch

from czsl_models.core.model_config import MODELS
from czsl_models.training.batches import Batches
from experiments.benchmarks.plain import PlainEva, plain_auc
from experiments.benchmarks.plain_methods import PlainCams, PlainTroika
from experiments.benchmarks.setting import Setting
from experiments.benchmarks.siglip import cached_step, features
from tests.models.evaluation.test_metrics import EXPECTED, GOLDEN
from tests.platform.commands import CHECKOUT, run
from tests.small import CPU, shake


@pytest.mark.parametrize(
    ("plain_class", "changes"),
    [
        (PlainEva, {}),
        (PlainEva, {"train.prompt_memory": 1e-9, "train.recompute": True}),
        (PlainTroika, {"model": {"name": "troika"}}),
        (PlainCams, {"model": {"name": "cams", "image_blocks": 1}, "pictures.rotation": 5}),
    ],
)
def test_a_plain_model_has_the_same_losses_and_gradients(make_model, dataset, plain_class, changes):
    ours = shake(make_model(changes))
    plain = plain_class(ours.settings, ours.vocabulary, CPU).eval()
    plain.load_state_dict(ours.state_dict())
    batch = Batches(ours, dataset.splits["train"]).load(np.arange(8), 1)
    losses = [model(batch) for model in (ours, plain)]
    torch.testing.assert_close(*losses)
    for each in losses:
        each["loss"].backward()
    for fast, slow in zip(ours.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(fast.grad, slow.grad, atol=1e-4 * slow.grad.abs().max().item() + 1e-6, rtol=0)


def test_the_plain_metric_is_the_fields():
    case = "09-open-test-top1"
    arrays = {key: torch.tensor(np.load(GOLDEN / f"{case}.npz")[key]) for key in ("scores", "labels", "seen")}
    assert plain_auc(**arrays) == pytest.approx(EXPECTED[case]["auc"], abs=1e-3)


def pair_lists(folder):
    for name in ("mit-states", "ut-zappos", "cgqa"):
        (folder / name).mkdir()
        for split, pairs in {"train": "a x\nb y\nc z\na z\n", "val": "a x\na y\n", "test": "b y\nb x\n"}.items():
            (folder / name / f"{split}_pairs.txt").write_text(pairs)
    return folder


def test_the_command_gives_each_ratio_with_its_timings(clip, tmp_path):
    pair_lists(tmp_path)
    names = ["prompts", "open-prompts", "step", "cgqa-step", "workers", "metrics", "intervals", "open-world", "audit"]
    names += ["scen", "recipes", "host-batch", "troika-step", "cams-step", "troika-memory", "troika-open-world"]
    names += ["help"]  # the others take minutes to start Ray, or have a test of their own
    flags = ["--splits", tmp_path, "--backbone", clip, "--scale", 0.005, "--repeats", 2, "--json", "--only", *names]
    results = json.loads(run(sys.executable, "-m", "experiments.benchmarks", *flags, cwd=CHECKOUT)[0])["results"]
    assert list(dict.fromkeys(result["benchmark"] for result in results)) == names
    baseline, ours = (results[0]["timings"][side]["seconds"] for side in ("baseline", "czsl"))
    assert results[0]["values"] == [baseline[0] / ours[0], baseline[1] / ours[1]]
    assert [result["values"] for result in results if result["benchmark"] == "help"] == [[0, 0], [0, 0]]


def test_the_siglip_benchmarks_run(siglip, tmp_path):
    results = [*features(setting := Setting(pair_lists(tmp_path), siglip, 2, 0.1, CPU)), *cached_step(setting)]
    assert [(result.measure, len(result.values)) for result in results] == [
        ("transformers / czsl", 2),
        ("transformers / czsl", 2),
        ("uncached / cached", 2),
    ]


def test_the_gpu_check_runs_without_ray():
    code = (
        "import runpy, sys; sys.modules['ray'] = None; runpy.run_module('experiments.gpu_check', run_name='__main__')"
    )
    found = json.loads(run(sys.executable, "-c", code, "--json", cwd=CHECKOUT)[0])
    assert [each["model"] for each in found["models"]] == list(MODELS)
    assert len(found["step"]["values"]) == 3
    assert (found["waiting"] is not None) == torch.cuda.is_available()
