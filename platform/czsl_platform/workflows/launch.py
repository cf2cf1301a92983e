"""From a request to a finished run. The cheapest checks come first, and heavy libraries are imported after them."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace

from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_platform.cluster.environment import library_environment
from czsl_platform.runs.config import FitConfig, RunConfig, StudyConfig
from czsl_platform.runs.folder import STUDY_FILE, RunFolder
from czsl_platform.runs.places import check_free, persistent_path
from czsl_platform.runs.records import StudySummary, SweepSummary
from czsl_platform.search.progress import TrialProgress
from czsl_platform.workflows.designs import Design, StudyDesign, SweepDesign
from czsl_platform.workflows.request import Request

logger = logging.getLogger(__name__)


def launch(
    request: Request, progress: type[TrialProgress] = TrialProgress
) -> tuple[RunConfig, SweepSummary | StudySummary | None]:
    """Do what the request asks, and leave the process as it was. A dry run has no summary."""
    with library_environment(), ExitStack() as stack:
        started, is_resume, config = time.monotonic(), bool(request.earlier), request.resolve()
        design = _design(request, config)
        variants = design.variants(config.settings)

        from czsl_platform.runs.opening import earlier_run
        from czsl_platform.workflows.services import Services, needs_ray

        if isinstance(config, FitConfig) and "in_process" not in request.changes:
            config = config.replace({"in_process": not needs_ray(config)})
        if config.out and not request.earlier:
            if isinstance(design, StudyDesign) and (persistent_path(config.out) / STUDY_FILE).is_file():
                opened = earlier_run(str(persistent_path(config.out)), config.storage)  # as by `czsl resume`
                request = replace(request, earlier=stack.enter_context(opened))
            else:
                check_free(config.out)
        services = stack.enter_context(Services(config))
        services.check()
        is_folded = isinstance(config, FitConfig) or bool(isinstance(design, StudyDesign) and design.folds)
        dataset = _checked_data(config, request.earlier, with_split=not is_folded)
        _log_backbones(config, variants)

        from czsl_platform.execution.trainer import same_torch_state
        from czsl_platform.workflows.fit_setup import FitSetup
        from czsl_platform.workflows.plan import make_plan

        stack.enter_context(same_torch_state())
        setup = FitSetup(config, started, dataset, services, not is_resume) if isinstance(config, FitConfig) else None
        if setup:
            config, design = setup.config, _design(request, setup.config)
        count = design.folds if isinstance(design, StudyDesign) else None
        folds = _folds(dataset, count, config.split_seed) if count else []
        plan = make_plan(request, config, design, dataset, folds, services)
        if request.dry_run:
            return config, None

        from czsl_platform.workflows.fit import run_fit
        from czsl_platform.workflows.start import open_session
        from czsl_platform.workflows.study import run_study
        from czsl_platform.workflows.sweep import run_sweep

        if setup:
            setup.fill_first_caches()
        session = stack.enter_context(open_session(plan, progress))
        if isinstance(design, SweepDesign):
            return config, run_sweep(session, design)
        return config, run_fit(session, design, setup) if setup else run_study(session, design)


def _design(request: Request, config: RunConfig) -> Design:
    if not isinstance(config, StudyConfig):
        return SweepDesign.of(config)
    return StudyDesign.of(request.command if request.is_comparison else request.subject, config)


def _log_backbones(config: RunConfig, variants: list[Settings]) -> None:
    names = list(dict.fromkeys(settings.backbone for settings in variants))
    is_default = names == [config.model.default_backbone(demo=config.data == "demo")]
    logger.info(f"Backbone: {', '.join(names)}" + " (the default; --backbone gives another)" * is_default)


def _checked_data(config: RunConfig, earlier: RunFolder | None, with_split: bool) -> Dataset:
    from czsl_models.data.load import load_dataset, load_pictures
    from czsl_platform.runs.data import find_data

    load = load_dataset if with_split else load_pictures
    dataset = find_data(config, earlier, with_split) if earlier else load(config)
    states, objects = len(dataset.vocabulary.states), len(dataset.vocabulary.objects)
    pictures = _counts(dataset) if with_split else f"{len(dataset.splits['train']):,}; any split of theirs is set aside"
    logger.info(f"Data: {dataset.title}, {states} states x {objects} objects; pictures: {pictures}")
    return dataset


def _folds(dataset: Dataset, count: int, seed: int) -> list[Dataset]:
    from czsl_models.data.splits.folds import make_folds

    folds, pictures = make_folds(dataset, count, seed), dataset.splits["train"]
    for number, fold in enumerate(folds):
        left_out = len(pictures) - sum(map(len, fold.splits.values()))
        barred = f"; {left_out:,} left out, whose pair is barred from their group's split" if left_out else ""
        logger.info(f"Fold {number}: {_counts(fold)}{barred}")
    tested = {pair for fold in folds for pair in set(fold.splits["test"].pairs) - set(fold.vocabulary.seen)}
    logger.info(f"{len(tested):,} of the {len(pictures.pairs):,} pairs are held out for test, once each")
    return folds


def _counts(dataset: Dataset) -> str:
    return ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
