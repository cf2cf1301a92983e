"""`czsl compare`, `czsl ablate` and `czsl reproduce`: train each row in each fold with each seed, and make a table."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from czsl_models.core.papers import Recipe
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.registry import find_study
from czsl_platform.report.paper_table import table_files
from czsl_platform.runs.records import PaperComparison, Summary
from czsl_platform.runs.trial import usable_trials
from czsl_platform.search.sources import TrialList
from czsl_platform.workflows.experiment.plan import ExperimentPlan
from czsl_platform.workflows.experiment.rows import RowMaker, TrialEvaluation, ranked
from czsl_platform.workflows.experiment.run import ExperimentRun, open_experiment_run

logger = logging.getLogger(__name__)


def compare(plan: ExperimentPlan) -> Summary:
    with open_experiment_run(plan) as run:
        evaluations = _train_and_evaluate(run)
        table = RowMaker(plan.spec, evaluations)
        return _finish_study(run, evaluations, rows=ranked(table.rows()), selected=table.selected())


def ablate(plan: ExperimentPlan) -> Summary:
    return _study_with_baselines(plan, PaperComparison(notes=list(find_study(plan.spec.subject).departures)))


def reproduce(plan: ExperimentPlan) -> Summary:
    paper = compare_with_papers(plan.request.recipes, plan.variants, plan.dataset)
    return _study_with_baselines(plan, paper)


def _finish_study(run: ExperimentRun, evaluations: list[TrialEvaluation], **results: Any) -> Summary:
    """As `ExperimentRun.finish`, and write the table as Markdown, CSV and LaTeX too."""
    summary = run.finish(evaluations, **results)
    run.tracker.log_files(*(run.folder.put(name, content) for name, content in table_files(summary).items()))
    return summary


def _study_with_baselines(plan: ExperimentPlan, paper: PaperComparison) -> Summary:
    with open_experiment_run(plan) as run:
        evaluations = _train_and_evaluate(run)
        table = RowMaker(plan.spec, evaluations)
        trials = [evaluation.trial.spec for evaluation in evaluations]
        first_row_by_fold = {trial.fold: trial for trial in trials if trial.row == trials[0].row}
        fitted = run.evaluate_baselines(list(first_row_by_fold.values()))
        baselines = [table.baseline(name, folds) for name, folds in fitted.items()]
        return _finish_study(
            run,
            evaluations,
            rows=table.rows(),
            baselines=baselines,
            baseline=baselines[0] if baselines else None,
            selected=table.selected(),
            **dict(paper),
        )


def _train_and_evaluate(run: ExperimentRun) -> list[TrialEvaluation]:
    trials = run.train(TrialList(run.plan.spec.grid()))
    evaluations = run.evaluate(usable_trials(trials))
    failed = len(trials) - len(usable_trials(trials))  # counted now, since an evaluation can fail a trial
    if failed:
        logger.warning(
            f"{failed} of {len(trials)} trials failed, and are left out. "
            f"Unless they diverged, `{run.folder.resume_command}` tries them again."
        )
    return evaluations


def compare_with_papers(recipes: Sequence[Recipe], trials: Sequence[Settings], dataset: Dataset) -> PaperComparison:
    """What a reproduction's table shows of the papers. With several recipes, each note names its models first.

    Args:
        recipes: Those that were run.
        trials: For each recipe, the settings with which it was run.
        dataset: The data on which they were run.
    """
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
    ours = settings.flat()
    changed = [
        f"{key} is {ours[key]}; the recipe has {value}."
        for key, value in paper_settings.flat().items()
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
