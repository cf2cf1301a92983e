"""Training with Ray Tune and evaluating on actors. Tune's searcher, scheduler and callback defer to the recorder."""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from czsl_models.backbones.hub import retrying
from czsl_models.core.encoding import Encoder, PictureShard, description
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.settings import Settings
from czsl_models.data import store
from czsl_models.data.cache import is_writable
from czsl_models.data.dataset import Vocabulary
from czsl_models.errors import RunError
from czsl_models.io.budget import Budget
from czsl_models.io.disk import full_disk_in
from czsl_models.io.files import cache_root
from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import cluster_address, environment, quiet
from czsl_platform.cluster.nodes import check_lasts, check_nodes_have, check_shared, resources_of_this_node
from czsl_platform.cluster.origin import serving_files
from czsl_platform.cluster.placement import check_local_gpus, place, this_machine
from czsl_platform.cluster.scaling import await_nodes, plan_placement, remove_abandoned_groups
from czsl_platform.execution.evaluation_actors import EvaluationActors
from czsl_platform.execution.events import EventHandler
from czsl_platform.execution.executor import Executor, Result, Task
from czsl_platform.execution.job import Job
from czsl_platform.execution.messages import Link, pickle_for_workers, start_queue
from czsl_platform.execution.ray_data import map_on_workers
from czsl_platform.execution.trial_actor import RETRIES, TrialActor
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Failure
from czsl_platform.search.recorder import TrialRecorder

TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failure is a result with no metric
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # no epoch starts before the last one is recorded
}

logger = logging.getLogger(__name__)


class RayExecutor(Executor):
    """It joins a cluster at once, if there is one. Otherwise it starts its own, after the slower checks have passed."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self._address = config.address if ray.is_initialized() else cluster_address(config.address)
        self._is_local = not (ray.is_initialized() or self._address)
        self._evaluators: EvaluationActors | None = None
        self._shared_folder: Path | None = None
        if self._is_local:
            check_local_gpus(config)
        else:
            self.enter_context(connect(self._address, config.dashboard))

    def has_gpu(self, config: RunConfig) -> bool:
        return bool((place(config, [this_machine()]) if self._is_local else plan_placement(config, local=False)).gpus)

    def prepare(self, spec: RunSpec, job: Job, dry_run: bool) -> None:
        self._spec, self._job = spec, job
        if dry_run and self._is_local:
            self._placement = place(spec, [this_machine()])
        else:
            pickle_for_workers(job.variants, job.variants)  # which refuses a class that cannot be sent
            if self._is_local:
                self.enter_context(connect(None, spec.dashboard))
            self._placement = plan_placement(spec, self._is_local)
        logger.info(f"Cluster: {'local' if self._is_local else 'joined'}, {self._placement}")
        self._check_local_weights()
        self.callback(self._end_evaluators)

    def check_shared(self, folder: Path, is_storage: bool = False) -> None:
        if not self._is_local:
            check_lasts(folder, is_storage)
            self._shared_folder = folder

    def train(self, recorder: TrialRecorder) -> None:
        self._end_evaluators()
        job = ray.put(pickle_for_workers(self._workers_job.without_test(), self._job.variants))
        _run_tune(Link(job, start_queue(), self._placement, recorder.folder.path, self._is_local), recorder)

    def _run(self, tasks: Sequence[Callable[[], Task[Result]]], budget: Budget) -> Generator[Result]:
        if not self._evaluators:
            job, most = self._workers_job, min(len(tasks), self._spec.concurrent_trials or len(tasks))
            self._evaluators = EvaluationActors(job, self._placement, min(most, self._placement.trials))
        try:
            yield from self._evaluators.run(tasks, budget)
        except Exception:
            self._end_evaluators()  # some may still be working, or may be in a bad state
            raise

    def _encode(self, settings: Settings, shards: Sequence[PictureShard], budget: Budget) -> None:
        if sum(len(shard.keys) for shard in shards) <= store.SHARD_ROWS:
            return  # the workers encode so few sooner than new actors could start
        if not is_writable(cache_root()):
            return  # no worker could read what this process would keep in a temporary folder
        self._end_evaluators()
        job = self._workers_job
        make = partial(_encoder, settings, job.datasets[None].vocabulary)
        shards = [replace(shard, origin=job.datasets[None].splits["train"].origin) for shard in shards]
        logger.info("Starting the workers that encode the pictures")
        results = map_on_workers(pickle_for_workers(make, job.variants), shards, self._placement)
        with closing(results), budget.enforced():
            first = next(results)  # so that the workers' start does not enter the estimate of the time left
            store.keep(chain([first], results), shards, description(shards), self._placement.all_workers)

    @cached_property
    def _workers_job(self) -> Job:
        """The job as the workers get it, once the nodes for one trial are there."""
        self._placement = await_nodes(self._spec, self._placement)
        self._check_local_weights()  # again, on any nodes that have come since
        if self._shared_folder:
            check_shared(self._shared_folder)
        return self._job.with_origin(None if self._is_local else self.enter_context(serving_files()))

    def _check_local_weights(self) -> None:
        for name in () if self._is_local else {settings.backbone for settings in self._job.variants}:
            check_nodes_have(name)

    def _end_evaluators(self) -> None:
        if self._evaluators:
            self._evaluators.close()
        self._evaluators = None


def _encoder(settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Encoder:
    return encoder_of(retrying(lambda: build_model(settings, vocabulary, device)))


def _run_tune(link: Link, recorder: TrialRecorder) -> None:
    """Tune gets a thread of its own. This one handles the workers' events, and stops Tune tidily after Ctrl-C."""
    handler, stop = EventHandler(link.events, recorder), _Stopper()

    def fit() -> None:
        try:
            _fit(link, recorder, stop)
        finally:
            handler.stop()

    with environment(TUNE_SWITCHES), quiet("ray.tune", logging.CRITICAL):  # the recorder tells of failed trials
        tuning = in_background(fit)
        try:
            handler.run()
        finally:
            stop.set()
            wait([tuning])
            handler.close()
            remove_abandoned_groups(seconds=5)
    if isinstance(error := tuning.exception(), tune.TuneError):  # it wraps what the recorder raised
        cause = str(error).strip().splitlines()[-1]
        raise full_disk_in(cause, recorder.folder.path) or RunError(f"the search could not go on: {cause}")
    tuning.result()


