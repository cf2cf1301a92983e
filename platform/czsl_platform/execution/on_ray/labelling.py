"""`czsl predict --address`: labelling shards of pictures on every worker of a cluster."""

import logging
from collections.abc import Generator, Iterable
from contextlib import ExitStack

import torch

import czsl_models
from czsl_models.backbones.hub import retrying
from czsl_models.core.settings import Settings
from czsl_models.inference.labelling import LabelledShard, Labeller, ListedShard, Question
from czsl_models.io.files import Files, unpacked
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import cluster_address
from czsl_platform.cluster.file_server import serving_files
from czsl_platform.cluster.nodes import check_nodes_have
from czsl_platform.cluster.scaling import await_nodes, plan_placement
from czsl_platform.execution.on_ray.messages import pickle_for_workers
from czsl_platform.execution.on_ray.ray_data import map_on_workers
from czsl_platform.runs.config import ClusterConfig


def label_on_ray(
    model: Files,
    settings: Settings,
    question: Question,
    shards: Iterable[ListedShard],
    config: ClusterConfig,
) -> Generator[LabelledShard]:
    """`config` has the cluster's address and the size of a worker."""
    address = cluster_address(config.address)
    with ExitStack() as stack:
        stack.enter_context(connect(address))
        placement = await_nodes(config, plan_placement(config, local=not address))
        logging.getLogger(__name__).info(f"Cluster: room for {placement.trials} x {placement.devices}")
        check_nodes_have(settings.backbone)
        origin = stack.enter_context(serving_files()) if address else None
        backbone = settings.backbone

        def make_labeller(device: torch.device) -> Labeller:
            with unpacked(model) as folder:
                predictor = retrying(lambda: czsl_models.load(folder, device=str(device), backbone=backbone))
            return Labeller(predictor, question, origin)

        yield from map_on_workers(pickle_for_workers(make_labeller, [settings]), shards, placement)
