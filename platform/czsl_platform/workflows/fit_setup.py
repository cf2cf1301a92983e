"""What `czsl fit` decides for its user before it begins: how many folds, the pictures' size, and which models."""

import logging
from contextlib import suppress
from typing import Any

from czsl_models.core.devices import CPU
from czsl_models.core.model import Model, build_model
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.folds import FEWEST_FOLDS, most_folds
from czsl_models.errors import InputError
from czsl_models.evaluation.jackknife import FEWEST_PAIRS
from czsl_platform.runs.config import FitConfig

CPU_SIZE = 144

logger = logging.getLogger(__name__)


def settle_fit(config: FitConfig, dataset: Dataset, has_gpu: bool) -> tuple[FitConfig, dict[str, str]]:
    """The complete config, and for each model that it leaves out, why that cannot be built."""
    folds = _folds(config, dataset)
    names, size, left_out = list(config.models)[: None if folds else 1], config.pictures.size, dict[str, str]()
    built: list[Model[Any]] = []  # while these live, they share one copy of their backbone

    def build(name: str, size: int | None) -> None:
        settings = config.settings.replace({"pictures.size": size, "model.name": name, **config.models[name]})
        built.append(build_model(settings, dataset.vocabulary, CPU))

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
            if len(left_out) + 1 == len(names):
                raise
            left_out[name] = str(error)
            logger.warning(f"{name} is left out: {error}")
    models = {name: config.models[name] for name in names if name not in left_out}
    settled = {"folds": folds, "pictures.size": size, "model.name": next(iter(models)), "models": models}
    return config.replace(settled), left_out


def _folds(config: FitConfig, dataset: Dataset) -> int | None:
    asked = limit = config.folds or 0
    if asked == FitConfig.model_fields["folds"].default:  # fewer are taken if each needs more pairs for an interval
        with_intervals = len(dataset.vocabulary.seen) // FEWEST_PAIRS
        limit = min(asked, with_intervals) if with_intervals >= FEWEST_FOLDS else asked
    folds = most_folds(dataset, limit, config.split_seed)
    if asked and folds != asked:
        instead = f"there are {folds}" if folds else "no model can be tested, and the first is fitted as it is"
        logger.warning(f"the data has too few pairs, pictures or groups for {asked} folds, so {instead}")
    return folds
