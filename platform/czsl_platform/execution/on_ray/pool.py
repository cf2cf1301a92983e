"""A pool of workers on Ray: Ray Data encodes the pictures, and actors run the tasks."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import ray
import torch

from czsl_models.backbones.hub import retrying
from czsl_models.core.encoding import Encoder, PictureShard, description
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.settings import Settings
from czsl_models.data import store
from czsl_models.data.cache import is_writable
from czsl_models.data.dataset import Origin, Vocabulary
from czsl_models.io.budget import UNLIMITED, Budget
from czsl_models.io.files import cache_root
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import cluster_address
from czsl_platform.cluster.file_server import serving_files
from czsl_platform.cluster.nodes import check_lasts, check_nodes_have, check_shared
from czsl_platform.cluster.placement import check_local_gpus, place, this_machine
from czsl_platform.cluster.scaling import await_nodes, plan_placement
from czsl_platform.execution.on_ray.mailbox import Mailbox, open_mailbox
from czsl_platform.execution.on_ray.messages import pickle_for_workers
from czsl_platform.execution.on_ray.pool_actors import PoolActors
from czsl_platform.execution.on_ray.ray_data import map_on_workers
from czsl_platform.execution.pool import Need, Pool, PoolWorker, Task, TaskResult, Work
from czsl_platform.runs.config import ClusterConfig

logger = logging.getLogger(__name__)


class RayPool(Pool):
    """It joins a cluster at once, if there is one. Otherwise it starts its own, after the slower checks have passed."""

    def __init__(self, config: ClusterConfig) -> None:
        super().__init__()
        self._address = config.address if ray.is_initialized() else cluster_address(config.address)
        self._is_local = not (ray.is_initialized() or self._address)
        self._actors: PoolActors | None = None
        self._shared_folder: Path | None = None
        if self._is_local:
            check_local_gpus(config)
        else:
            self.enter_context(connect(self._address, config.dashboard))

    def has_gpu(self, config: ClusterConfig) -> bool:
        placement = place(config, [this_machine()]) if self._is_local else plan_placement(config, local=False)
        return bool(placement.gpus)

    def prepare(self, config: ClusterConfig, work: Work, worker_class: type[PoolWorker], dry_run: bool) -> None:
        self._config = config
        self._work = work
        self._worker_class = worker_class
        if dry_run and self._is_local:
            self.placement = place(config, [this_machine()])
        else:
            pickle_for_workers(work.variants, work.variants)  # which refuses a class that cannot be sent
            if self._is_local:
                self.enter_context(connect(None, config.dashboard))
            self.placement = plan_placement(config, self._is_local)
        logger.info(f"Cluster: {'local' if self._is_local else 'joined'}, {self.placement}")
        self._check_nodes_have_weights()

    def check_shared(self, folder: Path, is_storage: bool = False) -> None:
        if not self._is_local:
            check_lasts(folder, is_storage)
            self._shared_folder = folder

    def run(self, tasks: Sequence[Callable[[], Task[TaskResult]]], budget: Budget = UNLIMITED) -> Generator[TaskResult]:
        if not self._actors:
            work = self._reachable_work
            self._actors = PoolActors(work, self._worker_class, self.placement, self._mailbox.new_queue())
        self._actors.grow_to(min(len(tasks), self._config.most_at_once or len(tasks), self.placement.all_workers))
        try:
            yield from self._actors.run(tasks, budget)
        except BaseException:
            self._end_actors()  # some may still be working, or may be in a bad state
            raise

    def _encode(self, need: Need, shards: Sequence[PictureShard], budget: Budget) -> None:
        if sum(len(shard.keys) for shard in shards) <= store.SHARD_ROWS:
            return  # the workers encode so few sooner than new actors could start
        if not is_writable(cache_root()):
            return  # no worker could read what this process would keep in a temporary folder
        self._end_actors()
        make_encoder = partial(_encoder, need.settings, need.vocabulary)
        shards = [replace(shard, origin=self._origin) for shard in shards]
        logger.info("Starting the workers that encode the pictures")
        results = map_on_workers(pickle_for_workers(make_encoder, self._work.variants), shards, self.placement)
        with closing(results), budget.enforced():
            first = next(results)  # so that the workers' start does not enter the estimate of the time left
            store.keep(chain([first], results), shards, description(shards), self.placement.all_workers)

    @cached_property
    def _mailbox(self) -> Mailbox:
        mailbox = self.enter_context(open_mailbox())
        self.callback(self._end_actors)  # before the mailbox ends, since it carries the last lines of their log
        return mailbox

    @cached_property
    def _reachable_work(self) -> Any:
        """The work, in a form whose pictures can be read from any node."""
        return self._work.with_origin(self._origin)

    @cached_property
    def _origin(self) -> Origin | None:
        """How the workers reach this machine's files. It is there once the nodes for one trial are."""
        self.placement = await_nodes(self._config, self.placement)
        self._check_nodes_have_weights()  # again, on any nodes that have come since
        if self._shared_folder:
            check_shared(self._shared_folder)
        return None if self._is_local else self.enter_context(serving_files())

    def _check_nodes_have_weights(self) -> None:
        """Refuse a backbone in a folder that a node of a joined cluster lacks."""
        if self._is_local:
            return
        for backbone in {settings.backbone for settings in self._work.variants}:
            check_nodes_have(backbone)

    def _end_actors(self) -> None:
        if self._actors:
            self._actors.close()
        self._actors = None


def _encoder(settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Encoder:
    return encoder_of(retrying(lambda: build_model(settings, vocabulary, device)))
