"""What every kind of run does: open its folder and MLflow run, train and evaluate its trials, and write its summary."""

import logging
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from czsl_models import upgrade
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model_code import Code
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.export import write_table
from czsl_models.errors import RunError
from czsl_models.io.budget import UNLIMITED, Budget
from czsl_models.io.checksums import digest
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.remote import Remote
from czsl_models.io.uris import without_credentials
from czsl_platform.execution.evaluator import Evaluated, Rejected, explaining_failures
from czsl_platform.execution.executor import Executor
from czsl_platform.execution.job import Needs
from czsl_platform.logs import warning_on_failure
from czsl_platform.report import page
from czsl_platform.report.sentences import counted
from czsl_platform.runs import provenance
from czsl_platform.runs.data import keep_data, source_of
from czsl_platform.runs.folder import (
    CONFIG_FILE,
    EVALUATION_FILES,
    JACKKNIFE_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    SPEC_FILE,
    SPLIT_FILE,
    SUMMARY_FILE,
    RunFolder,
)
from czsl_platform.runs.opening import new_run
from czsl_platform.runs.places import make_runs_folder
from czsl_platform.runs.records import (
    BackboneNote,
    Fingerprints,
    Fold,
    Jackknives,
    RunInfo,
    StoredResult,
    Summary,
    TrialSpec,
)
from czsl_platform.runs.repair import repair
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial
from czsl_platform.search.recorder import TrialRecorder
from czsl_platform.search.sources import TrialSource
from czsl_platform.tracking.entries import final_entry, parent_entry, summary_entry, trial_entry
from czsl_platform.tracking.model import log_model
from czsl_platform.tracking.tracker import Tracker
from czsl_platform.workflows.request import Request
from czsl_platform.workflows.rows import Evaluation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A run that has passed its checks. Nothing has been written yet."""

    request: Request
    spec: RunSpec
    dataset: Dataset  # with folds, every picture is in its train split
    folds: list[Dataset]
    backbones: dict[str, BackboneInfo]
    baselines: dict[str, list[str]]  # the names of those that each backbone serves
    needs: Needs
    fingerprints: Fingerprints
    left_out: dict[str, str]  # why, for each model that could not be built
    executor: Executor
    storage: Remote | None


@contextmanager
def open_session(plan: Plan) -> Iterator["Session"]:
    """Save what is about to be done, and keep MLflow's parent run open while it is."""
    spec, earlier, storage = plan.spec, plan.request.earlier, plan.storage
    runs = make_runs_folder(earlier.path if earlier else spec.out)
    if earlier:
        storage = earlier.storage.place if earlier.storage else None
    if not storage or storage.is_local:
        plan.executor.check_shared(Path(storage.path) if storage else runs, is_storage=bool(storage or plan.storage))
    tracker = Tracker(spec.tracking_uri, runs, spec.experiment)
    # A new folder is claimed last, so that a refusal leaves nothing in the way of the next try.
    opened = nullcontext(earlier) if earlier else new_run(spec.out, f"{spec.title}-{plan.dataset.title}", storage)
    with opened as folder, folder.using_scratch():
        if earlier:
            repair(folder, spec)
        code = provenance.code_of(spec.variants())
        info = _run_info(plan, folder, code)
        files = [folder.write(SPEC_FILE, spec.stored(plan.fingerprints)), folder.write(CONFIG_FILE, spec.record())]
        files.append(folder.write(RUN_FILE, info))
        logger.info(f"Run folder: {folder.path}" + (f", stored in {info.storage}" if info.storage else ""))
        try:
            with naming_full_disk(folder.path):
                for name in filter(folder.has, upgrade.REPLACED_FILES):
                    folder.remove(name)
                _keep_data(plan, folder, info)
                with tracker.parent_run(parent_entry(folder.path.name, spec), info):
                    tracker.log_files(*files, folder.path / SPLIT_FILE, *provenance.keep_code(code, folder))
                    yield Session(plan, folder, info, tracker)
        except (KeyboardInterrupt, RunError, OSError):
            logger.info(f"To carry on: {folder.resume_command}" + " --in-process" * spec.in_process)
            raise


