"""Training a model on every picture, with the choices that validation made earlier."""

from dataclasses import replace

import torch

from czsl_models.core.model import build_model
from czsl_models.core.results import Refit
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.training.loop import train_without_validation


def refit(settings: Settings, dataset: Dataset, choices: Refit, device: torch.device) -> SavedModel:
    """Train on `dataset`, whose pictures are all in train. There is no filter, as no pairs are left to tune one."""
    pictures = dataset.splits["train"]
    vocabulary = replace(dataset.vocabulary, seen=tuple(sorted(set(pictures.labels))))
    model = build_model(settings.replace(choices.params), vocabulary, device)
    return SavedModel(
        train_without_validation(model, pictures),
        choices.bias,
        closed_pairs=(),
        default_world="open",
        temperature=choices.temperature,
        is_refit=True,
    )
