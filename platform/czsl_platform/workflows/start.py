"""Beginning work on a run: claiming its folder, saving what is about to be done, and opening its MLflow run."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from czsl_models.errors import RunError
from czsl_models.io.uris import without_credentials
from czsl_platform.runs import provenance
from czsl_platform.runs.data import SPLIT_FILE, keep_data, source_of
from czsl_platform.runs.folder import CONFIG_FILE, RUN_FILE, RunFolder
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.opening import new_run
from czsl_platform.runs.places import make_runs_folder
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
        info, entry = _run_info(plan, folder), parent_entry(folder.path.name, config, design.varied)
        records: dict[str, Any] = {design.file: plan.identity(), CONFIG_FILE: config.record(), RUN_FILE: info}
        files = [folder.write(name, content) for name, content in records.items()]
        logger.info(f"Run folder: {folder.path}" + (f", stored in {info.storage}" if info.storage else ""))
        try:
            keep_data(plan.dataset, str(info.source), folder)
            with tracker.parent_run(entry, info):
                tracker.log_files(*files, folder.path / SPLIT_FILE)
                yield Session(plan, folder, info, tracker, entry, progress)
        except (KeyboardInterrupt, RunError, OSError):
            logger.info(f"To carry on: {folder.resume_command}" + " --in-process" * config.in_process)
            raise


def _run_info(plan: Plan, folder: RunFolder) -> RunInfo:
    data, versions = provenance.describe_data(plan.dataset), provenance.versions()
    stored = folder.info() if folder.has(RUN_FILE) else RunInfo(data=data, versions=versions)
    earlier = [each for each in (*stored.earlier_versions, stored.versions) if each != versions]
    if earlier:
        logger.warning(
            "other code or libraries began this run; its trials are kept. See `earlier_versions` in run.json."
        )
    return RunInfo(
        data=data,
        versions=versions,
        earlier_versions=earlier,
        id=stored.id or uuid.uuid4().hex,
        commands=[*stored.commands, plan.request.call],
        source=without_credentials(source_of(plan.config.data, folder)),
        storage=folder.storage.uri if folder.storage else None,
        tracking_uri=plan.services.tracking_uri and without_credentials(plan.services.tracking_uri),
    )