class Session:
    """One command's work on a run."""

    def __init__(self, plan: Plan, folder: RunFolder, info: RunInfo, tracker: Tracker) -> None:
        self.plan, self.folder, self.tracker = plan, folder, tracker
        self._spec, self._info, self._started = plan.spec, info, time.monotonic()
        self._trials: dict[int, Trial] = {}

    def train(self, source: TrialSource, seconds: float | None = None, needs: Needs | None = None) -> list[Trial]:
        """Train what is left of the source's trials, for at most `seconds`, and return all that have begun."""
        progress = self.plan.request.progress(self.plan.dataset.title, self._spec, source.count, seconds)
        recorder = TrialRecorder(self._spec, source, self.folder, progress, self._track, seconds)
        if recorder.trials:
            logger.info(f"{source.count - recorder.remaining} of {source.count} trials are already trained")
        try:
            if recorder.remaining and (seconds is None or seconds > 0):
                self._encode(needs or {})
                with progress:
                    self.plan.executor.train(recorder)
        finally:
            recorder.interrupt_running()
        self._trials |= recorder.trials
        return sorted(recorder.trials.values(), key=lambda trial: trial.id)

    def evaluate(
        self, trials: list[Trial], with_insights: bool = False, budget: Budget = UNLIMITED
    ) -> list[Evaluation]:
        """Tune and test each trial's model, unless its results are stored. One whose model is at fault fails."""
        stored = () if with_insights else map(self._stored_evaluation, trials)
        done = {each.trial.id: each for each in stored if each}
        if due := [trial.spec for trial in trials if trial.id not in done]:
            logger.info(f"Evaluating {counted(len(due), 'trial')}")
            outcomes = self.plan.executor.evaluate(due, self.folder.read_model, with_insights, budget)
            with explaining_failures(), closing(outcomes):
                for outcome in outcomes:
                    if isinstance(outcome, Rejected):
                        self._reject(self._trials[outcome.trial], outcome.error)
                    else:
                        done[outcome.trial] = self._keep(outcome)
        return [done[trial.id] for trial in trials if trial.id in done]

    def evaluate_untrained(self, trials: Sequence[TrialSpec], with_insights: bool = False) -> list[Evaluation]:
        """Evaluate models as they are before their first step. Nothing of them is stored."""
        specs, done = {trial.id: trial for trial in trials}, {}
        for each in self.plan.executor.evaluate(trials, lambda _: None, with_insights):
            if isinstance(each, Rejected):
                raise RunError(each.error)
            done[each.trial] = Evaluation(Trial(specs[each.trial], 0), each.result, each.jackknives, each.insights)
        return [done[trial.id] for trial in trials]

    def baselines(self, trials: Sequence[TrialSpec]) -> dict[str, list[Evaluation]]:
        """Each baseline, evaluated on the backbone, pictures and fold of each of these trials of one row."""
        settings, found = self._spec.settings.replace(trials[0].params), {}
        shared = {name: value for name, value in trials[0].params.items() if not name.startswith("model.")}
        for name in self.plan.baselines[settings.backbone]:
            if name != settings.model.name:
                logger.info(f"Fitting {name}, a baseline")
                changes = {"row": name, "params": shared | {"model.name": name}}
                with warning_on_failure(f"the results will lack the baseline {name}"):
                    fitted = self.evaluate_untrained([trial.model_copy(update=changes) for trial in trials])
                    found[name] = [each.with_params({"backbone": settings.backbone}) for each in fitted]
        return found

    def finish(self, evaluations: list[Evaluation], **results: Any) -> Summary:
        """Write the summary with these `results` and the report, and log them with any model in `best/`."""
        plan, folder, tracker, total = self.plan, self.folder, self.tracker, len(self.plan.dataset.splits["train"])
        sizes = ({name: len(split) for name, split in fold.splits.items()} for fold in plan.folds)
        summary = Summary(
            kind=self._spec.kind,
            study=self._spec.title,
            model=results.pop("model", self._spec.model.name),
            folder=str(folder.path),
            storage=self._info.storage,
            data=self._info.data,
            versions=self._info.versions,
            metric=self._spec.metric,
            mlflow=tracker.location,
            backbones=[BackboneNote(name=name, note=info.note) for name, info in plan.backbones.items()],
            seeds=list(self._spec.seed_range),
            folds=[
                Fold(fingerprint=fold.fingerprint, pictures=pictures, left_out=total - sum(pictures.values()))
                for fold, pictures in zip(plan.folds, sizes, strict=True)
            ],
            trials=[trial.summary() for _, trial in sorted(self._trials.items())],
            seconds=time.monotonic() - self._started,
            **results,
        )
        logger.info("Writing the MLflow records and the report")
        evaluated = {each.trial.id: each.result for each in evaluations}
        for trial in self._trials.values():
            tracker.log_trial(trial, final_entry(trial, evaluated.get(trial.id), summary, self._spec), is_final=True)
        tracker.log_results(summary_entry(summary, self._spec))
        if folder.best.exists():
            tracker.log_files(folder.best)
            tracker.log_with(partial(log_model, folder.best))
        tracker.log_files(folder.write(SUMMARY_FILE, summary))
        with warning_on_failure("the results are whole, but the report could not be drawn (`czsl report` tries again)"):
            folder.remove(REPORT_FILE)  # an earlier command's must not stand beside the new results
            tracker.log_files(folder.put(REPORT_FILE, page.render([folder])))
        return summary

    def _encode(self, needs: Needs) -> None:
        """If a model fails here, it fails again in its own trial, and costs only that."""
        try:
            with explaining_failures():
                self.plan.executor.encode(chain(*needs.values()))
        except RunError as error:
            logger.warning(f"each trial encodes its own pictures, since this failed: {str(error).splitlines()[-1]}")

    def _track(self, trial: Trial) -> str | None:
        return self.tracker.log_trial(trial, trial_entry(trial, self._spec))

    def _keep(self, outcome: Evaluated) -> Evaluation:
        place = f"trials/{outcome.trial}"
        self.folder.put_trial_files(outcome.trial, {**outcome.model, PREDICTIONS_FILE: outcome.predictions})
        self.folder.write(f"{place}/{JACKKNIFE_FILE}", outcome.jackknives)
        self.folder.write(f"{place}/{RESULTS_FILE}", outcome.result)
        return Evaluation(self._trials[outcome.trial], outcome.result, outcome.jackknives, outcome.insights)

    def _stored_evaluation(self, trial: Trial) -> Evaluation | None:
        folder, place = self.folder, f"trials/{trial.id}"
        if not all(folder.has(f"{place}/{name}") for name in EVALUATION_FILES):
            return None
        jackknives = folder.read_record(f"{place}/{JACKKNIFE_FILE}", Jackknives)
        if digest((table := folder.path / place / PREDICTIONS_FILE).read_bytes()) != jackknives.predictions_sha256:
            logger.warning(f"{table} is damaged (its checksum is wrong). It is made again.")
            return None
        return Evaluation(trial, folder.read_record(f"{place}/{RESULTS_FILE}", StoredResult), jackknives)

    def _reject(self, trial: Trial, error: str) -> None:
        trial.discard(f"it could not be evaluated: {error}")
        logger.warning(f"trial {trial.id} failed: {trial.error}")
        self.folder.write_trial(trial)
        self._track(trial)


