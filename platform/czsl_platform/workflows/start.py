"""Beginning work on a run: claiming its folder, saving what is about to be done, and opening its MLflow run."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from czsl_models.core.model_code import Code
from czsl_models.errors import RunError
from czsl_models.io.checksums import digest
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.uris import without_credentials
from czsl_platform.runs import provenance
from czsl_platform.runs.archive import drop_if_damaged
from czsl_platform.runs.code import code_of, code_version, keep_code, warn_if_edited
from czsl_platform.runs.data import ARCHIVES, SPLIT_FILE, keep_data, source_of
from czsl_platform.runs.folder import CONFIG_FILE, RUN_FILE, RunFolder
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.opening import new_run
from czsl_platform.runs.places import make_runs_folder
from czsl_platform.runs.repairing import repair
from czsl_platform.search.progress import TrialProgress
from czsl_platform.tracking.entries import parent_entry
from czsl_platform.tracking.tracker import Tracker
from czsl_platform.workflows.plan import Plan
from czsl_platform.workflows.session import Session

logger = logging.getLogger(__name__)


@contextmanager
def open_session(plan: Plan, progress: type[TrialProgress]) -> Iterator[Session]:
    """Save what is about to be done, and keep MLflow's parent run open while it is."""
    config, design, earlier = plan.config, plan.design, plan.request.earlier
    runs, storage = make_runs_folder(earlier.path if earlier else config.out), plan.services.storage
    if earlier:
        storage = earlier.storage.place if earlier.storage else None
    if plan.services.joined and (not storage or storage.is_local):
        from czsl_platform.cluster.nodes import check_shared

        check_shared(Path(storage.path) if storage else runs)
    tracker = Tracker(plan.services.tracking_uri, runs, config.experiment)
    # A new folder is claimed last, so that a refusal leaves nothing in the way of the next try.
    opened = nullcontext(earlier) if earlier else new_run(config.out, f"{design.name}-{plan.dataset.title}", storage)
    with opened as folder, folder.using_scratch():
        if earlier:
            repair(folder, config.settings)
        code = code_of(design.variants(config.settings))
        info, entry = _run_info(plan, folder, code), parent_entry(folder.path.name, config, design.varied)
        records: dict[str, Any] = {design.file: plan.identity(), CONFIG_FILE: config.record(), RUN_FILE: info}
        files = [folder.write(name, content) for name, content in records.items()]
        logger.info(f"Run folder: {folder.path}" + (f", stored in {info.storage}" if info.storage else ""))
        try:
            with naming_full_disk(folder.path):
                info = _keep_data(plan, folder, info)
                files += [folder.path / SPLIT_FILE, *keep_code(code, folder)]
                with tracker.parent_run(entry, info):
                    tracker.log_files(*files)
                    yield Session(plan, folder, info, tracker, entry, progress)
        except (KeyboardInterrupt, RunError, OSError):
            logger.info(f"To carry on: {folder.resume_command}" + " --in-process" * config.in_process)
            raise


def _keep_data(plan: Plan, folder: RunFolder, info: RunInfo) -> RunInfo:
    """Returns the run's info with the digest of its split."""
    if folder.storage:
        drop_if_damaged(folder.storage.place.parent / ARCHIVES / f"{plan.dataset.fingerprint}.zip")
    keep_data(plan.dataset, str(info.source), folder)
    info = info.model_copy(update={"digests": {SPLIT_FILE: digest((folder.path / SPLIT_FILE).read_bytes())}})
    folder.write(RUN_FILE, info)
    return info


def _run_info(plan: Plan, folder: RunFolder, code: Code) -> RunInfo:
    data, versions = provenance.describe_data(plan.dataset), provenance.versions() | code_version(code)
    stored = folder.info() if folder.has(RUN_FILE) else RunInfo(data=data, versions=versions)
    earlier = [each for each in (*stored.earlier_versions, stored.versions) if each != versions]
    if earlier:
        logger.warning(
            "other code or libraries began this run; its trials are kept. See `earlier_versions` in run.json."
        )
    warn_if_edited(code, earlier, folder)
    return RunInfo(
        data=data,
        versions=versions,
        earlier_versions=earlier,
        id=stored.id or uuid.uuid4().hex,
        commands=[*stored.commands, plan.request.call],
        source=without_credentials(source_of(plan.config.data, folder)),
        storage=folder.storage.uri if folder.storage else None,
        tracking_uri=plan.services.tracking_uri and without_credentials(plan.services.tracking_uri),
        folder=str(folder.path),
        copied_from=stored.copied_from,
    )
