import numpy as np
import pytest
import torch

from czsl_models.core.precision import training_dtype
from czsl_models.errors import DivergedError
from czsl_models.training.batches import Batches
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Reporter, train, validate
from czsl_models.training.update import FIRST_LOSS_SCALE, Updater

HALF = {"train.precision": "float16"}


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 9), torch.bfloat16)], ids=["T4", "L4"])
def test_a_gpu_without_bfloat16_gets_float16(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert training_dtype("auto", torch.device("cuda")) == dtype


def stepper(model, dataset):
    updater, passes = Updater(model.train(), 100), Batches(model, dataset.splits["train"]).passes(np.arange(8), 1)
    return updater, lambda number: updater.step(number, passes)


def test_the_loss_scale_is_taken_out_of_the_gradients(make_model, dataset):
    def gradients(changes):
        stepper(model := make_model({"train.clip_norm": None, **changes}), dataset)[1](0)
        return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])

    assert (gradients(HALF) - gradients({})).norm() < 0.05 * gradients({}).norm()


def test_an_overflow_skips_its_step_and_only_endless_ones_are_divergence(make_model, dataset):
    updater, step = stepper(model := make_model(HALF), dataset)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    model.log_tau.register_hook(lambda gradient: gradient + torch.inf)
    step(0)
    updater.check_finite()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    resumed = Updater(model, 100)
    resumed.restore(updater.state())
    assert resumed.state()["loss scaler/scale"] == FIRST_LOSS_SCALE / 2
    with pytest.raises(DivergedError, match="precision float32"):
        list(map(step, range(1, 50)))


def test_float16_resumes_to_the_weights_of_an_unbroken_training(make_model, dataset, tmp_path):
    splits, unbroken, resumed = (dataset.splits["train"], dataset.splits["val"]), make_model(HALF), make_model(HALF)
    train(unbroken, *splits, tmp_path, Reporter())
    assert len(train(resumed, *splits, tmp_path, Reporter(), latest_checkpoint(tmp_path))) == 1
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_an_epochs_validation_has_the_training_precision_and_a_later_one_float32(make_model, dataset, tmp_path):
    model, seen = make_model({"epochs": 1, "train.precision": "bfloat16"}), set()
    embed = model.embed

    def watched(inputs):
        seen.add((torch.is_autocast_enabled("cpu"), torch.backends.cudnn.conv.fp32_precision))
        return embed(inputs)

    model.embed, before = watched, torch.backends.cudnn.conv.fp32_precision
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    assert seen == {(True, "ieee")}
    seen.clear()
    validate(model, dataset.splits["val"])
    assert seen == {(False, "ieee")}
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
