"""Ray Tune's side of the search: a searcher, a scheduler and a callback, all thin, around the ledger."""

import time
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.actor import ActorProxy
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from czsl_models.errors import RunError
from czsl_platform.cli.output import err, warn
from czsl_platform.cluster.board import NEWS, Board
from czsl_platform.cluster.environment import environment
from czsl_platform.cluster.messages import Job, Progress, Restart
from czsl_platform.cluster.nodes import marks_of_this_node
from czsl_platform.cluster.trainable import RETRIES, TrialDriver
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.proposer import Limits
from czsl_platform.search.trial import Trial

POLL_SECONDS = 0.5
TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted search would look finished
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failure is a result with no metric
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # no epoch starts before the last one is stored
}


def run_search(job: Job, ledger: Ledger, limits: Limits, longest: int) -> None:
    """Run the remaining trials, none of which has more than `longest` epochs. The results are in the ledger."""
    # A trial's driver only waits. If it held a CPU, its own workers could be left without one.
    driver = tune.PlacementGroupFactory([marks_of_this_node()])
    try:
        with environment(TUNE_SWITCHES):
            tune.Tuner(
                tune.with_resources(tune.with_parameters(TrialDriver, job=job), driver),
                tune_config=tune.TuneConfig(
                    search_alg=_LedgerSearcher(ledger),
                    scheduler=LedgerAsha(ledger, min(limits.grace_epochs or longest, longest), longest),
                    num_samples=ledger.remaining,
                    max_concurrent_trials=min(job.placement.trials, limits.at_once or limits.trials),
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=str(RunFolder(job.folder).scratch),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    callbacks=[_LedgerCallback(ledger, job.board)],
                    verbose=0,
                ),
            ).fit()
    except tune.TuneError as error:  # it wraps whatever the ledger raised, such as a full disk
        raise RunError(f"the search could not go on: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ledger.abandon_running()


class _LedgerSearcher(Searcher):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(metric="val_auc", mode="max")
        self._ledger = ledger

    def suggest(self, trial_id: str) -> Any:
        return Searcher.FINISHED if self._ledger.out_of_time else {"id": self._ledger.start().id}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The ledger tells Optuna, since it knows why the trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the record."""


class LedgerAsha(ASHAScheduler):
    """Knows trials by the ledger's numbers, which outlast Tune's, and starts with the rungs that they have reached."""

    def __init__(self, ledger: Ledger, grace: int, longest: int) -> None:
        super().__init__("epoch", "val_auc", "max", max_t=longest, grace_period=grace, reduction_factor=2)
        self._ledger = ledger
        for trial in ledger.trials.values():
            for epoch in trial.history:
                self._is_weak(trial, {"epoch": epoch["number"], "val_auc": epoch["val"]["auc_exact"]})

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        ours = self._ledger.trials[trial.config["id"]]
        ends = self._is_weak(ours, result) or result["epoch"] == ours.planned_epochs or self._ledger.out_of_time
        return self.STOP if ends else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> None:
        """Its last epoch has been judged already."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the record."""

    def _is_weak(self, trial: Trial, result: dict[str, Any]) -> bool:
        stand_in: Any = SimpleNamespace(trial_id=trial.id)
        super().on_trial_add(stand_in, stand_in)
        return super().on_trial_result(stand_in, stand_in, result) == self.STOP


class _LedgerCallback(tune.Callback):
    def __init__(self, ledger: Ledger, board: ActorProxy[Board]) -> None:
        self._ledger = ledger
        self._board = board
        self._next_poll = 0.0

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        ours = self._ledger.trials[trial.config["id"]]
        self._poll()
        files = {name: content for sent in ray.get(self._board.empty.remote(ours.id)) for name, content in sent.items()}
        if failure := result.get("failure"):
            self._ledger.end(ours, failure["status"], failure["error"], failure["traceback"])
        else:
            self._ledger.add_epoch(ours, result["record"], files, is_last=result["done"])

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        ours = self._ledger.trials[trial.config["id"]]
        if ours.status == "running":
            self._ledger.end(ours, "failed", "the process that drove the trial died", str(trial.get_error()))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() > self._next_poll:
            self._poll()

    def _poll(self) -> None:
        self._next_poll = time.monotonic() + POLL_SECONDS
        for news in ray.get(self._board.empty.remote(NEWS)):
            if isinstance(news, Progress):
                self._ledger.advance(*news)
            elif isinstance(news, Restart):
                err.print(f"trial {news.trial} goes on after epoch {news.epochs}")
            else:
                warn(news)
