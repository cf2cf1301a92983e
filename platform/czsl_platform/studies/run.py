"""Running a study, or what is left of one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout
from ray.exceptions import RayError
from ray.util import ActorPool

from czsl_models.errors import InputError, RunError
from czsl_platform import store
from czsl_platform.cli.output import err, warn
from czsl_platform.evaluator import start_evaluator
from czsl_platform.finals import all_failed
from czsl_platform.plan import Plan, shared_runs_folder
from czsl_platform.run import Run, recorded
from czsl_platform.run_folder import RunFolder
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.studies.design import Design
from czsl_platform.studies.resuming import STUDY_FILE, identity, is_study
from czsl_platform.studies.spread import spread_over_seeds
from czsl_platform.studies.tables import Layout, write_tables
from czsl_platform.tracking import Tracker


def run_study(plan: Plan, design: Design, at_once: int | None, layout: Layout) -> dict[str, Any]:
    config = plan.config
    tracker = Tracker(store.chosen_uri(config.tracking_uri), shared_runs_folder(plan))
    if config.out and is_study(config.out):
        folder = RunFolder(config.out.resolve())
    else:
        folder = RunFolder.claim(config.out, f"{design.name}-{plan.dataset.title}")
    with _alone(folder):
        study_file = folder.write(STUDY_FILE, identity(config, design, plan.dataset))
        with recorded(plan, folder, tracker, config.record()) as run:
            trained = _train_the_rest(run, design, at_once)
            _evaluate_the_rest(run, trained)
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


def _train_the_rest(run: Run, design: Design, at_once: int | None) -> list[int]:
    """The numbers of the trials that are complete afterwards."""
    folder, trials = run.folder, design.trials()
    done = [number for number in trials if folder.status_of(number) == "completed"]
    pending = {number: params for number, params in trials.items() if number not in done}
    if done:
        err.print(f"{len(done)} of {len(trials)} trials are already trained")
    for number in pending:
        shutil.rmtree(folder.trial(number), ignore_errors=True)
    ended = run.train(FixedTrials(pending, at_once)) if pending else []
    complete = done + [trial.id for trial in ended if trial.usable]
    if not complete:
        raise all_failed(ended)
    if len(complete) < len(trials):
        failed = f"{len(trials) - len(complete)} of {len(trials)} trials failed"
        warn(f"{failed}, and are left out. The same command with --out {folder.path} tries them again.")
    return sorted(complete)


def _evaluate_the_rest(run: Run, trained: list[int]) -> None:
    plan, folder = run.plan, run.folder
    pending = [number for number in trained if not (folder.path / _results(number)).exists()]
    if not pending:
        return
    err.print(f"Evaluating {len(pending)} trials")
    count = min(plan.placement.trials, len(pending))
    pool = ActorPool([start_evaluator(plan.dataset, {}, plan.placement, plan.names) for _ in range(count)])
    try:
        outcomes = pool.map(lambda actor, number: actor.assess.remote(folder.trial(number)), pending)
        for number, results in zip(pending, outcomes, strict=True):
            folder.write(_results(number), results)
            run.tracker.log_trial_results(number, results)
    except RayError as error:
        raise RunError(f"the evaluation failed. --out {folder.path} carries on from here.\n{error}") from None


def _results(number: int) -> str:
    return f"trials/{number}/results.json"
