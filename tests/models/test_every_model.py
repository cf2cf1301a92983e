"""The suite that every model passes. `training/test_update.py` trains each on two workers."""

import pytest
import torch

from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.scoring import embed_split
from czsl_models.saving import load_model
from czsl_models.settings import MODELS
from czsl_models.training.loop import Reporter, train, validate
from tests.small import CPU


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


def fit(model, dataset, folder):
    return train(model, dataset.splits["train"], dataset.splits["val"], folder, Reporter())


def test_it_learns_a_small_task_unless_it_has_nothing_to_train(name, make_model, dataset, tmp_path):
    model = make_model(
        {"model": {"name": name}, "epochs": 12, "train.learning_rate": 0.03 if name == "probe" else 0.003}
    )
    before = validate(model, dataset.splits["val"])
    after = fit(model, dataset, tmp_path)[-1].val
    assert after == before if name == "zero-shot" else after.seen > before.seen + 25


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_reloads_to_the_same_float32_scores(name, precision, make_model, dataset, tmp_path):
    def scores(model):
        return model.score(embed_split(model, dataset.splits["test"]), model.embed_pairs(dataset.splits["test"].pairs))

    model = make_model({"model": {"name": name}, "epochs": 1, "train.precision": precision})
    fit(model, dataset, tmp_path)
    assert scores(model).dtype == torch.float32
    assert torch.equal(scores(load_model(tmp_path, CPU).model), scores(model))


def test_it_judges_every_unseen_pairs_feasibility(name, make_model):
    model = make_model({"model": {"name": name}})
    table = feasibility(model.name_features(), model.vocabulary.seen)
    assert table.shape == (3, 3)
    assert (table.abs() < 1).sum() == 2


def test_its_defaults_and_search_space_are_valid(name, make_model):
    settings = make_model({"model": {"name": name}}).settings
    settings = settings.replace(settings.model.defaults)
    assert settings.model.name == name
    for key, domain in settings.model.search_space().items():
        assert settings.flat()[key] in domain
        assert all(settings.replace({key: value}).flat()[key] == value for value in domain.corners)
