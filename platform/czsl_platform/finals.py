"""After the search: choose the winner on validation, and only then look at the test split."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorProxy
from ray.exceptions import RayError

from czsl_models.errors import RunError
from czsl_models.settings import Settings
from czsl_platform.evaluator import Evaluator
from czsl_platform.run_folder import RunFolder
from czsl_platform.search.trial import Trial


@dataclass(frozen=True)
class Finals:
    top: list[dict[str, Any]]  # {trial, params, val, test}, the winner first
    untrained: dict[str, Any]  # {params, val, test}


def finalists(trials: list[Trial], count: int) -> list[Trial]:
    usable = [trial for trial in trials if trial.usable]
    if not usable:
        raise all_failed(trials)
    return sorted(usable, key=lambda trial: -(trial.val_auc or 0))[:count]


def all_failed(trials: list[Trial]) -> RunError:
    first = trials[0]
    return RunError(f"every trial failed. The first, trial {first.id}, {first.status}: {first.error}")


def hold_finals(evaluator: ActorProxy[Evaluator], trials: list[Trial], settings: Settings, folder: RunFolder) -> Finals:
    untrained = folder.scratch / "untrained"
    try:
        tuned = {trial.id: ray.get(evaluator.tune.remote(folder.trial(trial.id))) for trial in trials}
        ranking = sorted(tuned, key=lambda number: -tuned[number].val["closed"]["auc_exact"])
        folder.keep_winner(ranking[0])

        ray.get(evaluator.save_untrained.remote(settings.replace(tuned[ranking[0]].params), untrained))
        baseline = ray.get(evaluator.tune.remote(untrained))
        top = [
            {"trial": number, **vars(tuned[number]), "test": ray.get(evaluator.test.remote(folder.trial(number)))}
            for number in ranking
        ]
        return Finals(top, {**vars(baseline), "test": ray.get(evaluator.test.remote(untrained))})
    except RayError as error:
        raise RunError(f"the evaluation failed; the trained models are in {folder.path / 'trials'}.\n{error}") from None
