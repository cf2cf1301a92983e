"""Going on when memory runs out, with the fault injected."""

import pytest
import torch

from czsl_models.core.out_of_memory import fallbacks
from czsl_models.saved.model import load_model
from czsl_models.training.loop import Reporter, train, train_without_validation


def with_room_for(pictures, model, from_pass=0):
    """It needs recomputation, and then fits this many pictures. It fails when its gradients are half made."""
    passes = []

    def after_forward(running, arguments, losses):
        passes.append(None)
        if len(passes) > from_pass and (len(arguments[0].samples) > pictures or not running.settings.train.recompute):
            (losses["loss"] / 2).backward()
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    model.register_forward_hook(after_forward)
    return model


@pytest.mark.parametrize(("pictures", "passes"), [(8, 1), (2, 4)])
def test_training_goes_on_to_the_same_weights(make_model, dataset, caplog, pictures, passes):
    plain, short = make_model({"epochs": 1}), with_room_for(pictures, make_model({"epochs": 1}), from_pass=2)
    _, trained = (train_without_validation(model, dataset.splits["train"]) for model in (plain, short))
    torch.testing.assert_close(short.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)
    assert (trained.settings.train.recompute, trained.settings.train.accumulation) == (True, passes)
    assert short.settings == plain.settings
    assert "memory ran out, so training goes on with --train.recompute" in caplog.text
    assert "changes" not in caplog.text


def test_later_epochs_train_and_validate_in_the_right_modes(make_model, dataset, tmp_path):
    changes = {"epochs": 2, "model": {"name": "troika", "rank": 4}}
    plain, short = make_model(changes | {"train.recompute": True}), with_room_for(8, make_model(changes))
    splits = dataset.splits["train"], dataset.splits["val"]
    wanted, found = (train(model, *splits, tmp_path, Reporter())[-1] for model in (plain, short))
    assert found.losses == pytest.approx(wanted.losses, rel=0.2)  # the failed pass moved the batch statistics
    assert not any(module.training for module in short.modules())
    assert load_model(tmp_path, short.device).model.settings == plain.settings


def test_a_model_whose_update_depends_on_accumulation_is_warned_of(make_model, dataset, caplog):
    model = with_room_for(4, make_model({"epochs": 1, "model": {"name": "troika", "rank": 4}}))
    train_without_validation(model, dataset.splits["train"])
    recomputing, accumulating = caplog.messages
    assert "changes" not in recomputing
    assert accumulating.endswith("--train.accumulation 2. That changes this model's dropout masks and batch statistics")


@pytest.mark.parametrize(
    ("pictures", "changes"),
    [(0, {}), (2, {"train.recompute": True}), (8, {"train.accumulation": 2}), (8, {"train.prompt_memory": 1})],
)
def test_it_fails_if_nothing_fits_or_the_user_has_chosen(make_model, dataset, pictures, changes):
    with pytest.raises(torch.OutOfMemoryError):
        train_without_validation(with_room_for(pictures, make_model(changes)), dataset.splits["train"])


def test_the_last_fallback_has_one_picture_in_each_workers_pass(make_model):
    settings = make_model({"train.batch_size": 9}).settings.flat()
    assert [each["train.accumulation"] for each in fallbacks(settings, workers=2)] == [1, 2, 4, 8]
