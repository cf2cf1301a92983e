"""Every recipe and every row of every study takes a few steps, on a stand-in backbone and data."""

import math

import pytest

from czsl_models.core.model_config import model_config_class
from czsl_models.registry import RECIPES, STUDIES
from czsl_models.training.loop import Reporter, train

CASES = {name: (recipe.model, recipe.settings) for name, recipe in RECIPES.items()}
CASES |= {
    f"{name}: {label}": (study.model, row) for name, study in STUDIES.items() for label, row in study.rows.items()
}


@pytest.mark.parametrize("case", CASES)
def test_it_trains(case, make_model, clip, dataset, tmp_path):
    name, changes = CASES[case]
    changes = {key: value for key, value in changes.items() if key != "data"}
    stand_ins = {"backbone": clip, "epochs": 1, "train.batch_size": 21}
    model = make_model({"model": {"name": name}, **model_config_class(name).defaults, **changes, **stand_ins})
    weights = list(model.parameters()) or list(model.buffers())
    start = [weight.clone() for weight in weights]
    (epoch,) = train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    assert all(map(math.isfinite, epoch.losses.values()))
    assert any((weight != before).any() for weight, before in zip(weights, start, strict=True))


@pytest.mark.parametrize("name", STUDIES)
def test_every_row_of_a_study_sets_the_same_settings_to_other_values(name):
    rows = list(STUDIES[name].rows.values())
    assert len({frozenset(row) for row in rows}) == 1
    assert len({frozenset(row.items()) for row in rows}) == len(rows)
