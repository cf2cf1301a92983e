"""What every kind of experiment does: train and evaluate its trials, and write its summary."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any

from czsl_models.data.dataset import Dataset
from czsl_models.errors import RunError
from czsl_models.io.checksums import digest
from czsl_platform.execution.evaluator import Evaluated, Rejected
from czsl_platform.execution.pool import explaining_failures
from czsl_platform.logs import warning_on_failure
from czsl_platform.report.sentences import counted
from czsl_platform.runs.folder import (
    EVALUATION_FILES,
    JACKKNIFE_FILE,
    PREDICTIONS_FILE,
    RESULTS_FILE,
)
from czsl_platform.runs.records import (
    Fold,
    Jackknives,
    StoredResult,
    Summary,
    TrialSpec,
)
from czsl_platform.runs.repair import repair
from czsl_platform.runs.trial import Trial
from czsl_platform.search.recorder import TrialRecorder
from czsl_platform.search.sources import TrialSource
from czsl_platform.tracking.entries import final_entry, parent_entry, summary_entry, trial_entry
from czsl_platform.workflows.experiment.plan import ExperimentPlan
from czsl_platform.workflows.experiment.rows import TrialEvaluation
from czsl_platform.workflows.recording import Recording, RunDescription, record_run

logger = logging.getLogger(__name__)


@contextmanager
def open_experiment_run(plan: ExperimentPlan) -> Iterator["ExperimentRun"]:
    """Claim the run's folder and open its MLflow run, until the block ends."""
    spec = plan.spec
    description = RunDescription(
        label=f"{spec.title}-{plan.dataset.title}",
        spec=spec.stored(plan.fingerprints),
        data=plan.dataset,
        folds=plan.folds,
        variants=plan.variants,
        backbones=plan.backbones,
        parent_entry=partial(parent_entry, spec=spec),
        repair=partial(repair, spec=spec),
    )
    with record_run(plan.request, spec, description, plan.executor, plan.storage) as recording:
        yield ExperimentRun(plan, recording)


