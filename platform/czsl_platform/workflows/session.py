"""What every kind of run does: train its trials, evaluate them, and write its summary."""

import logging
import math
from collections.abc import Collection, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from czsl_models.core.space import SearchSpace
from czsl_models.io.checksums import digest
from czsl_platform.execution.evaluator import Assessed, Evaluator, Rejected, explaining_failures
from czsl_platform.execution.job import Job
from czsl_platform.runs.estimates import jackknife_file
from czsl_platform.runs.folder import REPORT_FILE, SUMMARY_FILE, RunFolder
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.predictions import predictions_file, predictions_table
from czsl_platform.runs.records import Result, Summary
from czsl_platform.runs.trial import Trial
from czsl_platform.search.in_process import run_in_process
from czsl_platform.search.progress import TrialProgress
from czsl_platform.search.proposer import Proposer
from czsl_platform.search.recorder import TrialRecorder
from czsl_platform.tracking.entries import Entry, trial_entry, with_result
from czsl_platform.tracking.tracker import Tracker
from czsl_platform.workflows.designs import StudyDesign
from czsl_platform.workflows.logs import warning_on_failure
from czsl_platform.workflows.plan import Plan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    """One command's work on a run. The modules that use Ray are imported only if it does."""

    plan: Plan
    folder: RunFolder
    info: RunInfo
    tracker: Tracker
    entry: Entry  # of the parent run in MLflow
    progress: type[TrialProgress]

    def train(self, proposer: Proposer, only: Collection[int] | None = None, seconds: float = math.inf) -> list[Trial]:
        """Train what is left of the trials, or of `only` these within some `seconds`, and return them all."""
        config, limits = self.plan.config, self.plan.design.limits
        if only is not None:
            limits = replace(limits, trials=len(only), seconds=seconds if math.isfinite(seconds) else None)
        progress = self.progress(self.plan.dataset.title, limits, config)
        recorder = TrialRecorder(config.settings, proposer, self.folder, progress, self.track, only)
        if recorder.trials:
            logger.info(f"{limits.trials - recorder.remaining} of {limits.trials} trials are already trained")
        if recorder.remaining and seconds > 0:
            job = self._job.without_test()
            try:
                with progress:
                    if config.in_process:
                        run_in_process(job, recorder)
                    else:
                        from czsl_platform.search.tuner import run_with_tune

                        run_with_tune(job, recorder, local=not self.plan.services.joined)
            finally:
                recorder.interrupt_running()
        return sorted(recorder.trials.values(), key=lambda trial: trial.id)

    def evaluator(self, space: SearchSpace) -> AbstractContextManager[Evaluator]:
        if self.plan.config.in_process:
            return nullcontext(Evaluator(self._job, space))
        from czsl_platform.execution.evaluation_actors import evaluation_actor

        return evaluation_actor(self._job, space, self.folder)

    def assess(self, trials: list[int]) -> Generator[Assessed | Rejected]:
        """Tune and test each trial's model by itself, as many at once as fit."""
        job, at_once = self._job, self.plan.design.limits.at_once or len(trials)
        with explaining_failures():
            if self.plan.config.in_process:
                evaluator = Evaluator(job, {})
                yield from (evaluator.assess(trial, self.folder.read_model(trial)) for trial in trials)
            else:
                from czsl_platform.execution.evaluation_actors import assess_on_actors

                yield from assess_on_actors(job, self.folder, trials, min(job.placement.trials, at_once, len(trials)))

    def baselines(self, trials: list[Trial], evaluator: Evaluator | None = None) -> list[Assessed]:
        """`gda` beside each trial. There is none if the run is of `gda`, or its model loads its own network."""
        settings = self.plan.config.settings.replace(trials[0].params)
        if settings.model.name == "gda" or not self.plan.backbones[settings.backbone].is_loaded_by_czsl:
            return []
        logger.info("Fitting gda, the baseline")
        with (
            warning_on_failure("the results will lack the baseline"),
            nullcontext(evaluator) if evaluator else self.evaluator({}) as fitter,
        ):
            return [fitter.baseline(trial.id, trial.params) for trial in trials]
        return []

    def keep(self, assessed: Assessed) -> None:
        """Store a trial's tuned model, and each picture's result."""
        trial, tuned, dataset = assessed.trial, assessed.tuned, self._job.dataset_of(assessed.trial)
        val = "val", dataset.splits["val"], tuned.val.predictions
        test = "test", dataset.splits["test"], assessed.test.predictions
        self.folder.put_trial_files(trial, tuned.model)
        self.folder.put(predictions_file(trial), table := predictions_table(dataset.vocabulary, [val, test]))
        self.folder.write(
            jackknife_file(trial), assessed.jackknives.model_copy(update={"predictions_sha256": digest(table)})
        )

    def track(self, trial: Trial) -> str | None:
        return self.tracker.log_trial(trial, self._entry(trial))

    def track_final(self, trial: Trial, result: Result | None, **tags: object) -> None:
        entry = with_result(self._entry(trial), trial, result, self.plan.config, self.plan.tuned_later)
        self.tracker.log_trial(trial, replace(entry, tags={**entry.tags, **tags}), is_final=True)

    def summary_fields(self) -> dict[str, Any]:
        """Those of every `Summary`."""
        config, info = self.plan.config, self.info
        where = {"folder": str(self.folder.path), "storage": info.storage, "mlflow": self.tracker.location}
        return where | {
            "model": config.model.name,
            "metric": config.metric,
            "data": info.data,
            "versions": info.versions,
        }

    def finish(self, summary: Summary) -> None:
        """Write and log `summary.json`, and then the report."""
        self.tracker.log_files(self.folder.write(SUMMARY_FILE, summary))
        try:
            from czsl_platform.report.page import render

            self.folder.remove(REPORT_FILE)  # an earlier command's must not stand beside the new results
            self.tracker.log_files(self.folder.put(REPORT_FILE, render([self.folder])))
        except Exception as error:  # whatever it is, the results stand
            logger.warning(
                f"the report could not be drawn ({error!r}). The results are whole; `czsl report` tries again."
            )

    def _entry(self, trial: Trial) -> Entry:
        design = self.plan.design
        entry = trial_entry(design.trial_name(trial.id), trial, self.plan.config, self.plan.tuned_later)
        if isinstance(design, StudyDesign) and design.folds:
            return replace(entry, params={**entry.params, "fold": design.fold_of(trial.id)})
        return entry

    @cached_property
    def _job(self) -> Job:
        plan, config = self.plan, self.plan.config
        placement, fetchers = plan.placement, {}
        if not config.in_process:
            from czsl_platform.cluster.scaling import await_nodes
            from czsl_platform.cluster.transfer import PictureTransfer

            fetchers = {
                name: PictureTransfer.decode(each, plan.resizes).fetch
                for name, each in plan.dataset.splits.items()
                if each
            }
            placement = await_nodes(config, placement)
            plan.check_local_weights()  # again, on any nodes that have come since
        job = Job(config.settings, config.selection_metric, plan.dataset, plan.names, placement, fetchers)
        if not isinstance(design := plan.design, StudyDesign):
            return job
        planned = dict(enumerate(design.variants(config.settings)))
        if not plan.folds:
            return replace(job, planned=planned)
        folds = {trial: plan.folds[design.fold_of(trial)] for trial in planned}
        return replace(job, dataset=plan.folds[0], planned=planned, folds=folds)
