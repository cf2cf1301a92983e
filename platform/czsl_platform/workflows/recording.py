"""What a fit shares with an experiment: opening its folder and its MLflow run, and writing its summary and report."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from czsl_models import upgrade
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model_code import Code
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.label_table import LabelTable
from czsl_models.data.tables.writing import write_table
from czsl_models.errors import InputError, RunError
from czsl_models.io.checksums import digest
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.remote import Remote
from czsl_models.io.uris import without_credentials
from czsl_platform.execution.pool import Pool
from czsl_platform.logs import warning_on_failure
from czsl_platform.report import page
from czsl_platform.runs import provenance
from czsl_platform.runs.config import RecordedConfig
from czsl_platform.runs.data import keep_data, source_of
from czsl_platform.runs.folder import (
    CONFIG_FILE,
    REPORT_FILE,
    RUN_FILE,
    SPEC_FILE,
    SPLIT_FILE,
    SUMMARY_FILE,
    RunFolder,
)
from czsl_platform.runs.opening import new_run
from czsl_platform.runs.paths import make_runs_folder
from czsl_platform.runs.records import (
    BackboneNote,
    DataInfo,
    Fingerprints,
    RunInfo,
    RunSummary,
    StoredSpec,
)
from czsl_platform.tracking.entries import Entry
from czsl_platform.tracking.model import log_model
from czsl_platform.tracking.tracker import Tracker
from czsl_platform.workflows.request import BaseRequest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunDescription:
    """What is recorded of a run before its work begins."""

    label: str  # from which a new folder is named
    spec: StoredSpec
    data: Dataset | LabelTable
    folds: list[Dataset]  # of an experiment that has some
    variants: list[Settings]  # of its models
    backbones: dict[str, BackboneInfo]
    parent_entry: Callable[[str], Entry]  # what MLflow records of it, given its folder's name
    repair: Callable[[RunFolder], None]  # checks the files of an earlier command, and repairs them


class Recording:
    """The folder and the MLflow run of a command that is at work."""

    def __init__(self, folder: RunFolder, info: RunInfo, tracker: Tracker, backbones: dict[str, BackboneInfo]) -> None:
        self.folder = folder
        self.tracker = tracker
        self._info = info
        self._backbones = backbones
        self._started = time.monotonic()

    def summary_fields(self) -> dict[str, Any]:
        """The fields of a `RunSummary`, but for the kind and the model."""
        return {
            "folder": str(self.folder.path),
            "storage": self._info.storage,
            "data": self._info.data,
            "versions": self._info.versions,
            "mlflow": self.tracker.location,
            "backbones": [BackboneNote(name=name, note=info.note) for name, info in self._backbones.items()],
            "seconds": time.monotonic() - self._started,
        }

    def finish(self, summary: RunSummary, results: Entry) -> None:
        """Write the summary and the report, and log them with any model in `best/`."""
        folder, tracker = self.folder, self.tracker
        logger.info("Writing the MLflow records and the report")
        tracker.log_results(results)
        if folder.best.exists():
            tracker.log_files(folder.best)
            tracker.log_with(partial(log_model, folder.best))
        tracker.log_files(folder.write(SUMMARY_FILE, summary))
        with warning_on_failure("the results are whole, but the report could not be drawn (`czsl report` tries again)"):
            folder.remove(REPORT_FILE)  # an earlier command's must not stand beside the new results
            tracker.log_files(folder.put(REPORT_FILE, page.render([folder])))


@contextmanager
def record_run(
    request: BaseRequest, config: RecordedConfig, run: RunDescription, pool: Pool, storage: Remote | None
) -> Iterator[Recording]:
    """Store what is about to be done, and keep MLflow's parent run open until the block ends.

    Args:
        request: It says whether an earlier run is carried on, and how the user put the command.
        config: It says where the run and its MLflow records go.
        run: What to record.
        pool: The workers, whose cluster must keep the run's folder or its storage.
        storage: What `--storage` names. An earlier run has opened its storage already.
    """
    earlier = request.earlier
    runs = make_runs_folder(earlier.path if earlier else config.out)
    place = storage
    if earlier:
        place = earlier.storage.place if earlier.storage else None
    if not place or place.is_local:
        pool.check_shared(Path(place.path) if place else runs, is_storage=bool(place or storage))
    tracker = Tracker(config.tracking_uri, runs, config.experiment)
    # A new folder is claimed last, so that a refusal leaves nothing in the way of the next try.
    opened = nullcontext(earlier) if earlier else new_run(config.out, run.label, place)
    with opened as folder, folder.using_scratch():
        if earlier:
            run.repair(folder)
        code = provenance.code_of(run.variants)
        info = _run_info(request, config, provenance.describe_data(run.data), folder, code)
        files = [
            folder.write(SPEC_FILE, run.spec),
            folder.write(CONFIG_FILE, run.spec.config),
            folder.write(RUN_FILE, info),  # last, since the run has begun once this exists
        ]
        logger.info(f"Run folder: {folder.path}" + (f", stored in {info.storage}" if info.storage else ""))
        try:
            with naming_full_disk(folder.path):
                for name in filter(folder.has, upgrade.REPLACED_FILES):
                    folder.remove(name)
                _keep_data(run, folder, info)
                with tracker.parent_run(run.parent_entry(folder.path.name), info):
                    tracker.log_files(*files, folder.path / SPLIT_FILE, *provenance.keep_code(code, folder))
                    yield Recording(folder, info, tracker, run.backbones)
        except (KeyboardInterrupt, RunError, OSError):
            logger.info(f"To carry on: {folder.resume_command}" + (" --in-process" if config.in_process else ""))
            raise


def _keep_data(run: RunDescription, folder: RunFolder, info: RunInfo) -> None:
    """Write the tables of the run's data, and record a digest by which a resume notices damage."""
    keep_data(run.data, str(info.source), folder)
    for number, fold in enumerate(run.folds):
        path = folder.path / f"folds/{number}.csv"
        write_table(fold, path)
        folder.publish(path)
    digests = {SPLIT_FILE: digest((folder.path / SPLIT_FILE).read_bytes())}
    folder.write(RUN_FILE, info.model_copy(update={"digests": digests}))


