"""Most of these trace the graphs and run them as they are, since generating their code takes a minute."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from czsl_models.backbones import compiling
from czsl_models.core.model_config import register_model
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from tests.own_model import PARTS, defined
from tests.small import shake


@pytest.fixture
def use_backend(monkeypatch):
    def use(backend):
        monkeypatch.setattr(
            compiling, "_compiled", cache(partial(torch.compile, backend=backend, fullgraph=True, dynamic=False))
        )
        return backend

    monkeypatch.setattr(compiling, "_failed", set())
    yield use
    torch.compiler.reset()


@pytest.fixture
def step(make_model, dataset):
    def loss_and_gradients(changes, pictures=8):
        flat = make_model(changes).settings.flat()
        model = make_model(changes | {key: 0 for key in flat if key.endswith("dropout")})
        shake(model, 0.03).train()
        passes = Batches(model, dataset.splits["train"]).passes(np.arange(pictures), 1)
        losses = Updater(model, 4)._gradients("loss", 0, passes)
        return losses, {name: each.grad for name, each in model.named_parameters() if each.grad is not None}

    return loss_and_gradients


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"train.recompute": True, "train.prompt_memory": 2e-4},
        {"model": {"name": "troika"}},
        {"model": {"name": "cams"}},
    ],
    ids=["eva", "eva recomputed", "troika", "cams"],
)
def test_blocks_compile_whole_and_once_and_give_the_plain_step(step, use_backend, changes, monkeypatch):
    monkeypatch.setattr("czsl_models.prompts.encoder.PrefixTree.pack.__func__.__defaults__", (12,))
    counter = use_backend(CompileCounterWithBackend("aot_eager"))
    torch.testing.assert_close(step(changes | {"train.compile": True}), step(changes), atol=1e-4, rtol=1e-3)
    graphs = counter.frame_count
    step(changes | {"train.compile": True, "seed": 1, "train.prompt_memory": 3e-4}, pictures=5)  # another trial
    step(changes | {"train.compile": True}, pictures=1)
    assert 0 < graphs == counter.frame_count <= 3
    assert not compiling._failed


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_in_half_precision_the_compiled_step_is_near_the_plain_one_in_float32(step, use_backend, backend):
    use_backend(backend)
    (losses, found), (exact, wanted) = step({"train.compile": True, "train.precision": "bfloat16"}), step({})
    torch.testing.assert_close(losses["loss"], exact["loss"], rtol=0.02, atol=0)
    for kind in ("router", "down", "up"):
        ours, own = (
            torch.cat([each[name].flatten() for name in wanted if name.endswith(kind)]) for each in (found, wanted)
        )
        assert torch.cosine_similarity(ours, own, 0) > 0.98
    assert not compiling._failed


def test_a_users_own_experts_and_router_compile(step, use_backend):
    use_backend("aot_eager")
    own = {"model": {"name": register_model(defined(PARTS, "MyEva"))}}
    torch.testing.assert_close(step(own | {"train.compile": True}), step(own), atol=1e-4, rtol=1e-3)
    assert not compiling._failed


def test_a_failure_to_compile_falls_back_with_one_warning(step, use_backend, caplog):
    def failing(graph, inputs):
        raise RuntimeError("no C compiler")

    use_backend(failing)
    changes = {"train.recompute": True}
    torch.testing.assert_close(step(changes | {"train.compile": True}), step(changes))
    assert caplog.text.count("could not be compiled") == 1


@pytest.mark.slow
def test_generated_code_gives_the_plain_step(step, use_backend):
    use_backend("inductor")
    torch.testing.assert_close(step({"train.compile": True}), step({}), atol=1e-4, rtol=1e-3)
    assert not compiling._failed