def _keep_data(plan: Plan, folder: RunFolder, info: RunInfo) -> None:
    keep_data(plan.dataset, str(info.source), folder)
    digests = {SPLIT_FILE: digest((folder.path / SPLIT_FILE).read_bytes())}
    folder.write(RUN_FILE, info.model_copy(update={"digests": digests}))
    for number, fold in enumerate(plan.folds):
        write_table(fold, path := folder.path / f"folds/{number}.csv")
        folder.publish(path)


def _run_info(plan: Plan, folder: RunFolder, code: Code) -> RunInfo:
    data, versions = provenance.describe_data(plan.dataset), provenance.versions(code)
    stored = folder.info() if folder.has(RUN_FILE) else RunInfo(data=data, versions=versions, folder="")
    earlier = [each for each in (*stored.earlier_versions, stored.versions) if each != versions]
    provenance.warn_of_other_versions(code, earlier, folder)
    return RunInfo(
        data=data,
        versions=versions,
        earlier_versions=earlier,
        id=stored.id or uuid.uuid4().hex,
        commands=[*stored.commands, plan.request.call],
        source=without_credentials(source_of(plan.spec.data, folder)),
        storage=folder.storage.uri if folder.storage else None,
        tracking_uri=plan.spec.tracking_uri and without_credentials(plan.spec.tracking_uri),
        folder=str(folder.path),
        copied_from=stored.copied_from,
    )
