"""What every kind of run does: open its records, train its trials, and sum up."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ray.actor import ActorProxy

from czsl_models.core.space import SearchSpace
from czsl_models.data.dataset import SplitName
from czsl_models.errors import RunError
from czsl_models.io.uris import without_credentials
from czsl_platform import provenance
from czsl_platform.cli.live import LiveTable
from czsl_platform.cli.output import err, warn
from czsl_platform.cluster.board import start_board
from czsl_platform.cluster.messages import Job
from czsl_platform.cluster.nodes import check_shared
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.scaling import await_nodes
from czsl_platform.cluster.supply import Supply
from czsl_platform.evaluator import Evaluator, start_evaluator
from czsl_platform.folders.identity import check_same, identity
from czsl_platform.folders.kept_data import SPLIT_FILE, keep_data, source_of
from czsl_platform.folders.opening import new_run
from czsl_platform.folders.places import make_runs_folder
from czsl_platform.folders.run_folder import CONFIG_FILE, FORMAT_VERSION, RUN_FILE, SUMMARY_FILE, RunFolder
from czsl_platform.plan import Plan
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.trial import Trial
from czsl_platform.search.tuner import run_search
from czsl_platform.tracking.tracker import Tracker


@dataclass(frozen=True)
class Run:
    plan: Plan
    folder: RunFolder
    tracker: Tracker
    origin: dict[str, Any]

    @cached_property
    def placement(self) -> Placement:
        placement = await_nodes(self.plan.config, self.plan.placement)
        self.plan.check_local_weights()  # again, on any nodes that have come since
        return placement

    def train(self, proposer: Proposer) -> list[Trial]:
        """Train what is left of the trials, and return them all."""
        plan, dataset, limits = self.plan, self.plan.dataset, proposer.limits
        settings, table = plan.config.settings, LiveTable(dataset.title, limits.trials, limits.seconds)
        ledger = Ledger(settings, proposer, self.folder, self.tracker, table)
        if ledger.trials:
            err.print(f"{limits.trials - ledger.remaining} of {limits.trials} trials are already trained")
        if ledger.remaining:
            train, val = self._supplies["train"], self._supplies["val"]
            where = self.folder.path, self.placement, start_board(), plan.services.local
            with table:
                run_search(Job(settings, dataset.vocabulary, train, val, *where), ledger, limits, plan.most_epochs)
        return sorted(ledger.trials.values(), key=lambda trial: trial.id)

    def start_evaluator(self, space: SearchSpace) -> ActorProxy[Evaluator]:
        plan, supplies = self.plan, list(self._supplies.values())
        return start_evaluator(plan.dataset, supplies, space, self.placement, plan.names, self.folder.scratch)

    def summarise(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write and log `summary.json`, and then the report."""
        folder = self.folder
        summary = {
            "format_version": FORMAT_VERSION,
            "folder": str(folder.path),
            "storage": folder.storage.uri if folder.storage else None,
            "model": self.plan.config.model.name,
            **self.origin,
            **results,
            "mlflow": self.tracker.location,
        }
        self.tracker.log_files(folder.write(SUMMARY_FILE, summary))
        try:
            from czsl_platform.report.page import REPORT_FILE, render

            folder.remove(REPORT_FILE)  # an earlier command's must not stand beside the new results
            self.tracker.log_files(folder.put(REPORT_FILE, render([folder])))
        except Exception as error:  # whatever it is, the results stand
            warn(f"the report could not be drawn ({error!r}). The results are whole; `czsl report` tries again.")
        return summary

    @cached_property
    def _supplies(self) -> dict[SplitName, Supply]:
        return {name: Supply.decode(split, self.plan.resizes) for name, split in self.plan.dataset.splits.items()}


@contextmanager
def recorded(plan: Plan, earlier: RunFolder | None, label: str, file: str, design: dict[str, Any]) -> Iterator[Run]:
    """Save what is about to be done, and keep MLflow's parent run open while it is.

    The `design`, stored in `file` with the run's `identity`, must match for a command to carry on in an `earlier` run.
    """
    config, services, wanted = plan.config, plan.services, design | identity(plan)
    if earlier:
        check_same(earlier, wanted, plan)
    runs = make_runs_folder(earlier.path if earlier else config.out)
    storage = services.storage
    if earlier:
        storage = earlier.storage.place if earlier.storage else None
    if not storage or storage.is_local:
        check_shared(Path(storage.path) if storage else runs)
    tracker = Tracker(services.tracking_uri, runs)
    # A new folder is claimed last, so that a refusal leaves nothing in the way of the next try.
    opened = nullcontext(earlier) if earlier else new_run(config.out, f"{label}-{plan.dataset.title}", storage)
    with opened as folder, folder.using_scratch():
        origin = {"data": provenance.describe_data(plan.dataset), "versions": provenance.versions()}
        about: dict[str, Any] = origin | _history(plan, folder, origin["versions"])
        files = [folder.write(file, wanted), folder.write(CONFIG_FILE, config.record()), folder.write(RUN_FILE, about)]
        stored = f", stored in {folder.storage.uri}" if folder.storage else ""
        err.print(f"Run folder: {folder.path}{stored}", soft_wrap=True)
        try:
            keep_data(plan.dataset, about["source"], folder)
            with tracker.parent_run(about["id"], folder.path.name, config.record(), origin):
                tracker.log_files(*files, folder.path / SPLIT_FILE)
                yield Run(plan, folder, tracker, origin)
        except (KeyboardInterrupt, RunError, OSError):
            err.print(f"To carry on: {folder.resume_command}", soft_wrap=True)
            raise


def _history(plan: Plan, folder: RunFolder, versions: dict[str, str]) -> dict[str, Any]:
    """The rest of `run.json`: what a later command needs, and what earlier ones left."""
    stored = folder.read(RUN_FILE) if folder.has(RUN_FILE) else {"versions": versions}
    earlier = [each for each in (*stored.get("earlier_versions", ()), stored["versions"]) if each != versions]
    if earlier:
        warn("other code or libraries began this run; its trials are kept. See `earlier_versions` in run.json.")
    return {
        "earlier_versions": earlier,
        "id": stored.get("id") or uuid.uuid4().hex,
        "commands": [*stored.get("commands", ()), provenance.command()],
        "source": without_credentials(source_of(plan.config.data, folder)),
        "storage": folder.storage.uri if folder.storage else None,
        "tracking_uri": plan.services.tracking_uri and without_credentials(plan.services.tracking_uri),
    }