def _fit(link: Link, recorder: TrialRecorder, stop: "_Stopper") -> None:
    # A trial's actor only waits. If it held a CPU, its own workers could be left without one.
    resources = tune.PlacementGroupFactory([resources_of_this_node()])
    tune.Tuner(
        tune.with_resources(tune.with_parameters(TrialActor, link=link), resources),
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=_Searcher(recorder),
            scheduler=_Scheduler(recorder),
            num_samples=recorder.remaining,
            max_concurrent_trials=min(link.placement.trials, recorder.spec.concurrent_trials or recorder.remaining),
            reuse_actors=True,
            trial_name_creator=_name,
            trial_dirname_creator=_name,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(recorder.folder.scratch),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            callbacks=[_Failures(recorder), stop],
            stop=stop,
            progress_reporter=tune.CLIReporter(),  # the one for notebooks would clear the cell's output
            verbose=0,
        ),
    ).fit()


def _name(trial: TuneTrial) -> str:
    return f"trial-{trial.config['trial']}"


class _Searcher(Searcher):
    def __init__(self, recorder: TrialRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self._recorder.start()):
            return Searcher.FINISHED
        return {"trial": trial.id, **self._recorder.spec.settings.replace(trial.params).flat()}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The recorder tells Optuna, since it knows why the trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """A resume reads the run's folder."""


class _Scheduler(FIFOScheduler):
    def __init__(self, recorder: TrialRecorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        goes_on = self._recorder.add_epoch(self._recorder.trials[trial.config["trial"]], result["record"])
        return self.CONTINUE if goes_on else self.STOP


class _Failures(tune.Callback):
    def __init__(self, recorder: TrialRecorder) -> None:
        self._recorder = recorder

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        if "failure" in result:
            self._fail(trial, result["failure"])

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._fail(trial, Failure("failed", "the process that drove the trial died", str(trial.get_error())))

    def _fail(self, trial: TuneTrial, failure: Failure) -> None:
        if (ours := self._recorder.trials[trial.config["trial"]]).status == "running":
            self._recorder.fail(ours, failure)


class _Stopper(tune.Stopper, tune.Callback):
    """Stops Tune, and kills the trials' actors, since Tune would wait ten seconds for those that are in an epoch."""

    def __init__(self) -> None:
        self._is_set = False
        self._actors: list[Any] = []

    def __getstate__(self) -> dict[str, object]:
        return {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._actors.append(trial.temporary_state.ray_actor)

    def set(self) -> None:
        self._is_set = True
        for actor in self._actors:
            ray.kill(actor)

    def stop_all(self) -> bool:
        return self._is_set
