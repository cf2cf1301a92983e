"""After the search: choose the winner on validation, and only then look at the test split."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorProxy
from ray.exceptions import RayError

from czsl_models.core.memory import is_out_of_memory
from czsl_models.core.settings import Settings
from czsl_models.errors import RunError
from czsl_platform.cli.output import warn
from czsl_platform.evaluator import Evaluator, Tuned
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.trial import Trial, usable_trials


@dataclass(frozen=True)
class Finals:
    top: list[dict[str, Any]]  # {trial, params, val, test}, the winner first
    untrained: dict[str, Any]  # {params, val, test}
    insights: dict[str, Any] | None


def finalists(trials: list[Trial], count: int) -> list[Trial]:
    return sorted(usable_trials(trials), key=lambda trial: -(trial.val_auc or 0))[:count]


def hold_finals(evaluator: ActorProxy[Evaluator], trials: list[Trial], settings: Settings, folder: RunFolder) -> Finals:
    def result(tuned: Tuned) -> dict[str, Any]:
        return {"params": tuned.params, "val": tuned.val, "test": ray.get(evaluator.test.remote(tuned.model))}

    try:
        tuned = {trial.id: ray.get(evaluator.tune.remote(folder.read_model(trial.id))) for trial in trials}
        ranking = sorted(tuned, key=lambda number: -tuned[number].val["closed"]["auc_exact"])
        winner = tuned[ranking[0]]
        untrained = ray.get(evaluator.tune_untrained.remote(settings.replace(winner.params)))
        for number in ranking:
            folder.put_trial_files(number, tuned[number].model)
        top = [{"trial": number, **result(tuned[number])} for number in ranking]
        return Finals(top, result(untrained), _insights(evaluator, winner, untrained))
    except RayError as error:
        raise evaluation_failed(error) from None


def evaluation_failed(error: RayError) -> RunError:
    if is_out_of_memory(error):
        return RunError(
            "the evaluation ran out of memory; the trained models are kept. Resume with a lower --top (for a sweep) or "
            "--concurrent-trials (for a study), a larger --gpus-per-worker, or a larger node."
        )
    return RunError(f"the evaluation failed; the trained models are kept.\n{error}")


def _insights(evaluator: ActorProxy[Evaluator], winner: Tuned, untrained: Tuned) -> dict[str, Any] | None:
    try:
        return ray.get(evaluator.insights.remote(winner.model, untrained.model))
    except RayError as error:  # the results stand without them
        warn(f"the report will lack the winner's figures: {str(error).strip().splitlines()[-1]}")
        return None
