"""CAMS's recipes, from the authors' configurations. The published figures are from the table in their repository."""

from czsl_models.core.papers import BEST_EPOCH, HALVING_DEPARTURES, Changes, PaperFigures, Recipe, halving_recipe

DEPARTURES = (
    "Each state's prompt has its word. The authors' code overwrites it, so that their state branch learns nothing; "
    "whether the published row came from that code is unknown.",
    "The text tower keeps the QuickGELU that it was trained with. The authors' code gives it the exact GELU.",
    "The open world's threshold is chosen on validation, where the authors fix one for each benchmark.",
    BEST_EPOCH,
    *HALVING_DEPARTURES,
)


def _recipe(data: str, changes: Changes, closed: PaperFigures, filtered: PaperFigures) -> Recipe:
    shared: Changes = {"epochs": 15, "train.learning_rate": 1e-4, "train.halve_every": 5, "model.logit_scale": None}
    return halving_recipe("cams", data, {**shared, **changes}, closed, filtered, DEPARTURES)


RECIPES = {
    "cams-mit-states": _recipe(
        "mit-states", {}, PaperFigures(53.0, 54.3, 41.0, 24.2), PaperFigures(50.9, 22.3, 22.8, 9.1)
    ),
    "cams-ut-zappos": _recipe(
        "ut-zappos",
        {
            "model.image_blocks": 9,
            "model.rank": 64,
            "model.global_weight": 0.65,
            "train.learning_rate": 2.5e-4,
            "train.halve_every": 1,
        },
        PaperFigures(71.6, 76.6, 58.5, 47.4),
        PaperFigures(71.2, 66.4, 54.5, 40.3),
    ),
    "cams-cgqa": _recipe(
        "cgqa", {"model.image_blocks": 12}, PaperFigures(46.7, 42.1, 36.4, 17.4), PaperFigures(46.2, 11.7, 15.3, 4.8)
    ),
}
