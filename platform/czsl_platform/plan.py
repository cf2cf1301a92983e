"""Checking, before anything is written, that a run can be done."""

from dataclasses import dataclass
from pathlib import Path

import torch

from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Primitives, build_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.images import Resize
from czsl_models.evaluation.word_vectors import read_word_vectors
from czsl_platform.cluster.nodes import check_nodes_see
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.scaling import plan_placement
from czsl_platform.config import RunConfig
from czsl_platform.services import Services


@dataclass(frozen=True)
class Plan:
    """A run that has passed its checks."""

    config: RunConfig
    dataset: Dataset
    backbones: dict[str, BackboneInfo]
    resizes: set[Resize]
    names: Primitives | None  # the user's word vectors
    most_epochs: int
    placement: Placement
    services: Services

    def check_local_weights(self) -> None:
        for name in self.backbones:
            if name.startswith("local-dir:") and not self.services.local:
                check_nodes_see(Path(name.removeprefix("local-dir:")), "Put these weights there on every node.")


def make_plan(config: RunConfig, variants: list[Settings], dataset: Dataset, services: Services) -> Plan:
    """Check the weights that the variants need, and the cluster."""
    names = read_word_vectors(config.word_vectors, dataset.vocabulary) if config.word_vectors else None
    backbones, resizes = _try_models(variants, dataset)
    services.connect()
    most_epochs = max(settings.epochs for settings in variants)
    plan = Plan(
        config, dataset, backbones, resizes, names, most_epochs, plan_placement(config, services.local), services
    )
    plan.check_local_weights()
    return plan


def _try_models(variants: list[Settings], dataset: Dataset) -> tuple[dict[str, BackboneInfo], set[Resize]]:
    """Build a model for each backbone and preprocessing, which also downloads the weights once for all trials."""
    distinct = {(each.backbone, each.pictures.size, each.pictures.crop): each for each in reversed(variants)}
    backbones, resizes = {}, set()
    for settings in distinct.values():
        model = build_model(settings, dataset.vocabulary, torch.device("cpu"))
        backbones[settings.backbone] = model.backbone_info
        resizes.add(model.resize)
    return backbones, resizes
