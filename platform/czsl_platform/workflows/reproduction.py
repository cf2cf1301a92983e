"""Setting a recipe's results beside its paper's, where that is fair."""

from collections import defaultdict
from collections.abc import Sequence

from czsl_models.core.papers import Recipe
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_platform.runs.records import PaperFigures


def compare_with_papers(recipes: Sequence[Recipe], trials: Sequence[Settings], dataset: Dataset) -> PaperFigures:
    """`trials` has the settings of each recipe's row. With several recipes, each note names its models first."""
    papers = {
        recipe.model: compare_with_paper(recipe, settings, dataset)
        for recipe, settings in zip(recipes, trials, strict=False)
    }
    first, *others = papers.values()
    if not others:
        return first
    about = defaultdict(list)
    for model, paper in papers.items():
        for note in paper.notes:
            about[note].append(model)
    return PaperFigures(
        scales=first.scales,
        published_by_model={model: paper.published for model, paper in papers.items() if paper.published},
        notes=[f"{', '.join(models)}: {note}" for note, models in about.items()],
    )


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