def backbone_fingerprints(backbones: dict[str, BackboneInfo]) -> Fingerprints:
    return {
        "backbone_fingerprints": sorted(info.fingerprint for info in backbones.values()),
        "backbone_architectures": sorted(info.architecture for info in backbones.values()),
    }


def refuse_changes(folder: RunFolder, changes: dict[str, tuple[Any, Any]], details: Sequence[str] = ()) -> None:
    """Refuse to carry on a run with anything that would change its results.

    Args:
        folder: The run.
        changes: The old and the new value of each input that has changed. With none, nothing is refused.
        details: Further lines for the message.
    """
    if changes:
        lines = [f"  {key} was {old}, and is now {new}" for key, (old, new) in changes.items()]
        lines += [f"    {line}" for line in details]
        raise InputError("\n".join([f"{folder.path} holds another run. Start a new one, or undo these:", *lines]))


def _run_info(request: BaseRequest, config: RecordedConfig, data: DataInfo, folder: RunFolder, code: Code) -> RunInfo:
    versions = provenance.versions(code)
    stored = folder.info() if folder.has(RUN_FILE) else RunInfo(data=data, versions=versions, folder="")
    earlier = [version for version in (*stored.earlier_versions, stored.versions) if version != versions]
    provenance.warn_of_other_versions(code, earlier, folder)
    return RunInfo(
        data=data,
        versions=versions,
        earlier_versions=earlier,
        id=stored.id or uuid.uuid4().hex,
        commands=[*stored.commands, request.call],
        source=without_credentials(source_of(config.data, folder)),
        storage=folder.storage.uri if folder.storage else None,
        tracking_uri=config.tracking_uri and without_credentials(config.tracking_uri),
        folder=str(folder.path),
        copied_from=stored.copied_from,
    )
