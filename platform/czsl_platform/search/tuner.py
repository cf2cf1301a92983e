"""Ray Tune's side of the search: a searcher, a scheduler and a callback, all thin, around the ledger."""

import time
from typing import Any

import ray
from ray import tune
from ray.actor import ActorProxy
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from czsl_models.errors import RunError
from czsl_platform.cli.output import warn
from czsl_platform.cluster.board import Board
from czsl_platform.cluster.environment import environment
from czsl_platform.cluster.trainer import Job, run_trial
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.proposer import Limits

POLL_SECONDS = 0.5
TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted search would look finished
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last report is its outcome, which has no metric
}


def run_search(job: Job, ledger: Ledger, limits: Limits, longest: int) -> None:
    """Run the trials, none of which has more than `longest` epochs. The results are in the ledger."""
    # The trial's driver only waits. If it held a CPU, its own workers could be left without one.
    driver = tune.PlacementGroupFactory([{"memory": 1 << 20}])
    grace = min(limits.grace_epochs or longest, longest)
    try:
        with environment(TUNE_SWITCHES):
            tune.Tuner(
                tune.with_resources(tune.with_parameters(run_trial, job=job), driver),
                tune_config=tune.TuneConfig(
                    search_alg=_LedgerSearcher(ledger),
                    scheduler=_CooperativeAsha(ledger, job.board, grace, longest),
                    num_samples=limits.trials,
                    max_concurrent_trials=min(job.placement.trials, limits.at_once or limits.trials),
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=str(job.folder.scratch),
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
        if self._ledger.trials and self._ledger.out_of_time:
            return Searcher.FINISHED
        trial = self._ledger.start()
        return {"id": trial.id, "params": trial.params}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The callback tells Optuna, since it knows why the trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """Optuna keeps its own journal."""


class _CooperativeAsha(ASHAScheduler):
    """Leaves its verdict for the workers to read. Killing a trial's driver would strand its workers' resources."""

    def __init__(self, ledger: Ledger, board: ActorProxy[Board], grace: int, longest: int) -> None:
        super().__init__("epoch", "val_auc", "max", max_t=longest, grace_period=grace, reduction_factor=2)
        self._ledger = ledger
        self._board = board

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        if "epoch" in result:
            weak = super().on_trial_result(tune_controller, trial, result) == self.STOP
            self._board.decide.remote(trial.config["id"], result["epoch"], not (weak or self._ledger.out_of_time))
        return self.CONTINUE

    def save(self, checkpoint_path: str) -> None:
        """The rungs can be rebuilt from the trials' histories."""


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
        if "epoch" in result:
            self._ledger.add_epoch(ours, result["record"])
        elif "failure" in result:
            self._ledger.end(ours, **result["failure"])

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        ours = self._ledger.trials[trial.config["id"]]
        if ours.status == "running":
            self._ledger.end(ours, "completed" if len(ours.history) == ours.planned_epochs else "stopped")

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        ours = self._ledger.trials[trial.config["id"]]
        if ours.status == "running":
            self._ledger.end(ours, "failed", "the process that drove the trial died", str(trial.get_error()))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() > self._next_poll:
            self._poll()

    def _poll(self) -> None:
        self._next_poll = time.monotonic() + POLL_SECONDS
        progress, warnings = ray.get(self._board.news.remote())
        for number, share in progress.items():
            self._ledger.trials[number].progress = share
        for warning in warnings:
            warn(warning)
