"""The experiments of SCEN's paper. Its tables disagree with each other; the figures are from tables 2 and 3."""

from czsl_models.core.papers import SHAPES, Changes, PaperFigures, Recipe, Study

OLD_CGQA = (453, 870, 6963)  # an earlier split, so these figures are never shown beside results on today's
DEPARTURES = (
    "ResNet-18's features are 512 wide, where the paper says 1024.",
    "The paper gives no preprocessing: the field's resize to 256 and centre crop.",
    "The paper gives no temperature or hidden width: 0.1 on unit vectors, and 512.",
    "The generator minimises -log D, in place of log(1 - D).",
    "The learning rate warms up and decays along a cosine, with weight decay and clipping.",
    "The paper's epochs are a cap: the epoch with the best validation auc_exact is kept.",
)
ADDITIONS = ("Unless --recipe is given, the features are whitened and have dropout, which the paper's have not.",)


def _recipe(data: str, shape: tuple[int, int, int], epochs: int, beta: float, closed: PaperFigures) -> Recipe:
    settings: Changes = {
        "data": data,
        "backbone": "resnet18.tv_in1k",
        "epochs": epochs,
        "model.transition_weight": beta,
        "model.whitening": False,
        "model.feature_dropout": 0.0,
        "train.learning_rate": 4e-5,
        "train.least_steps": 1,
        "pictures.crop": "imagenet",
    }
    return Recipe("scen", settings, shape, {"closed": closed}, DEPARTURES)


RECIPES = {
    "scen-mit-states": _recipe("mit-states", SHAPES["mit-states"], 800, 0.5, PaperFigures(29.9, 25.2, 18.4, 5.3)),
    "scen-ut-zappos": _recipe("ut-zappos", SHAPES["ut-zappos"], 500, 0.1, PaperFigures(63.5, 63.1, 47.8, 32.0)),
    "scen-cgqa": _recipe("cgqa", OLD_CGQA, 1000, 0.1, PaperFigures(28.9, 12.1, 12.4, 2.9)),
}

STUDIES = {
    "scen-table-4": Study(
        "scen",
        {
            "classifiers only": {"model.contrastive": False, "model.transition": False},
            "+ contrastive": {"model.contrastive": True, "model.transition": False},
            "+ generator": {"model.contrastive": False, "model.transition": True},
            "both": {"model.contrastive": True, "model.transition": True},
        },
        ADDITIONS,
    ),
    "scen-beta": Study(
        "scen", {f"beta = {beta}": {"model.transition_weight": beta} for beta in (0.01, 0.05, 0.1, 0.5, 1.0)}, ADDITIONS
    ),
}
