"""Setting a recipe's results beside its paper's, where that is fair."""

from czsl_models.core.papers import Recipe
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_platform.runs.records import PaperFigures


def compare_with_paper(recipe: Recipe, settings: Settings, dataset: Dataset) -> PaperFigures:
    model = type(settings.model)()
    papers = Settings(model=model).replace(
        {**model.defaults, **{k: v for k, v in recipe.settings.items() if k != "data"}}
    )
    ours, theirs = settings.flat(), papers.flat()
    changed = [
        f"{key} is {ours[key]}; the recipe has {value}."
        for key, value in theirs.items()
        if key != "seed" and ours[key] != value
    ]

    vocabulary = dataset.vocabulary
    shape = len(vocabulary.states), len(vocabulary.objects), len(vocabulary.seen)
    obstacles = []
    if not dataset.benchmark or shape != recipe.shape:
        obstacles.append(
            "the data is not the paper's, which has {} states, {} objects and {} train pairs".format(*recipe.shape)
        )
    if settings.backbone != papers.backbone:
        obstacles.append("the backbone is not the paper's")
    omitted = [f"The published figures are not shown: {', and '.join(obstacles)}."] if obstacles else []
    published = {} if obstacles else {world: figures._asdict() for world, figures in recipe.published.items()}
    return PaperFigures(
        scales=["log", "probability"], published=published, notes=[*omitted, *recipe.departures, *changed]
    )
