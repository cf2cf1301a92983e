"""Troika's recipes, from the authors' configurations. The published figures are from tables 1 and 3 of EVA's paper."""

from czsl_models.core.papers import BEST_EPOCH, HALVING_DEPARTURES, Changes, PaperFigures, Recipe, halving_recipe

DEPARTURES = (
    "Dropout and batch statistics stay on in every epoch. The authors' loop loses them after its first validation.",
    "The pictures' tokens are normalised once. The authors' code does it again for each branch.",
    f"{BEST_EPOCH} On MIT-States, the authors keep the one with the lowest validation loss.",
    *HALVING_DEPARTURES,
)


def _recipe(data: str, changes: Changes, closed: PaperFigures, filtered: PaperFigures) -> Recipe:
    return halving_recipe("troika", data, {"train.halve_every": 5, **changes}, closed, filtered, DEPARTURES)


_SHALLOW: Changes = {"epochs": 15, "model.traction_layers": 2, "model.traction_dropout": 0.0}

RECIPES = {
    "troika-mit-states": _recipe(
        "mit-states",
        {"epochs": 10, "train.learning_rate": 1e-4},
        PaperFigures(49.0, 53.0, 39.3, 22.1),
        PaperFigures(48.8, 18.7, 20.1, 7.2),
    ),
    "troika-ut-zappos": _recipe(
        "ut-zappos",
        {**_SHALLOW, "train.learning_rate": 5e-4, "train.batch_size": 128},
        PaperFigures(66.8, 73.8, 54.6, 41.7),
        PaperFigures(66.4, 61.2, 47.8, 33.0),
    ),
    "troika-cgqa": _recipe(
        "cgqa",
        {
            **_SHALLOW,
            "train.learning_rate": 3.125e-6,
            "train.batch_size": 16,
            "model.token_dropout": 0.0,
            "model.primitive_weight": 0.1,
        },
        PaperFigures(41.0, 35.7, 29.4, 12.4),
        PaperFigures(40.8, 7.9, 10.9, 2.7),
    ),
}
