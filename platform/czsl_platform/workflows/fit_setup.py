"""What `czsl fit` decides for its user before it begins: which models, the pictures' size, and any folds of pairs."""

import logging
from contextlib import suppress
from typing import Any

from czsl_models.core.devices import CPU
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import model_config_class
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.folds import FEWEST_FOLDS, most_folds
from czsl_models.errors import InputError
from czsl_models.evaluation.jackknife import FEWEST_PAIRS
from czsl_models.registry import GPU_FIT_MODELS
from czsl_models.tagging.folds import plan_folds
from czsl_platform.runs.config import FitConfig
from czsl_platform.workflows.request import Request

CPU_SIZE = 144
FEW_ROWS = 4  # so few may all differ in a column without its being one of ids
DEFAULT_FOLDS = FitConfig.model_fields["folds"].default
NEEDS_PLAIN_LABELS = (
    "it needs one state and one object for each picture. With one attribute, --skip-bad-rows drops empty cells"
)

logger = logging.getLogger(__name__)


def settle_fit(request: Request, config: FitConfig, data: Dataset, has_gpu: bool) -> tuple[FitConfig, dict[str, str]]:
    """The complete config, and for each model that it leaves out, why."""
    _check_columns(data)
    pictures, parts = data.splits["train"], plan_folds(data, config.split_seed)
    names = [name for name in config.models if has_gpu or not request.has_default_models or name not in GPU_FIT_MODELS]
    left_out = {
        name: NEEDS_PLAIN_LABELS
        for name in names
        if pictures.tags and not model_config_class(name).takes_partial_labels
    }
    if not parts:
        logger.warning("the data has too few pictures or groups to test a model, so the first is fitted as it is")
    names = [name for name in names if name not in left_out][: None if parts else 1]
    models = {name: model_config_class(name)().defaults_in_fit(len(pictures)) | config.models[name] for name in names}
    size, built = config.pictures.size, list[Model[Any]]()  # while these live, they share one copy of their backbone

    def build(name: str, size: int | None) -> None:
        settings = config.settings.replace({"pictures.size": size, "model.name": name, **models[name]})
        built.append(build_model(settings, data.vocabulary, CPU))

    if not (size or has_gpu):
        with suppress(InputError):  # as when the backbone's patches do not divide that size
            build(names[0], CPU_SIZE)
            size = CPU_SIZE
            logger.info(f"Pictures: {CPU_SIZE} px, since training is on the CPU; --pictures.size gives another size")
    if not size:
        logger.info("Pictures: at the backbone's own size; --pictures.size gives another")
    for name in names:
        try:
            build(name, size)
        except Exception as error:  # a user's model may raise anything
            if len(models) == 1:
                raise
            left_out[name] = str(error)
            del models[name]
    for name, reason in left_out.items():
        logger.warning(f"{name} is left out: {reason}")
    is_asked_for = "folds" in request.given
    are_needed = any(each.is_of_pairs for each in parts) or any(model.objectives() for model in built)
    folds = _folds(config, data) if parts and not pictures.tags and (is_asked_for or are_needed) else None
    settled = {"folds": folds, "pictures.size": size, "model.name": next(iter(models)), "models": models}
    return config.replace(settled), left_out


def _check_columns(data: Dataset) -> None:
    tags = data.splits["train"].all_tags()
    for column, (header, names) in enumerate(zip(data.headers, data.names, strict=True)):
        labelled = [each for each in tags if each[column]]
        if len(names) < 2:
            fault = f"has only the value {names[0]!r}" if names else "is empty"
        elif len(labelled) > FEW_ROWS and sum(len(each[column]) for each in labelled) == len(names):
            fault = "has a different value in every row, as ids or titles do"
        elif not any(each[-1] for each in labelled):
            fault = f"is filled in no row that has {data.headers[-1]!r} too"
        else:
            continue
        raise InputError(f"the column {header!r} {fault}, so nothing can be learned from it. Name another column.")


def _folds(config: FitConfig, dataset: Dataset) -> int | None:
    asked = limit = config.folds or 0
    if asked == DEFAULT_FOLDS:  # fewer are taken if each needs more pairs for an interval
        with_intervals = len(dataset.vocabulary.seen) // FEWEST_PAIRS
        limit = min(asked, with_intervals) if with_intervals >= FEWEST_FOLDS else asked
    folds = most_folds(dataset, limit, config.split_seed)
    if asked and folds != asked:
        logger.warning(
            f"the data has too few pairs or groups for {asked} folds of pairs, so there are {folds or 'none'}"
        )
    return folds
