"""The models' default schedules, and the papers' settings in the recipes."""

import pytest

from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings
from czsl_models.registry import RECIPES
from czsl_models.training.batches import steps_per_epoch


def with_defaults(name, changes=()):
    config = model_config_class(name)
    return Settings(model=config()).replace(config.defaults | dict(changes))


@pytest.mark.parametrize("name", ["eva", "scen", "troika", "dfsp", "cams", "csp", "probe"])
def test_a_small_set_gets_enough_steps_and_a_large_one_a_single_pass_an_epoch(name):
    settings = with_defaults(name)
    assert settings.epochs * steps_per_epoch(200, settings) >= 45
    assert steps_per_epoch(30_000, settings) == -(-30_000 // settings.train.batch_size)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_takes_none_of_the_additions_to_its_paper(name):
    recipe = RECIPES[name]
    settings = with_defaults(recipe.model, {key: value for key, value in recipe.settings.items() if key != "data"})
    papers = Settings(model=model_config_class(recipe.model)()).flat()
    additions = [key for key in settings.model.defaults if key.startswith("model.") or key == "train.least_steps"]
    assert {key: settings.flat()[key] for key in additions} == {key: papers[key] for key in additions}
