"""DFSP's recipes, from the authors' configurations. The published figures are from tables 1 and 3 of EVA's paper."""

from czsl_models.core.papers import BEST_EPOCH, HALVING_DEPARTURES, Changes, PaperFigures, Recipe, halving_recipe

DEPARTURES = (
    "This is the text-to-image form, whose row is published. The authors' configuration for UT-Zappos selects another.",
    "The open world's threshold is chosen on validation, where the authors fix it at 0.4.",
    "The closed world's memory is made of the seen pairs and the scored split's. The authors' has both splits' pairs.",
    f"{BEST_EPOCH} The authors choose by unseen accuracy on MIT-States, and by validation loss elsewhere.",
    *HALVING_DEPARTURES,
)


def _recipe(data: str, learning_rate: float, closed: PaperFigures, filtered: PaperFigures) -> Recipe:
    settings: Changes = {
        "epochs": 20,
        "train.learning_rate": learning_rate,
        "train.halve_every": 3,
        "train.batch_size": 256,
    }
    return halving_recipe("dfsp", data, settings, closed, filtered, DEPARTURES)


RECIPES = {
    "dfsp-mit-states": _recipe(
        "mit-states", 1e-4, PaperFigures(46.9, 52.0, 37.3, 20.6), PaperFigures(47.5, 18.5, 19.3, 6.8)
    ),
    "dfsp-ut-zappos": _recipe(
        "ut-zappos", 5e-4, PaperFigures(66.7, 71.7, 47.2, 36.0), PaperFigures(66.8, 60.0, 44.0, 30.3)
    ),
    "dfsp-cgqa": _recipe("cgqa", 5e-5, PaperFigures(38.2, 32.0, 27.1, 10.5), PaperFigures(38.3, 7.2, 10.4, 2.4)),
}
