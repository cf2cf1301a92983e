import numpy as np
import pytest
import torch

import czsl
from czsl_models import InputError
from czsl_models.evaluation.scoring import Features
from tests.platform.commands import read_json


def plain_scores(train, labels, test, pairs, shrinkage):
    """The method as it is written, with an inverse for each shrinkage."""
    train, test = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (train.astype(float), test))
    mean, width = train.mean(0), train.shape[1]
    codes = np.array([[*np.eye(3)[state], *np.eye(3)[obj]] for state, obj in labels])
    effects = np.linalg.inv(codes.T @ codes + np.eye(6)) @ codes.T @ (train - mean)
    residuals = train - mean - codes @ effects
    covariance = residuals.T @ residuals / len(train)
    inverse = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / width * np.eye(width))
    means = [effects[state] + effects[3 + obj] for state, obj in pairs]
    return np.array([[(x - mean) @ inverse @ u - u @ inverse @ u / 2 for u in means] for x in test])


@pytest.mark.parametrize(("shrinkage", "weight"), [(0.1, 0), (0.9, 0), (0.5, 3)])
def test_its_scores_are_those_of_the_plain_formula(make_model, dataset, shrinkage, weight):
    model = make_model({"model": {"name": "gda", "shrinkage": shrinkage, "zero_shot_weight": weight}})
    zero_shot, pairs = make_model({"model": {"name": "zero-shot"}}), dataset.vocabulary.grid()
    train, test = dataset.splits["train"], dataset.splits["test"]
    model.prepare(train)
    expected = torch.tensor(plain_scores(model.inputs(train), train.labels, model.inputs(test), pairs, shrinkage))
    expected += weight * zero_shot.score(Features(zero_shot, test)[:], zero_shot.embed_pairs(pairs))
    found = model.score(Features(model, test)[:], model.embed_pairs(pairs))
    torch.testing.assert_close(found, expected.log_softmax(1).float(), atol=2e-3, rtol=1e-3)


def test_validation_chooses_what_is_not_given_and_the_model_keeps_it(small):
    def trained(**given):
        run = czsl.train("gda", **small | {"settings": {f"model.{name}": value for name, value in given.items()}})
        return run.summary["best"], read_json(run.folder / "best/model.json")["config"]["model"]

    best, saved = trained()
    assert best["params"] == {f"model.{name}": saved[name] for name in ("shrinkage", "zero_shot_weight")}
    assert None not in saved.values()
    fixed, saved = trained(shrinkage=1.0)
    assert (fixed["params"].keys(), saved["shrinkage"]) == ({"model.zero_shot_weight"}, 1.0)
    assert best["val"]["closed"]["auc_exact"] > fixed["val"]["closed"]["auc_exact"]


def test_a_backbone_with_no_aligned_text_takes_no_zero_shot_weight(make_model, dataset):
    with pytest.raises(InputError, match="no text tower that is aligned"):
        make_model({"model": {"name": "gda", "zero_shot_weight": 1}, "backbone": "resnet18.a1_in1k"})