class ExperimentRun:
    """One command's work on an experiment."""

    def __init__(self, plan: ExperimentPlan, recording: Recording) -> None:
        self.plan = plan
        self.folder = recording.folder
        self.tracker = recording.tracker
        self._spec = plan.spec
        self._recording = recording
        self._trials: dict[int, Trial] = {}

    def train(self, source: TrialSource, time_budget: float | None = None) -> list[Trial]:
        """Train what is left of the source's trials within `time_budget` seconds, and return all that have begun."""
        progress = self.plan.request.progress(self.plan.dataset.title, self._spec, source.count, time_budget)
        recorder = TrialRecorder(self._spec, source, self.folder, progress, self._track, time_budget)
        if recorder.trials:
            logger.info(f"{source.count - recorder.remaining} of {source.count} trials are already trained")
        try:
            if recorder.remaining:
                self._encode()
                with progress:
                    self.plan.executor.train(recorder)
        finally:
            recorder.interrupt_running()
        self._trials = recorder.trials
        return sorted(recorder.trials.values(), key=lambda trial: trial.id)

    def evaluate(self, trials: list[Trial], with_insights: bool = False) -> list[TrialEvaluation]:
        """Tune and test each trial's model, unless its results are stored. One that cannot be evaluated fails.

        `with_insights` adds what a report shows. That is not stored with a trial, so each one is evaluated again.
        """
        stored = () if with_insights else map(self._stored_evaluation, trials)
        done = {evaluation.trial.id: evaluation for evaluation in stored if evaluation}
        remaining = [trial.spec for trial in trials if trial.id not in done]
        if remaining:
            logger.info(f"Evaluating {counted(len(remaining), 'trial')}")
            outcomes = self.plan.executor.evaluate(remaining, self.folder.read_model, with_insights)
            with explaining_failures(), closing(outcomes):
                for outcome in outcomes:
                    if isinstance(outcome, Rejected):
                        self._reject(self._trials[outcome.trial], outcome.error)
                    else:
                        done[outcome.trial] = self._store_evaluation(outcome)
        return [done[trial.id] for trial in trials if trial.id in done]

    def evaluate_untrained(self, trials: Sequence[TrialSpec], with_insights: bool = False) -> list[TrialEvaluation]:
        """Evaluate models as they are before their first step. Nothing of them is stored."""
        specs = {trial.id: trial for trial in trials}
        done = {}
        for outcome in self.plan.executor.evaluate(trials, lambda _: None, with_insights):
            if isinstance(outcome, Rejected):
                raise RunError(outcome.error)
            untrained = Trial(specs[outcome.trial], planned_epochs=0)
            done[outcome.trial] = TrialEvaluation(untrained, outcome.result, outcome.jackknives, outcome.insights)
        return [done[trial.id] for trial in trials]

    def evaluate_baselines(self, trials: Sequence[TrialSpec]) -> dict[str, list[TrialEvaluation]]:
        """Evaluate each baseline on the backbone, pictures and fold of each of these trials of one row."""
        row_params = trials[0].params
        settings = self._spec.settings.replace(row_params)
        shared_params = {name: value for name, value in row_params.items() if not name.startswith("model.")}
        evaluations = {}
        for name in self.plan.baselines[settings.backbone]:
            if name == settings.model.name:
                continue
            logger.info(f"Fitting {name}, a baseline")
            changes = {"row": name, "params": shared_params | {"model.name": name}}
            with warning_on_failure(f"the results will lack the baseline {name}"):
                by_fold = self.evaluate_untrained([trial.model_copy(update=changes) for trial in trials])
                evaluations[name] = [evaluation.with_params({"backbone": settings.backbone}) for evaluation in by_fold]
        return evaluations

    def finish(self, evaluations: list[TrialEvaluation], **results: Any) -> Summary:
        """Write the summary with these `results` and the report, and log them with any model in `best/`."""
        spec = self._spec
        summary = Summary(
            **self._recording.summary_fields(),
            kind=spec.kind,
            study=spec.title,
            model=spec.model.name,
            metric=spec.metric,
            seeds=list(spec.seed_range),
            folds=[self._describe_fold(fold) for fold in self.plan.folds],
            trials=[trial.summary() for _, trial in sorted(self._trials.items())],
            **results,
        )
        evaluated = {evaluation.trial.id: evaluation.result for evaluation in evaluations}
        for trial in self._trials.values():
            self.tracker.log_trial(trial, final_entry(trial, evaluated.get(trial.id), summary, spec), is_final=True)
        self._recording.finish(summary, summary_entry(summary, spec))
        return summary

    def _describe_fold(self, fold: Dataset) -> Fold:
        pictures = {name: len(split) for name, split in fold.splits.items()}
        left_out = len(self.plan.dataset.splits["train"]) - sum(pictures.values())
        return Fold(fingerprint=fold.fingerprint, pictures=pictures, left_out=left_out)

    def _encode(self) -> None:
        """Encode the pictures once for all trials. A model that fails here will fail only its own trial later."""
        try:
            with explaining_failures():
                self.plan.executor.encode(chain(*self.plan.needs.values()))
        except RunError as error:
            logger.warning(f"each trial encodes its own pictures, since this failed: {str(error).splitlines()[-1]}")

    def _track(self, trial: Trial) -> str | None:
        return self.tracker.log_trial(trial, trial_entry(trial, self._spec))

    def _store_evaluation(self, outcome: Evaluated) -> TrialEvaluation:
        place = f"trials/{outcome.trial}"
        self.folder.put_trial_files(outcome.trial, {**outcome.model, PREDICTIONS_FILE: outcome.predictions})
        self.folder.write(f"{place}/{JACKKNIFE_FILE}", outcome.jackknives)
        self.folder.write(f"{place}/{RESULTS_FILE}", outcome.result)
        return TrialEvaluation(self._trials[outcome.trial], outcome.result, outcome.jackknives, outcome.insights)

    def _stored_evaluation(self, trial: Trial) -> TrialEvaluation | None:
        folder = self.folder
        place = f"trials/{trial.id}"
        if not all(folder.has(f"{place}/{name}") for name in EVALUATION_FILES):
            return None
        jackknives = folder.read_record(f"{place}/{JACKKNIFE_FILE}", Jackknives)
        table = folder.path / place / PREDICTIONS_FILE
        if digest(table.read_bytes()) != jackknives.predictions_sha256:
            logger.warning(f"{table} is damaged (its checksum is wrong). It is made again.")
            return None
        return TrialEvaluation(trial, folder.read_record(f"{place}/{RESULTS_FILE}", StoredResult), jackknives)

    def _reject(self, trial: Trial, error: str) -> None:
        trial.discard(f"it could not be evaluated: {error}")
        logger.warning(f"trial {trial.id} failed: {trial.error}")
        self.folder.write_trial(trial)
        self._track(trial)
