"""Finding out, before any training, whether the backbones of a search can be had."""

import torch

from czsl_models.data.dataset import Vocabulary
from czsl_models.data.images import Resize
from czsl_models.inputs import BackboneInfo
from czsl_models.model import build_model
from czsl_models.settings import Settings


def try_models(variants: list[Settings], vocabulary: Vocabulary) -> tuple[dict[str, BackboneInfo], set[Resize]]:
    """Build a model for each backbone and preprocessing, which also downloads the weights once for all trials."""
    distinct = {(each.backbone, each.pictures.size, each.pictures.crop): each for each in reversed(variants)}
    backbones, resizes = {}, set()
    for settings in distinct.values():
        model = build_model(settings, vocabulary, torch.device("cpu"))
        backbones[settings.backbone] = model.backbone_info
        resizes.add(model.resize)
    return backbones, resizes
