"""Checking, before anything is written, that a run can be done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch

from czsl_models.data.dataset import Dataset
from czsl_models.data.images import Resize
from czsl_models.evaluation.word_vectors import read_word_vectors
from czsl_models.inputs import BackboneInfo
from czsl_models.model import Primitives, build_model
from czsl_models.settings import Settings
from czsl_platform.cluster.connection import check_nodes_see, cluster_address, connect
from czsl_platform.cluster.placement import Placement, place
from czsl_platform.config import RunConfig
from czsl_platform.run_folder import make_runs_folder
from czsl_platform.signals import ending_as_interrupt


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
    local: bool


@contextmanager
def prepare(config: RunConfig, variants: list[Settings], dataset: Dataset) -> Iterator[Plan]:
    """Check the weights that the variants need, and the cluster, and stay connected to it."""
    names = read_word_vectors(config.word_vectors, dataset.vocabulary) if config.word_vectors else None
    backbones, resizes = _try_models(variants, dataset)
    most_epochs = max(settings.epochs for settings in variants)
    address = cluster_address(config.address)
    with connect(address), ending_as_interrupt():  # in this order, to replace the handler that Ray sets
        placement = place(config, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        yield Plan(config, dataset, backbones, resizes, names, most_epochs, placement, local=address is None)


def shared_runs_folder(plan: Plan) -> Path:
    """The folder for runs, once it is known that every node sees it, the pictures and any local weights."""
    runs = make_runs_folder(plan.config.out)
    if not plan.local:
        weights = [Path(name.removeprefix("local-dir:")) for name in plan.backbones if name.startswith("local-dir:")]
        with TemporaryDirectory(dir=runs, prefix=".") as marker:
            check_nodes_see([Path(marker), *weights, *(split.paths[0] for split in plan.dataset.splits.values())])
    return runs


def _try_models(variants: list[Settings], dataset: Dataset) -> tuple[dict[str, BackboneInfo], set[Resize]]:
    """Build a model for each backbone and preprocessing, which also downloads the weights once for all trials."""
    distinct = {(each.backbone, each.pictures.size, each.pictures.crop): each for each in reversed(variants)}
    backbones, resizes = {}, set()
    for settings in distinct.values():
        model = build_model(settings, dataset.vocabulary, torch.device("cpu"))
        backbones[settings.backbone] = model.backbone_info
        resizes.add(model.resize)
    return backbones, resizes
