"""Every model on CUDA tensors that have no values. Mixing devices is an error there, as it is on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from czsl_models.core.model import embed_inputs, embed_pairs
from czsl_models.core.model_config import MODELS
from czsl_models.core.precision import autocast
from czsl_models.core.settings import PictureConfig
from czsl_models.eva.network import Eva
from czsl_models.testing.stand_ins import save_clip
from czsl_models.training.batches import Batches, augment
from czsl_models.training.update import Updater
from experiments.benchmarks.counts import count_step
from experiments.benchmarks.fake_cuda import CUDA, Tally, backward, batch_on_cuda, fake_cuda, to_cuda
from experiments.benchmarks.plain import PlainEva
from tests.small import small_model

CASES = {name: {"model": {"name": name}} for name in MODELS} | {
    "cheap eva": {"model.image_blocks": 1, "model.text_blocks": 0, "model.prompts": "fixed"},
    "eva with middle blocks": {"model.image_blocks": 1, "model.middle_blocks": 5},
    "eva in chunks": {"train.recompute": True, "train.prompt_memory": 1e-9},
}


class Reads(TorchFunctionMode):
    """Lists the reads that dispatch no operation on a CPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            self.found.append(function)
        return function(*arguments, **keywords or {})


@pytest.fixture
def fake_mode():
    if torch.__version__ < "2.14" and not torch.cuda.is_available():
        pytest.skip("this torch needs an NVIDIA driver even for fake CUDA tensors")
    return fake_cuda()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_a_step_and_scoring_never_wait_for_the_gpu(case, precision, dataset, tmp_path, fake_mode, monkeypatch):
    changes = {"train.prompt_memory": 1, "train.precision": precision, **CASES[case]}
    model, dtype = small_model(save_clip(tmp_path), dataset, changes), getattr(torch, precision)
    model.prepare(dataset.splits["train"])
    batch = Batches(model, dataset.splits["train"]).load(np.arange(8), 1)
    monkeypatch.setattr("czsl_models.core.model.exact_enough", lambda compute, first, device: first)  # it reads values
    model._frozen_dtypes.clear()
    with fake_mode:
        batches = [replace(batch_on_cuda(batch), objective=objective) for objective in model.objectives()]
        to_cuda(model).train()
        with autocast(CUDA, dtype):
            list(map(model, batches))  # the first step lays out the prompts
        with torch.no_grad():
            candidates, inputs = embed_pairs(model.eval(), dataset.vocabulary.grid()), batch.inputs.to(CUDA)
        with Tally() as step:
            with autocast(CUDA, dtype):
                losses = [model.train()(each)[each.objective] for each in batches]
            for loss in losses if "chunks" not in case else ():  # recomputing needs torch's own engine
                backward(loss)
        with Tally() as scoring, torch.no_grad():
            scores = model.eval().score(embed_inputs(model, inputs), candidates)
    assert step.waits + scoring.waits == []
    assert all(loss.is_cuda and loss.requires_grad for loss in losses)
    assert (scores.device, scores.shape, scores.dtype) == (CUDA, (8, 9), torch.float32)
    if not model.extractor:
        assert max(step.flops, key=step.flops.get) == dtype
        assert scoring.flops[dtype] > 0


def test_a_step_asks_far_less_of_the_gpu_than_a_plain_one(dataset, tmp_path, fake_mode):
    counts = []
    for number, network in enumerate((Eva, PlainEva)):
        model = small_model(save_clip(tmp_path / str(number)), dataset, {"train.prompt_memory": 1})
        counts.append(count_step(network(model.settings, model.vocabulary, model.device), pictures=8))
    ours, plain = counts
    assert ours.operations < 0.9 * plain.operations  # half of these towers' blocks are last ones, which save little
    assert ours.kept_gb < 0.7 * plain.kept_gb


def test_the_imitated_backward_pass_dispatches_the_products_that_torchs_does(make_model, dataset):
    model, tallies = make_model({"model.top_k": 8}).train(), []
    batch = Batches(model, dataset.splits["train"]).load(np.arange(8), 1)
    for run in (backward, torch.Tensor.backward):
        loss = model(batch)["loss"]
        with Tally() as tally:
            run(loss)
        tallies.append(tally)
    assert tallies[0].products == tallies[1].products != {}
    assert tallies[0].kernels == pytest.approx(tallies[1].kernels, rel=0.1)


def test_augmentation_never_waits_for_the_gpu(fake_mode):
    with fake_mode:
        pictures = torch.zeros(2, 3, 8, 8, dtype=torch.uint8, device=CUDA)
        with Tally() as waits:
            views = augment(pictures, PictureConfig(rotation=5, perspective=0.5), [[0], [1]])
    assert (waits.waits, views.device) == ([], CUDA)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_backward_pass_and_the_optimiser_read_no_value(make_model, dataset, precision):
    """On real CPU tensors, since the optimiser needs a real GPU. With K = 8, EVA dispatches no tokens."""
    model = make_model({"model.top_k": 8, "train.precision": precision}).train()
    updater, passes = Updater(model, 4), Batches(model, dataset.splits["train"]).passes(np.arange(8), 1)
    updater.step(0, passes)
    with Tally() as waits, Reads() as reads:
        updater.step(1, passes)
    assert waits.waits + reads.found == []
    with Reads() as reads:
        updater.check_finite()
    assert len(reads.found) == 1


def test_each_kind_of_wait_is_counted(fake_mode):
    with Tally() as reading:
        torch.ones(1).item()
    with fake_mode:
        values = torch.ones(3, device=CUDA)
        with Tally() as moving:
            values.cpu(), torch.ones(3).to(CUDA), values[torch.zeros(2, dtype=torch.long)]
    assert (len(reading.waits), len(moving.waits)) == (1, 3)
