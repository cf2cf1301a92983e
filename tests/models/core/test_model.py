"""A model's settings are complete before it is constructed, and never change."""

from contextlib import contextmanager

import pytest
import torch

from czsl_models.backbones import load
from czsl_models.core.model_config import register_model
from czsl_models.eva.network import Eva
from czsl_models.evaluation.assessor import Assessor
from czsl_models.saved.model import SavedModel
from czsl_models.training.loop import Reporter, train
from tests.small import small_model


class Watched(Eva):
    """It refuses new settings, and runs out of memory unless it recomputes."""

    def __init__(self, settings, vocabulary, device):
        super().__init__(settings, vocabulary, device)
        self.given = settings

    def __setattr__(self, name, value):
        assert name != "settings" or not hasattr(self, name)
        super().__setattr__(name, value)

    def forward(self, batch):
        if not self.settings.train.recompute:
            raise MemoryError
        return super().forward(batch)


def test_no_backbone_fallback_or_tuning_changes_a_models_settings(siglip, dataset, tmp_path):
    model = small_model(siglip, dataset, {"model": {"name": register_model(Watched), "rank": 4}, "epochs": 1})
    assert model.given.model.prompts == "fixed"
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    assessor, variant = Assessor(SavedModel(model, {}), dataset), model.settings.replace({"model.fusion_weight": 0.1})
    assessor.tune([variant], None)
    assert model.settings is model.given
    assert assessor.saved.model.settings == variant


def test_a_copy_with_other_settings_shares_the_weights(make_model):
    model = make_model()
    copied = model.with_settings(model.settings.replace({"model.fusion_weight": 0}))
    assert (model.config.fusion_weight, copied.config.fusion_weight) == (0.5, 0)
    assert list(map(id, copied.parameters())) == list(map(id, model.parameters()))


def test_the_backbone_is_loaded_once_for_both_the_defaults_and_the_model(clip, dataset, monkeypatch):
    loads, plain = [], load._load
    monkeypatch.setattr(load, "_load", lambda *arguments: loads.append(arguments) or plain(*arguments))
    small_model(clip, dataset, {"pictures.size": 56})  # a size that no other model holds
    assert len(loads) == 1


@pytest.mark.parametrize(("precision", "error", "used"), [("bfloat16", 0, 1), ("bfloat16", 1, 0), ("float32", 0, 0)])
def test_a_gpu_checks_half_precision_once_for_each_kind_of_frozen_work(make_model, monkeypatch, precision, error, used):
    model, active = make_model({"train.precision": precision}), []
    model.device = torch.device("cuda")

    @contextmanager
    def autocast(device, dtype):
        active.append(dtype)
        yield

    def work():
        return torch.tensor([[1.0, error * (active[-1] != torch.float32)]])

    monkeypatch.setattr("czsl_models.core.model.autocast", autocast)
    model.frozen_pass("pictures", work)
    active.clear()
    assert model.frozen_pass("pictures", work).tolist() == [[1, 0]]
    assert active == [[torch.float32, torch.bfloat16][used]]
