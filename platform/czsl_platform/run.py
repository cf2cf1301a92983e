"""A run from start to end: check everything, search, evaluate, record."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from czsl_models.data.cache import decoded_pictures
from czsl_models.data.dataset import Dataset
from czsl_models.data.export import write_table
from czsl_models.data.images import Resize
from czsl_models.evaluation.word_vectors import read_word_vectors
from czsl_models.inputs import BackboneInfo
from czsl_models.model import Primitives
from czsl_models.space import SearchSpace
from czsl_platform import provenance, store
from czsl_platform.cli.live import LiveTable
from czsl_platform.cli.output import err
from czsl_platform.cluster.board import start_board
from czsl_platform.cluster.connection import check_nodes_see, cluster_address, connect
from czsl_platform.cluster.placement import Placement, place
from czsl_platform.cluster.trainer import Job
from czsl_platform.config import SweepConfig
from czsl_platform.evaluator import start_evaluator
from czsl_platform.finals import finalists, hold_finals
from czsl_platform.preflight import try_models
from czsl_platform.run_folder import FORMAT_VERSION, RunFolder, make_runs_folder
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.space import corner_settings
from czsl_platform.search.trial import Trial
from czsl_platform.search.tuner import run_search
from czsl_platform.signals import ending_as_interrupt
from czsl_platform.tracking import Tracker


@dataclass(frozen=True)
class Plan:
    """A run that has passed its checks."""

    config: SweepConfig
    space: SearchSpace
    dataset: Dataset
    backbones: dict[str, BackboneInfo]
    resizes: set[Resize]
    names: Primitives | None
    placement: Placement
    local: bool


@contextmanager
def prepare(config: SweepConfig, space: SearchSpace, dataset: Dataset) -> Iterator[Plan]:
    """Check the weights and the cluster, and stay connected to it. No run folder is made yet."""
    names = read_word_vectors(config.word_vectors, dataset.vocabulary) if config.word_vectors else None
    backbones, resizes = try_models(list(corner_settings(config.settings, space)), dataset.vocabulary)
    address = cluster_address(config.address)
    with connect(address), ending_as_interrupt():  # in this order, to replace the handler that Ray sets
        placement = place(config, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        yield Plan(config, space, dataset, backbones, resizes, names, placement, local=address is None)


def execute(plan: Plan, stored_config: dict[str, Any]) -> dict[str, Any]:
    """Do the run, and return its summary."""
    config, started = plan.config, time.monotonic()
    folder, tracker = _open_records(plan)
    origin = {"data": provenance.describe_data(plan.dataset), "versions": provenance.versions()}
    files = [folder.write("config.json", stored_config), folder.write("run.json", origin), folder.path / "split.csv"]
    write_table(plan.dataset, files[-1])
    err.print(f"Run folder: {folder.path}", soft_wrap=True)

    with tracker.parent_run(folder.path.name, stored_config, origin), ExitStack() as stack:
        stack.callback(folder.clear_scratch)
        tracker.log_files(*files)
        trials = _search(plan, folder, tracker)
        best_trials = finalists(trials, config.top)
        err.print(f"Evaluating the best {len(best_trials)} of {len(trials)} and the untrained backbone")
        evaluator = start_evaluator(plan.dataset, plan.space, plan.placement, plan.names)
        finals = hold_finals(evaluator, best_trials, config.settings, folder)
        backbone = finals.top[0]["params"].get("backbone", config.backbone)
        summary = {
            "format_version": FORMAT_VERSION,
            "folder": str(folder.path),
            "model": config.model.name,
            "backbone": {"name": backbone, **asdict(plan.backbones[backbone])},
            **origin,
            "best": finals.top[0],
            **vars(finals),
            "trials": [trial.record() for trial in trials],
            "mlflow": tracker.location,
            "seconds": time.monotonic() - started,
        }
        summary_file = folder.write("summary.json", summary)
        tracker.log_results(summary)
        tracker.log_files(summary_file, folder.best)
    return summary


def _open_records(plan: Plan) -> tuple[RunFolder, Tracker]:
    """The folder is claimed last, so that a refusal leaves nothing in the way of the next try."""
    config = plan.config
    runs = make_runs_folder(config.out)
    if not plan.local:
        with TemporaryDirectory(dir=runs, prefix=".") as marker:
            weights = [
                Path(name.removeprefix("local-dir:")) for name in plan.backbones if name.startswith("local-dir:")
            ]
            check_nodes_see([Path(marker), *weights, *(split.paths[0] for split in plan.dataset.splits.values())])
    tracker = Tracker(store.chosen_uri(config.tracking_uri), runs)
    return RunFolder.claim(config.out, f"{config.model.name}-{plan.dataset.title}"), tracker


def _search(plan: Plan, folder: RunFolder, tracker: Tracker) -> list[Trial]:
    config, splits = plan.config, plan.dataset.splits
    for resize in plan.resizes:
        for split in splits.values():
            decoded_pictures(split, resize)
    folder.scratch.mkdir()
    job = Job(
        config.settings,
        plan.dataset.vocabulary,
        splits["train"],
        splits["val"],
        folder,
        plan.placement,
        start_board(),
        plan.local,
    )
    longest = max(settings.epochs for settings in corner_settings(config.settings, plan.space))
    with LiveTable(plan.dataset.title, config.trials, config.time_budget) as table:
        ledger = Ledger(config, plan.space, folder, tracker, table)
        run_search(config, job, ledger, longest)
    return ledger.trials
