"""Every model on CUDA tensors that have no values. Mixing devices is an error there, as it is on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from czsl_models.backbones.towers import Backbone
from czsl_models.core.model_config import MODELS
from czsl_models.core.settings import PictureConfig
from czsl_models.stand_ins import save_clip
from czsl_models.training.augmentation import augment
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from tests.small import small_model

CUDA = torch.device("cuda", 0)
CASES = {name: {"model": {"name": name}} for name in MODELS} | {
    "cheap eva": {"model.image_blocks": 1, "model.text_blocks": 0, "model.prompts": "fixed"},
    "eva with middle blocks": {"model.image_blocks": 1, "model.middle_blocks": 5},
    "eva in chunks": {"train.recompute": True, "train.prompt_memory": 1e-9},
}
aten = torch.ops.aten


class Waits(TorchDispatchMode):
    """Lists the operations for which the host would wait until the GPU has caught up."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
        keywords = keywords or {}
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation is aten.index.Tensor:
            indices = [each for each in arguments[1] if each is not None]
            reads = any(each.dtype == torch.bool or each.device != arguments[0].device for each in indices)
        if operation is aten._to_copy.default and keywords.get("device", arguments[0].device) != arguments[0].device:
            reads = arguments[0].is_cuda or not keywords.get("non_blocking")
        if reads:
            self.found.append(operation)
        return operation(*arguments, **keywords)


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
    return FakeTensorMode(allow_non_fake_inputs=True)


def to_cuda(model):
    """`Module.to` cannot make fake weights."""
    backbones = [each for each in vars(model).values() if isinstance(each, Backbone)]
    towers = [module for backbone in backbones for module in backbone.modules.modules()]
    for module in [*model.modules(), *towers]:
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = tensor.detach().to(CUDA).requires_grad_(tensor.requires_grad)
    model.device = CUDA
    return model


@pytest.mark.parametrize("case", CASES)
def test_a_forward_pass_and_scoring_never_wait_for_the_gpu(case, dataset, tmp_path, fake_mode):
    model = small_model(save_clip(tmp_path), dataset, {"train.prompt_memory": 1, **CASES[case]})
    model.prepare(dataset.splits["train"])
    batch = Batches(model, dataset.splits["train"]).load(np.arange(8), 1)
    with fake_mode:
        tensors = {name: getattr(batch, name).to(CUDA) for name in ("inputs", "states", "objects", "pairs")}
        batches = [replace(batch, objective=objective, **tensors) for objective in model.objectives()]
        list(map(to_cuda(model).train(), batches))  # the first step lays out the prompts
        with torch.no_grad():
            candidates = model.eval().embed_pairs(dataset.vocabulary.grid())
        with Waits() as waits:
            losses = [model.train()(each)[each.objective] for each in batches]
            with torch.no_grad():
                scores = model.eval().score(model.embed(tensors["inputs"]), candidates)
    assert waits.found == []
    assert all(loss.is_cuda and loss.requires_grad for loss in losses)
    assert (scores.device, scores.shape, scores.dtype) == (CUDA, (8, 9), torch.float32)


def test_augmentation_never_waits_for_the_gpu(fake_mode):
    with fake_mode:
        pictures = torch.zeros(2, 3, 8, 8, dtype=torch.uint8, device=CUDA)
        with Waits() as waits:
            views = augment(pictures, PictureConfig(rotation=5, perspective=0.5), [[0], [1]])
    assert (waits.found, views.device) == ([], CUDA)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_backward_pass_and_the_optimiser_read_no_value(make_model, dataset, precision):
    """On real CPU tensors, since autograd needs a real GPU. With K = 8, EVA takes the path that it takes on one."""
    model = make_model({"model.top_k": 8, "train.precision": precision}).train()
    updater, passes = Updater(model, 4), Batches(model, dataset.splits["train"]).passes(np.arange(8), 1)
    updater.step(0, passes)
    with Waits() as waits, Reads() as reads:
        updater.step(1, passes)
    assert waits.found + reads.found == []
    with Reads() as reads:
        updater.check_finite()
    assert len(reads.found) == 1


def test_each_kind_of_wait_is_counted(fake_mode):
    with Waits() as reading:
        torch.ones(1).item()
    with fake_mode:
        values = torch.ones(3, device=CUDA)
        with Waits() as moving:
            values.cpu(), torch.ones(3).to(CUDA), values[torch.zeros(2, dtype=torch.long)]
    assert (len(reading.found), len(moving.found)) == (1, 3)
