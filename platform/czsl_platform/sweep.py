"""A sweep: search, evaluate the best trials, and keep the winner."""

import time
from dataclasses import asdict
from typing import Any

from czsl_models.space import SearchSpace
from czsl_platform import store
from czsl_platform.cli.output import err
from czsl_platform.evaluator import start_evaluator
from czsl_platform.finals import finalists, hold_finals
from czsl_platform.plan import Plan, shared_runs_folder
from czsl_platform.run import recorded
from czsl_platform.run_folder import RunFolder
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.search.proposer import Limits
from czsl_platform.tracking import Tracker


def sweep(plan: Plan, space: SearchSpace, limits: Limits, top: int) -> dict[str, Any]:
    config, started = plan.config, time.monotonic()
    tracker = Tracker(store.chosen_uri(config.tracking_uri), shared_runs_folder(plan))
    # The folder is claimed last, so that a refusal leaves nothing in the way of the next try.
    folder = RunFolder.claim(config.out, f"{config.model.name}-{plan.dataset.title}")
    with recorded(plan, folder, tracker, config.record()) as run:
        trials = run.train(OptunaSearch(config.settings, space, folder.journal, limits))
        best_trials = finalists(trials, top)
        err.print(f"Evaluating the best {len(best_trials)} of {len(trials)} and the untrained backbone")
        evaluator = start_evaluator(plan.dataset, space, plan.placement, plan.names)
        finals = hold_finals(evaluator, best_trials, config.settings, folder)
        best = finals.top[0]
        backbone = best["params"].get("backbone", config.backbone)
        summary = run.summarise(
            {
                "backbone": {"name": backbone, **asdict(plan.backbones[backbone])},
                "best": best,
                **vars(finals),
                "trials": [trial.record() for trial in trials],
                "seconds": time.monotonic() - started,
            }
        )
        for result in finals.top:
            tracker.log_trial_results(result["trial"], result)
        tracker.log_winner(best, finals.untrained)
        tracker.log_files(folder.best)
    return summary
