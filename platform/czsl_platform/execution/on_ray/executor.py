"""Training with Ray Tune. Tune's searcher, scheduler and callback defer to the recorder."""

import logging
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Lock
from typing import Any

import ray
from ray import tune
from ray.exceptions import ObjectLostError, RayActorError
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from czsl_models.errors import RunError
from czsl_models.io.disk import full_disk_in
from czsl_models.io.timeouts import in_background
from czsl_platform.cluster.environment import environment, quiet
from czsl_platform.cluster.nodes import resources_of_this_node
from czsl_platform.cluster.ray_internals import remove_abandoned_groups
from czsl_platform.execution.executor import Executor
from czsl_platform.execution.on_ray.mailbox import MessageQueue
from czsl_platform.execution.on_ray.messages import (
    EpochOutcome,
    LogLine,
    PrintedText,
    RunLink,
    StepProgress,
    pickle_for_workers,
)
from czsl_platform.execution.on_ray.pool import RayPool
from czsl_platform.execution.on_ray.trial_actor import RETRIES, TrialActor
from czsl_platform.runs.trial import Failure
from czsl_platform.search.recorder import TrialRecorder

TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failure is a result with no metric
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # no epoch starts before the last one is recorded
}


class RayExecutor(RayPool, Executor):
    def train(self, recorder: TrialRecorder) -> None:
        self._end_actors()  # which hold the CPUs and GPUs that the trials need
        job = pickle_for_workers(self._reachable_work.without_test(), self._work.variants)
        link = RunLink(
            job=ray.put(job),
            mailbox=self._mailbox,
            events=self._mailbox.new_queue(),
            placement=self.placement,
            folder=recorder.folder.path,
            is_local=self._is_local,
        )
        _search(link, recorder)


def _search(link: RunLink, recorder: TrialRecorder) -> None:
    """Tune gets a thread of its own. This one handles the workers' events, and stops Tune tidily after Ctrl-C."""
    handler = _EventHandler(link.events, recorder)
    stopper = _Stopper()

    def run_tune() -> None:
        try:
            _tuner(link, recorder, stopper).fit()
        finally:
            handler.stop()

    with environment(TUNE_SWITCHES), quiet("ray.tune", logging.CRITICAL):  # the recorder tells of failed trials
        tuning = in_background(run_tune)
        try:
            handler.run()
        finally:
            stopper.stop_now()
            wait([tuning])
            handler.close()
            remove_abandoned_groups(seconds=5)
    error = tuning.exception()
    if isinstance(error, tune.TuneError):  # it wraps what the recorder raised
        cause = str(error).strip().splitlines()[-1]
        raise full_disk_in(cause, recorder.folder.path) or RunError(f"the search could not go on: {cause}")
    tuning.result()


def _tuner(link: RunLink, recorder: TrialRecorder, stopper: "_Stopper") -> tune.Tuner:
    # A trial's actor only waits. If it held a CPU, its own workers could be left without one.
    resources = tune.PlacementGroupFactory([resources_of_this_node()])
    return tune.Tuner(
        tune.with_resources(tune.with_parameters(TrialActor, link=link), resources),
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=_Searcher(recorder),
            scheduler=_Scheduler(recorder),
            num_samples=recorder.remaining,
            max_concurrent_trials=min(link.placement.trials, recorder.spec.concurrent_trials or recorder.remaining),
            reuse_actors=True,
            trial_name_creator=_trial_name,
            trial_dirname_creator=_trial_name,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(recorder.folder.scratch),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            callbacks=[_FailureCallback(recorder), stopper],
            stop=stopper,
            progress_reporter=tune.CLIReporter(),  # the one for notebooks would clear the cell's output
            verbose=0,
        ),
    )


def _trial_name(trial: TuneTrial) -> str:
    return f"trial-{trial.config['trial']}"


class _EventHandler:
    """What the driver does with the events that workers send while Tune runs.

    Each epoch's files are stored in a thread of their own, so that only the trial that sent them waits.
    """

    def __init__(self, events: MessageQueue, recorder: TrialRecorder) -> None:
        self._events = events
        self._recorder = recorder
        self._storing: list[Future[None]] = []
        self._locks: defaultdict[int, Lock] = defaultdict(Lock)  # by trial, as lost workers' files may arrive late
        self._error: Exception | None = None

    def run(self) -> None:
        """Handle events until `stop` is called, or until files cannot be stored."""
        try:
            while event := self._events.get():
                self._handle(event)
        except RayActorError as error:
            raise RunError(f"the search could not go on, since Ray has lost its queue of events: {error}") from None
        if self._error:
            raise self._error

    def stop(self) -> None:
        with suppress(RayActorError):
            self._events.put(None)

    def close(self) -> None:
        wait(self._storing)
        self._events.close()

    def _handle(self, event: object) -> None:
        match event:
            case EpochOutcome():
                lock = self._locks[event.trial]
                self._storing = [future for future in self._storing if not future.done()]
                self._storing.append(in_background(lambda: self._store(event, lock)))
            case StepProgress(trial, share):
                self._recorder.progress.advance(trial, share)
            case PrintedText(trial, text):
                self._recorder.folder.append_output(trial, text)
            case LogLine():
                event.log()

    def _store(self, outcome: EpochOutcome, lock: Lock) -> None:
        try:
            with lock, suppress(ObjectLostError, RayActorError):  # its workers are lost, so the epoch is repeated
                self._recorder.folder.put_trial_files(outcome.trial, ray.get(outcome.files))
                outcome.reply.put(outcome.result)
        except Exception as error:
            self._error = error
            self.stop()


class _Searcher(Searcher):
    """Gives Tune the trials that the recorder hands out."""

    def __init__(self, recorder: TrialRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        trial = self._recorder.start()
        if not trial:
            return Searcher.FINISHED
        return {"trial": trial.id, **self._recorder.spec.settings.replace(trial.params).flat()}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The recorder tells Optuna, since it knows why the trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """A resume reads the run's folder."""


class _Scheduler(FIFOScheduler):
    """Passes each epoch to the recorder, which says whether the trial goes on."""

    def __init__(self, recorder: TrialRecorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        recorded = self._recorder.trials[trial.config["trial"]]
        goes_on = self._recorder.add_epoch(recorded, result["record"])
        return self.CONTINUE if goes_on else self.STOP


class _FailureCallback(tune.Callback):
    """Tells the recorder of each trial that fails."""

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
        recorded = self._recorder.trials[trial.config["trial"]]
        if recorded.status == "running":
            self._recorder.fail(recorded, failure)


class _Stopper(tune.Stopper, tune.Callback):
    """Stops Tune, and kills the trials' actors, since Tune would wait ten seconds for those that are in an epoch."""

    def __init__(self) -> None:
        self._is_stopped = False
        self._actors: list[Any] = []

    def __getstate__(self) -> dict[str, object]:
        return {}  # Tune pickles its own settings, which a resume never reads

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._actors.append(trial.temporary_state.ray_actor)

    def stop_now(self) -> None:
        self._is_stopped = True
        for actor in self._actors:
            ray.kill(actor)

    def stop_all(self) -> bool:
        return self._is_stopped
