"""Running a study, or what is left of one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import ray
from filelock import FileLock, Timeout
from ray.exceptions import RayError, RayTaskError

from czsl_models.errors import InputError, RunError
from czsl_platform import store
from czsl_platform.cli.output import err, warn
from czsl_platform.evaluator import start_evaluator
from czsl_platform.finals import all_failed
from czsl_platform.plan import Plan, shared_runs_folder
from czsl_platform.run import Run, recorded
from czsl_platform.run_folder import STUDY_FILE, RunFolder, is_study
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.search.trial import Trial
from czsl_platform.studies.design import Design
from czsl_platform.studies.resuming import check_same, identity
from czsl_platform.studies.spread import spread_over_seeds
from czsl_platform.studies.tables import Layout, write_tables
from czsl_platform.tracking import Tracker


def run_study(plan: Plan, design: Design, at_once: int | None, layout: Layout) -> dict[str, Any]:
    config = plan.config
    tracker = Tracker(store.chosen_uri(config.tracking_uri), shared_runs_folder(plan))
    earlier = RunFolder(config.out.resolve()) if config.out and is_study(config.out) else None
    folder = earlier or RunFolder.claim(config.out, f"{design.name}-{plan.dataset.title}")
    with _alone(folder):
        if earlier:
            check_same(folder, identity(plan, design))
        study_file = folder.write(STUDY_FILE, identity(plan, design))
        with recorded(plan, folder, tracker, config.record()) as run:
            trials = _train_the_rest(run, design, at_once)
            _evaluate_the_rest(run, [trial for trial in trials if trial.usable])
            trained = _survivors(trials, folder)
            rows = spread_over_seeds(design, {number: folder.read(_results(number)) for number in trained})
            backbones = [{"name": name, "note": info.note} for name, info in plan.backbones.items()]
            about = {"study": design.name, "backbones": backbones, "seeds": list(design.seeds)}
            summary = run.summarise({**about, "rows": rows, **layout.record()})
            tracker.log_files(study_file, *write_tables(summary, folder.path))
    return summary


@contextmanager
def _alone(folder: RunFolder) -> Iterator[None]:
    try:
        lock = FileLock(folder.path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is working in {folder.path}. Wait for it, or give another --out.") from None
    with lock:
        yield


def _train_the_rest(run: Run, design: Design, at_once: int | None) -> list[Trial]:
    folder, planned = run.folder, design.trials()
    kept = {trial.id: trial for trial in map(folder.read_trial, planned) if trial and trial.usable}
    pending = {number: params for number, params in planned.items() if number not in kept}
    if kept:
        err.print(f"{len(kept)} of {len(planned)} trials are already trained")
    for trial in kept.values():
        run.tracker.adopt(trial)
    for number in pending:
        shutil.rmtree(folder.trial(number), ignore_errors=True)
    ended = run.train(FixedTrials(pending, at_once)) if pending else []
    return sorted([*kept.values(), *ended], key=lambda trial: trial.id)


def _evaluate_the_rest(run: Run, trained: list[Trial]) -> None:
    plan, folder = run.plan, run.folder
    pending = [trial for trial in trained if not (folder.path / _results(trial.id)).exists()]
    if not pending:
        return
    err.print(f"Evaluating {len(pending)} trials")
    count = min(plan.placement.trials, len(pending))
    actors = [start_evaluator(plan.dataset, {}, plan.placement, plan.names) for _ in range(count)]
    outcomes = [actor.assess.remote(folder.trial(trial.id)) for trial, actor in zip(pending, cycle(actors))]
    for trial, outcome in zip(pending, outcomes, strict=True):
        try:
            results = ray.get(outcome)
        except RayTaskError as error:  # this model's own fault, such as damaged weights
            trial.status, trial.error = "failed", f"it could not be evaluated: {error.cause}"
            warn(f"trial {trial.id} failed: {trial.error}")
            folder.write_trial(trial)
            run.tracker.end_trial(trial)
        except RayError as error:
            raise RunError(f"the evaluation failed. --out {folder.path} carries on from here.\n{error}") from None
        else:
            folder.write(_results(trial.id), results)
            run.tracker.log_trial_results(trial.id, results)


def _survivors(trials: list[Trial], folder: RunFolder) -> list[int]:
    usable = [trial.id for trial in trials if trial.usable]
    if not usable:
        raise all_failed(trials)
    if len(usable) < len(trials):
        failed = f"{len(trials) - len(usable)} of {len(trials)} trials failed"
        warn(f"{failed}, and are left out. The same command with --out {folder.path} tries them again.")
    return usable


def _results(number: int) -> str:
    return f"trials/{number}/results.json"
