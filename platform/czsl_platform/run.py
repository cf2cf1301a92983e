"""What every kind of run does: open its records, and train its trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from czsl_models.data.cache import decoded_pictures
from czsl_models.data.export import write_table
from czsl_platform import provenance
from czsl_platform.cli.live import LiveTable
from czsl_platform.cli.output import err, warn
from czsl_platform.cluster.board import start_board
from czsl_platform.cluster.trainer import Job
from czsl_platform.plan import Plan
from czsl_platform.run_folder import FORMAT_VERSION, RunFolder
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.trial import Trial
from czsl_platform.search.tuner import run_search
from czsl_platform.tracking import Tracker


@dataclass(frozen=True)
class Run:
    plan: Plan
    folder: RunFolder
    tracker: Tracker
    origin: dict[str, Any]

    def train(self, proposer: Proposer) -> list[Trial]:
        plan, dataset = self.plan, self.plan.dataset
        for resize in plan.resizes:
            for split in dataset.splits.values():
                decoded_pictures(split, resize)
        settings, train, val = plan.config.settings, dataset.splits["train"], dataset.splits["val"]
        job = Job(settings, dataset.vocabulary, train, val, self.folder, plan.placement, start_board(), plan.local)
        with LiveTable(dataset.title, proposer.limits.trials, proposer.limits.seconds) as table:
            ledger = Ledger(settings, proposer, self.folder, self.tracker, table)
            run_search(job, ledger, proposer.limits, plan.most_epochs)
        return list(ledger.trials.values())

    def summarise(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write and log `summary.json`."""
        about = {
            "format_version": FORMAT_VERSION,
            "folder": str(self.folder.path),
            "model": self.plan.config.model.name,
        }
        summary = {**about, **self.origin, **results, "mlflow": self.tracker.location}
        self.tracker.log_files(self.folder.write("summary.json", summary))
        return summary


@contextmanager
def recorded(plan: Plan, folder: RunFolder, tracker: Tracker, config: dict[str, Any]) -> Iterator[Run]:
    """Save what is about to be done, and keep MLflow's parent run open while it is."""
    origin = {"data": provenance.describe_data(plan.dataset), "versions": provenance.versions()}
    if earlier := _earlier_versions(folder, origin["versions"]):
        warn("other code or libraries began this run; its trials are kept. See `earlier_versions` in run.json.")
    run_file = folder.write("run.json", {**origin, "earlier_versions": earlier})
    files = [folder.write("config.json", config), run_file, folder.path / "split.csv"]
    write_table(plan.dataset, files[-1])
    err.print(f"Run folder: {folder.path}", soft_wrap=True)
    with tracker.parent_run(folder.path.name, config, origin), folder.using_scratch():
        tracker.log_files(*files)
        yield Run(plan, folder, tracker, origin)


def _earlier_versions(folder: RunFolder, current: dict[str, str]) -> list[dict[str, str]]:
    if not (folder.path / "run.json").exists():
        return []
    stored = folder.read("run.json")
    return [versions for versions in (*stored["earlier_versions"], stored["versions"]) if versions != current]
