"""The suite that every model passes. `training/test_update.py` trains each on two workers."""

import pytest
import torch

import czsl_models
from czsl_models.core.model_config import MODELS
from czsl_models.core.saving import load_model, save_model
from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.scoring import embed_split
from czsl_models.io.files import pack
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Reporter, train, validate
from tests.small import CPU, small_model


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture(params=["clip", "siglip"])
def make_model(request, dataset):
    return lambda changes: small_model(request.getfixturevalue(request.param), dataset, changes)


def fit(model, dataset, folder):
    return train(model, dataset.splits["train"], dataset.splits["val"], folder, Reporter())


def test_it_learns_a_small_task_unless_it_has_nothing_to_train(name, make_model, dataset, tmp_path):
    model = make_model(
        {"model": {"name": name}, "epochs": 12, "train.learning_rate": 0.03 if name in ("probe", "csp") else 0.003}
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


def test_it_resumes_to_the_very_weights_and_history_of_an_unbroken_training(name, make_model, dataset, tmp_path):
    class Stopper(Reporter):
        def epoch(self, epoch):
            return epoch.number < 2

    def trained(folder, reporter):
        dropout = {"token_dropout": 0.3} if name in ("eva", "csp") else {}
        model = make_model({"model": {"name": name, **dropout}, "epochs": 4, "pictures.rotation": 5})
        splits = dataset.splits["train"], dataset.splits["val"]
        history = train(model, *splits, folder, reporter, latest_checkpoint(folder))
        return model.state_dict(), [epoch.model_dump(exclude={"seconds"}) for epoch in history]

    weights, history = trained(tmp_path / "unbroken", Reporter())
    assert trained(tmp_path / "broken", Stopper())[1] == history[:2]
    assert latest_checkpoint(tmp_path / "broken").epochs == 2
    resumed_weights, resumed_history = trained(tmp_path / "broken", Reporter())
    torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)
    assert resumed_history == history[2:]
    assert pack(tmp_path / "broken")["weights.safetensors"] == pack(tmp_path / "unbroken")["weights.safetensors"]


def test_it_predicts_the_accuracy_that_its_test_reports_in_each_world(name, make_model, dataset, tmp_path):
    model, test, names = make_model({"model": {"name": name}, "epochs": 2}), dataset.splits["test"], dataset.vocabulary
    fit(model, dataset, tmp_path)
    assessor = Assessor(load_model(tmp_path, CPU), dataset)
    assessor.tune([model.settings], None)
    save_model(assessor.saved, tmp_path)
    for world, flips in assessor.test_flips().items():
        found = czsl_models.load(tmp_path, device="cpu").predict(test.paths, top=1, candidates=world)
        labels = [(names.states[state], names.objects[obj]) for state, obj in test.labels]
        hits = [(best.state, best.object) == label for (best,), label in zip(found, labels, strict=True)]
        assert hits == flips.hits(assessor.saved.bias[world]).tolist()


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
