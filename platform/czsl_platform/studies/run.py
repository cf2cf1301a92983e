"""Running a study, or what is left of one."""

from collections import deque
from typing import Any

import ray
from ray.actor import ActorProxy
from ray.exceptions import RayError

from czsl_models.errors import DamagedModelError, DivergedError
from czsl_platform.cli.output import err, warn
from czsl_platform.evaluator import Evaluator
from czsl_platform.finals import evaluation_failed
from czsl_platform.folders.run_folder import STUDY_FILE, RunFolder
from czsl_platform.plan import Plan
from czsl_platform.run import Run, recorded
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.search.trial import Trial, usable_trials
from czsl_platform.studies.design import Design
from czsl_platform.studies.spread import spread_over_seeds
from czsl_platform.studies.tables import Layout, table_files


def run_study(
    plan: Plan, earlier: RunFolder | None, design: Design, at_once: int | None, layout: Layout
) -> dict[str, Any]:
    with recorded(plan, earlier, design.name, STUDY_FILE, design.record()) as run:
        folder = run.folder
        trials = run.train(FixedTrials(design.trials(), at_once))
        _evaluate(run, [trial for trial in trials if trial.usable and not folder.has(_results(trial))], at_once)
        results = {trial.id: folder.read(_results(trial)) for trial in usable_trials(trials)}
        if len(results) < len(trials):
            failed = f"{len(trials) - len(results)} of {len(trials)} trials failed, and are left out"
            warn(f"{failed}. Unless they diverged, `{folder.resume_command}` tries them again.")
        for number, result in results.items():
            run.tracker.log_trial_results(number, result)
        backbones = [{"name": name, "note": info.note} for name, info in plan.backbones.items()]
        about = {"study": design.name, "backbones": backbones, "seeds": list(design.seeds)}
        summary = run.summarise({**about, "rows": spread_over_seeds(design, results), **layout.record()})
        run.tracker.log_files(*(folder.put(name, content) for name, content in table_files(summary).items()))
        return summary


def _evaluate(run: Run, trials: list[Trial], at_once: int | None) -> None:
    """Each actor gets its next model when it has finished one, so few models are in memory at once."""
    if not trials:
        return
    err.print(f"Evaluating {len(trials)} trials")
    waiting = deque(trials)
    busy: dict[Any, tuple[ActorProxy[Evaluator], Trial]] = {}  # by the outcome that is awaited
    idle = [run.start_evaluator({}) for _ in range(min(run.placement.trials, at_once or len(trials), len(trials)))]
    while waiting or busy:
        while waiting and idle:
            actor, trial = idle.pop(), waiting.popleft()
            busy[actor.assess.remote(run.folder.read_model(trial.id))] = actor, trial
        idle.clear()  # which frees their places for any actor that has lost its node
        (outcome,), _ = ray.wait(list(busy))
        actor, trial = busy.pop(outcome)
        idle.append(actor)
        try:
            model, results = ray.get(outcome)
        except RayError as error:
            if not isinstance(cause := getattr(error, "cause", None), DamagedModelError | DivergedError):
                raise evaluation_failed(error) from None
            _reject(run, trial, f"it could not be evaluated: {cause}")
        else:
            run.folder.put_trial_files(trial.id, model)
            run.folder.write(_results(trial), results)
        del actor


def _reject(run: Run, trial: Trial, error: str) -> None:
    """The model's own fault, such as damaged weights. With no history, a resume trains it from the start."""
    trial.status, trial.error, trial.history = "failed", error, []
    warn(f"trial {trial.id} failed: {error}")
    run.folder.write_trial(trial)
    run.tracker.record_trial(trial, {})


def _results(trial: Trial) -> str:
    return f"trials/{trial.id}/results.json"
