"""Setting a recipe's results beside its paper's, where that is fair."""

from collections import defaultdict
from collections.abc import Sequence

from czsl_models.core.papers import Recipe
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_platform.runs.records import PaperComparison


def compare_with_papers(recipes: Sequence[Recipe], trials: Sequence[Settings], dataset: Dataset) -> PaperComparison:
    """`trials` has the settings of each recipe's row. With several recipes, each note names its models first."""
    papers = {
        recipe.model: compare_with_paper(recipe, settings, dataset)
        for recipe, settings in zip(recipes, trials, strict=False)
    }
    first, *others = papers.values()
    if not others:
        return first
    models_by_note = defaultdict(list)
    for model, paper in papers.items():
        for note in paper.notes:
            models_by_note[note].append(model)
    return PaperComparison(
        scales=first.scales,
        published_by_model={model: paper.published for model, paper in papers.items() if paper.published},
        notes=[f"{', '.join(models)}: {note}" for note, models in models_by_note.items()],
    )


def compare_with_paper(recipe: Recipe, settings: Settings, dataset: Dataset) -> PaperComparison:
    """The published figures, if the data and the backbone are the paper's, and notes on all that differs from it."""
    model = type(settings.model)()
    recipe_settings = {key: value for key, value in recipe.settings.items() if key != "data"}
    paper_settings = Settings(model=model).replace({**model.defaults, **recipe_settings})
    ours, theirs = settings.flat(), paper_settings.flat()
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
    if settings.backbone != paper_settings.backbone:
        obstacles.append("the backbone is not the paper's")
    omitted = [f"The published figures are not shown: {', and '.join(obstacles)}."] if obstacles else []
    published = {} if obstacles else {world: figures._asdict() for world, figures in recipe.published.items()}
    return PaperComparison(
        scales=["log", "probability"], published=published, notes=[*omitted, *recipe.departures, *changed]
    )
