"""Checking, before anything is written, that a run can be done."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from czsl_models.backbones.identity import fingerprint
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Primitives, build_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.images import Resize
from czsl_models.errors import InputError
from czsl_models.evaluation.word_vectors import read_word_vectors
from czsl_models.training.update import effect_of_passes
from czsl_platform.cluster.placement import Placement, place, this_machine
from czsl_platform.runs.config import PYTHON_SAMPLER, RunConfig
from czsl_platform.runs.identity import check_same
from czsl_platform.search.optuna_search import check_sampler
from czsl_platform.workflows.designs import Design, SweepDesign
from czsl_platform.workflows.request import Request
from czsl_platform.workflows.services import Services

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A run that has passed its checks."""

    request: Request
    config: RunConfig
    design: Design
    dataset: Dataset  # with folds, every picture is in its train split
    folds: list[Dataset]
    backbones: dict[str, BackboneInfo]
    resizes: set[Resize]
    names: Primitives | None  # the user's word vectors
    placement: Placement
    services: Services

    @property
    def tuned_later(self) -> set[str]:
        """The searched settings that the evaluation tunes again."""
        searched = self.design.varied if isinstance(self.design, SweepDesign) else set()
        return searched & self.config.model.inference_grid().keys()

    def identity(self) -> dict[str, Any]:
        """The inputs that decide the results, which a command must match to carry on an earlier run."""
        return self.design.record() | {
            "settings": self.config.settings.model_dump(mode="json"),
            "metric": self.config.metric,
            "data_fingerprint": self.dataset.fingerprint,
            "fold_fingerprints": [fold.fingerprint for fold in self.folds],
            "backbone_fingerprints": sorted(info.fingerprint for info in self.backbones.values()),
            "backbone_architectures": sorted(info.architecture for info in self.backbones.values()),
            "word_vectors_fingerprint": fingerprint(vars(self.names)) if self.names else None,
        }

    def check_local_weights(self) -> None:
        for name in self.backbones:
            if name.startswith("local-dir:") and self.services.joined:
                from czsl_platform.cluster.nodes import check_nodes_see

                check_nodes_see(Path(name.removeprefix("local-dir:")), "Put these weights there on every node.")


def make_plan(
    request: Request, config: RunConfig, design: Design, dataset: Dataset, folds: list[Dataset], services: Services
) -> Plan:
    """Check the weights that the trials need, the cluster, and any earlier run. A dry run starts no Ray."""
    if isinstance(design, SweepDesign):
        _check_search(design, request)
    names = read_word_vectors(config.word_vectors, dataset.vocabulary) if config.word_vectors else None
    variants = design.variants(config.settings)
    backbones, resizes = _try_models(variants, dataset, config.workers)
    placement = _place(config, variants, services, request.dry_run)
    plan = Plan(request, config, design, dataset, folds, backbones, resizes, names, placement, services)
    plan.check_local_weights()
    if request.earlier:
        check_same(request.earlier, plan.identity(), dataset)
    return plan


def _check_search(design: SweepDesign, request: Request) -> None:
    if request.earlier and (begun := len(request.earlier.trial_numbers())) > design.limits.trials:
        raise InputError(f"the run has begun {begun} trials already, so --trials cannot be {design.limits.trials}")
    if request.sampler:
        check_sampler(request.sampler, design.space)
    elif design.sampler.startswith(PYTHON_SAMPLER):
        raise InputError(
            f"this search has Optuna's {design.sampler.removeprefix(PYTHON_SAMPLER)}, which only Python can pass. "
            "Give a new one as `sampler=` to `czsl.resume` or `czsl.sweep`."
        )


def _try_models(
    variants: list[Settings], dataset: Dataset, workers: int
) -> tuple[dict[str, BackboneInfo], set[Resize]]:
    """Build a model of each kind, backbone and preprocessing, which also downloads the weights once for all trials."""
    distinct = {
        (each.model.name, each.backbone, each.pictures.size, each.pictures.crop): each for each in variants[::-1]
    }
    backbones: dict[str, BackboneInfo] = {}
    resizes = set()
    for settings in distinct.values():
        model = build_model(settings, dataset.vocabulary, torch.device("cpu"))
        info, given = model.backbone_info, settings.flat()
        if chosen := [f"{name}={value}" for name, value in model.settings.flat().items() if value != given[name]]:
            logger.info(f"Defaults on this backbone: {', '.join(chosen)}")
            info = replace(info, note=f"{info.note}; its defaults {', '.join(chosen)}".removeprefix("; "))
        if chosen or settings.backbone not in backbones:
            backbones[settings.backbone] = info
        if workers * settings.train.accumulation > 1 and (effect := effect_of_passes(model)):
            logger.warning(f"{settings.model.name}'s {effect} depend on how workers and accumulation divide a batch")
        resizes.add(model.resize)
    return backbones, resizes


def _place(config: RunConfig, variants: list[Settings], services: Services, dry_run: bool) -> Placement:
    if config.in_process:
        placement = replace(place(config, [this_machine()]), trials=1)
        logger.info(f"Cluster: none; training in this process with {placement.devices}")
        return placement
    if dry_run and not services.joined:
        placement = place(config, [this_machine()])
    else:
        from czsl_platform.cluster.scaling import plan_placement
        from czsl_platform.execution.messages import pickle_for_workers

        pickle_for_workers(variants, *(each.model for each in variants))  # which refuses a class that cannot be sent
        if not services.joined:
            services.connect()
        placement = plan_placement(config, local=not services.joined)
    logger.info(f"Cluster: {'joined' if services.joined else 'local'}, {placement}")
    return placement
