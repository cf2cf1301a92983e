"""A sweep: search, evaluate the best trials, and keep the winner."""

import time
from dataclasses import asdict
from functools import partial
from typing import Any

from czsl_models.core.space import SearchSpace
from czsl_models.errors import InputError
from czsl_platform.cli.output import err
from czsl_platform.finals import finalists, hold_finals
from czsl_platform.folders.run_folder import SWEEP_FILE, RunFolder
from czsl_platform.plan import Plan
from czsl_platform.report.insights import keep_insights
from czsl_platform.run import recorded
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.search.proposer import Limits
from czsl_platform.search.space import as_texts
from czsl_platform.tracking.model import log_model


def sweep(plan: Plan, earlier: RunFolder | None, space: SearchSpace, limits: Limits, top: int) -> dict[str, Any]:
    config, started = plan.config, time.monotonic()
    if earlier and (begun := len(earlier.read_trials())) > limits.trials:
        raise InputError(f"the run has begun {begun} trials already, so --trials cannot be {limits.trials}")
    design = {"search": sorted(as_texts(space)), "grace_epochs": limits.grace_epochs}
    with recorded(plan, earlier, config.model.name, SWEEP_FILE, design) as run:
        folder, tracker = run.folder, run.tracker
        trials = run.train(OptunaSearch(config.settings, space, folder, limits))
        best_trials = finalists(trials, top)
        err.print(f"Evaluating the best {len(best_trials)} of {len(trials)} and the untrained backbone")
        finals = hold_finals(run.start_evaluator(space), best_trials, config.settings, folder)
        best = finals.top[0]
        folder.keep_winner(best["trial"])
        keep_insights(finals.insights, plan.dataset.splits["test"], folder)
        for result in finals.top:
            tracker.log_trial_results(result["trial"], result)
        tracker.log_winner(best, finals.untrained)
        tracker.log_files(folder.best)
        tracker.log_with(partial(log_model, folder.best))
        backbone = best["params"].get("backbone", config.backbone)
        return run.summarise(
            {
                "backbone": {"name": backbone, **asdict(plan.backbones[backbone])},
                "best": best,
                "top": finals.top,
                "untrained": finals.untrained,
                "trials": [trial.record() for trial in trials],
                "seconds": time.monotonic() - started,
            }
        )
