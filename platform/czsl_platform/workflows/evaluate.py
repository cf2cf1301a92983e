"""The metrics of a saved model on a data set."""

import logging
from pathlib import Path

from czsl_models.core.model import best_device
from czsl_models.core.results import Evaluation, Scale
from czsl_models.core.saving import load_model
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import SplitName, World
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError
from czsl_models.evaluation.metrics import warn_if_one_point
from czsl_models.evaluation.scoring import KEPT, Scorer, describe, embed_candidates, embed_split, in_vocabulary
from czsl_platform.runs.info import DataInfo
from czsl_platform.runs.provenance import describe_data
from czsl_platform.runs.records import BackboneNote

logger = logging.getLogger(__name__)


def evaluate_model(
    folder: Path, source: DataConfig, split: SplitName, world: World, topk: int, scale: Scale, backbone: str | None
) -> tuple[Evaluation, DataInfo, BackboneNote]:
    saved = load_model(folder, best_device(), backbone)
    only = saved.filter if world == "feasible" else None
    if world == "feasible" and not only:
        raise InputError(f"{folder} has no threshold, as it was not among its run's --top trials. Use --world open.")
    model, dataset = saved.model, load_dataset(source)
    pictures = in_vocabulary(dataset, split, model.vocabulary)
    if saved.data_fingerprint not in (None, dataset.fingerprint):
        logger.warning(
            f"{dataset.title} is not the data, or not the split, that this model was trained with, so it may hold the "
            "model's training pictures. The run's own split is in RUN/split.csv."
        )
    scorer = Scorer(model, embed_split(model, pictures), pictures.labels, embed_candidates(model, pictures, world))
    metrics = describe(
        scorer.rank(topk, only).flips(topk, scale, KEPT), split, world, saved.bias.get(world), topk, scale
    )
    warn_if_one_point(metrics)
    note = BackboneNote(name=model.settings.backbone, note=model.backbone_info.note)
    return metrics, describe_data(dataset), note
