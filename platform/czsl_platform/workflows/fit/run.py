"""`czsl fit`: encode the pictures, score each model's folds, calibrate, and train the chosen one on every picture."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Literal

from czsl_models.core.results import Refit
from czsl_models.core.settings import inference_variants
from czsl_models.data.label_table import LabelTable
from czsl_models.errors import DamagedFileError, InputError, RunError
from czsl_models.io.budget import UNLIMITED, Budget, OutOfTimeError, within_budget
from czsl_models.io.files import Files
from czsl_models.io.progress import progress
from czsl_models.saved.files import read_description
from czsl_models.saved.tagging_results import NO_SHOTS, Accuracies, Advice, GrowthPoint, Shots
from czsl_models.tagging.folds import FoldRows, ScoredFold, labels_needed, plan_folds, plan_growth
from czsl_models.tagging.measuring import answers_table
from czsl_models.tagging.shipping import CrossValidation, final_rules
from czsl_models.tagging.shots import with_shots_grouped
from czsl_platform.execution.fitter import Fitter
from czsl_platform.execution.pool import explaining_failures
from czsl_platform.report.fit_results import shots_found, standings
from czsl_platform.report.insights import keep_thumbnails
from czsl_platform.runs.folder import HELD_OUT_FILE, SHOTS_FILE, SUMMARY_FILE
from czsl_platform.runs.records import FitSummary, Row
from czsl_platform.runs.repair import fault_of, warn_of_damaged_results
from czsl_platform.runs.spec import table_options
from czsl_platform.tracking.entries import fit_entry, fit_results_entry
from czsl_platform.workflows.fit.plan import FitPlan
from czsl_platform.workflows.fit.results import Leaderboard, chosen_params, fit_results
from czsl_platform.workflows.recording import Recording, RunDescription, record_run

ENDING_SECONDS = 15  # of the budget are kept for the report and MLflow
AFTER_ENCODING_SHARE = 0.25  # the first model's folds take about this share of the time that its encoding took
FOLDS_SHARE = 0.85  # of the time that is left to a later model; the rest is for training it on every picture
NO_TIME = "it did not fit in --time-budget. `czsl resume` with a larger one carries on"

FoldKind = Literal["folds", "growth"]  # which is also the folder of their files
ACTIVITIES = {"folds": "Cross-validating", "growth": "Giving fewer labels to"}

logger = logging.getLogger(__name__)
_explaining_failures = partial(explaining_failures, "the model", "its finished folds")


def fit(plan: FitPlan) -> FitSummary:
    budget = _start_budget(plan)
    _encode_for_first_model(plan, budget)
    with open_fit_run(plan) as run:
        summary = run.finished_earlier()
        if summary is None:
            leaderboard = run.compare_models(budget)
            summary = run.ship(leaderboard)
        run.finish(summary)
        return summary


class FitRun:
    """One command's work on a fit. All that it needs of an earlier command is the files of the folds."""

    def __init__(self, plan: FitPlan, recording: Recording) -> None:
        self._plan = plan
        self._recording = recording
        self._folder = recording.folder
        self._left_out = dict(plan.left_out)

    def finished_earlier(self) -> FitSummary | None:
        """The summary of an earlier command that left nothing to do. A resume does not change what that one shipped."""
        if fault_of(self._folder.path / SUMMARY_FILE) or fault_of(self._folder.best):
            return None
        earlier = self._folder.fit_summary()
        compared_all = earlier.fit.left_out.keys().isdisjoint(self._plan.models)
        saved_model = read_description(self._folder.best)["config"]["model"]["name"]
        if not compared_all or saved_model != earlier.model:
            return None
        return earlier.model_copy(update=self._recording.summary_fields())

    def compare_models(self, budget: Budget) -> Leaderboard:
        """Cross-validate each model in turn. The budget applies only once one of them has finished."""
        leaderboard = Leaderboard({})
        for name in self._plan.models:
            try:
                with _explaining_failures():
                    validation = self._cross_validate(name, budget if leaderboard.validations else UNLIMITED)
            except OutOfTimeError:
                self._leave_out(name, NO_TIME)
            except RunError as error:
                self._leave_out(name, str(error))
            else:
                leaderboard = leaderboard.with_model(name, validation)
                lines = standings(leaderboard.contenders)
                if lines:
                    logger.info("\n  ".join(["Leaderboard so far, on held-out pictures:", *lines]))
        if not leaderboard.validations:
            first_model = next(iter(self._plan.models))
            raise RunError(f"every model failed. The first: {self._left_out[first_model]}")
        return leaderboard

    def ship(self, leaderboard: Leaderboard) -> FitSummary:
        """Train the chosen model on every picture, and save it. If that training fails, another is chosen."""
        plan = self._plan
        chosen = leaderboard.chosen
        validation = leaderboard.validations[chosen]
        settings = validation.settings if validation else plan.models[chosen].settings
        rules = final_rules(plan.table, validation, self._shots, table_options(plan.spec))
        logger.info(f"Training {chosen} on all {len(plan.table):,} pictures" if plan.table else "Using the names alone")
        try:
            with _explaining_failures():
                model_files = plan.pool.call(Fitter.ship, settings, self._shots, rules)
        except RunError as error:
            if len(leaderboard.validations) == 1:
                raise
            self._leave_out(chosen, f"its refit failed: {str(error).strip().splitlines()[-1]}")
            return self.ship(leaderboard.without(chosen))
        growth = self._growth(chosen, validation) if validation else []
        self._store_model(model_files, validation)

        saved = read_description(self._folder.best)
        refit = Refit(params=chosen_params(settings), bias=saved["bias"], temperature=saved["temperature"])
        rows = [
            Row.model_validate({"label": name, "params": params, "trials": []})
            for name, params in plan.spec.rows.items()
        ]
        return FitSummary(
            **self._recording.summary_fields(),
            model=chosen,
            rows=rows,
            expected=rules.expected or Accuracies(),
            fit=fit_results(plan.table, leaderboard, refit, self._left_out, growth),
        )

    def finish(self, summary: FitSummary) -> None:
        """Write the summary and the report, and log them in MLflow."""
        self._recording.finish(summary, fit_results_entry(summary, self._plan.spec))

    def _store_model(self, model_files: Files, validation: CrossValidation | None) -> None:
        """Write `best/`, the report's thumbnails, and each picture's held-out answer."""
        folder = self._folder
        folder.remove(SUMMARY_FILE)  # an earlier command's must not stand beside the new model
        folder.put_best(model_files)
        keep_thumbnails(validation.advice if validation else Advice(), folder)
        if validation:
            answers = folder.put(HELD_OUT_FILE, answers_table(self._plan.table, validation.held_out))
            self._recording.tracker.log_files(answers)

    def _cross_validate(self, name: str, budget: Budget) -> CrossValidation | None:
        """Score a model's folds, and calibrate it on them. None if the table is too small for folds."""
        spec = self._plan.spec
        model = self._plan.models[name]
        variants = inference_variants(model.settings, {})
        fold_rows = plan_folds(
            self._plan.table,
            spec.split_seed,
            self._shots,
            pair_folds=spec.folds,
            variants=len(variants),
            is_trained=model.is_trained,
        )
        if not fold_rows:
            return None
        folds = self._scored_folds(name, fold_rows, "folds", budget)
        return CrossValidation(variants, folds, spec.new_share)

    def _growth(self, name: str, validation: CrossValidation) -> list[GrowthPoint]:
        """The accuracy with fewer labels. A model that takes training steps gets none, as it would need too long."""
        if self._plan.models[name].is_trained:
            return []
        fold_rows = plan_growth(validation.table, self._plan.spec.split_seed)
        with _explaining_failures():
            folds = self._scored_folds(name, fold_rows, "growth", UNLIMITED)
            return validation.growth(folds)

    def _scored_folds(self, name: str, fold_rows: list[FoldRows], kind: FoldKind, budget: Budget) -> list[ScoredFold]:
        """Read a model's folds from their files. Those that are missing or damaged are computed first."""
        pool = self._plan.pool
        model = self._plan.models[name]
        model_number = list(self._plan.spec.models).index(name)
        files = [f"{kind}/{model_number}-{number}.safetensors" for number in range(len(fold_rows))]
        folds = [self._read_fold(file, rows) for file, rows in zip(files, fold_rows, strict=True)]
        missing = [number for number, fold in enumerate(folds) if not fold]
        if missing:
            if budget.seconds_left <= 0:
                raise OutOfTimeError
            pool.encode(model.needs, budget)
            activity = f"{ACTIVITIES[kind]} {name}"
            logger.info(f"{activity}: {len(missing)} of its {len(folds)} folds are to be computed")
            variants = inference_variants(model.settings, {})

            def task(number: int) -> Callable[[Fitter], tuple[int, bytes]]:
                rows = fold_rows[number]
                return partial(Fitter.score_fold, variants=variants, shots=self._shots, number=number, rows=rows)

            folds_budget = Budget.of(FOLDS_SHARE * budget.seconds_left)
            scored = pool.run([partial(task, number) for number in missing], folds_budget)
            with closing(scored), folds_budget.enforced(), progress(activity, len(missing)) as advance:
                for number, content in within_budget(scored, len(missing), pool.placement.all_workers):
                    self._folder.put(files[number], content)
                    folds[number] = self._read_fold(files[number], fold_rows[number])
                    advance(1)
        return [fold for fold in folds if fold]

    def _read_fold(self, file: str, rows: FoldRows) -> ScoredFold | None:
        """None if the file is missing, damaged, or of other rows."""
        if not self._folder.has(file):
            return None
        return ScoredFold.read((self._folder.path / file).read_bytes(), self._grouped_table, rows)

    @cached_property
    def _grouped_table(self) -> LabelTable:
        return with_shots_grouped(self._plan.table, self._shots)

    @cached_property
    def _shots(self) -> Shots:
        """The repeated shots of one thing. They are stored, so that every model gets the same folds on any machine."""
        with suppress(DamagedFileError):  # as when it has not been made yet
            return self._folder.read_record(SHOTS_FILE, Shots)
        if labels_needed(self._plan.table):  # there will be no folds
            return NO_SHOTS
        usable = (model for name, model in self._plan.models.items() if name not in self._left_out)
        shots = self._plan.pool.call(Fitter.find_shots, next(usable).settings)
        logger.info(shots_found(shots.pictures, len(shots.things)))
        self._folder.write(SHOTS_FILE, shots)
        return shots

    def _leave_out(self, name: str, reason: str) -> None:
        self._left_out[name] = reason
        logger.warning(f"{name} is left out: {reason}")


@contextmanager
def open_fit_run(plan: FitPlan) -> Iterator[FitRun]:
    """Claim the run's folder and open its MLflow run, until the block ends."""
    description = RunDescription(
        label=f"fit-{plan.table.title}",
        spec=plan.spec.stored(plan.fingerprints),
        data=plan.table,
        folds=[],
        variants=[model.settings for model in plan.models.values()],
        backbones=plan.backbones,
        parent_entry=partial(fit_entry, spec=plan.spec),
        repair=warn_of_damaged_results,
    )
    with record_run(plan.request, plan.spec, description, plan.pool, plan.storage) as recording:
        yield FitRun(plan, recording)


def _start_budget(plan: FitPlan) -> Budget:
    if not plan.spec.time_budget:
        return UNLIMITED
    asked = time.monotonic()
    plan.pool.call(lambda _: None)  # the wait for a cluster's nodes does not count
    waited = time.monotonic() - asked
    return Budget(plan.request.started + waited + plan.spec.time_budget - ENDING_SECONDS)


def _encode_for_first_model(plan: FitPlan, budget: Budget) -> None:
    """Encode what the first model reads, and refuse a budget that is too short even for that model."""
    first, *others = plan.models.values()
    deadline = time.monotonic() + budget.seconds_left / (1 + AFTER_ENCODING_SHARE)
    # The same pass serves the later models too, but their mirror images are encoded only when they are needed.
    later_needs = [need for model in others for need in model.needs if not need.output.mirrored]
    steps: list[Callable[..., None]] = [partial(plan.pool.encode, [*first.needs, *later_needs])]
    if plan.spec.time_budget:
        steps.append(partial(plan.pool.call, Fitter.cache_prompts, first.settings))

    skipped_seconds = 0.0  # that the steps which were given up would still have needed
    for step in steps:
        try:
            with suppress(RunError), explaining_failures():  # the error comes again, and is shown, in the model's folds
                step(budget=Budget(deadline - skipped_seconds))
        except OutOfTimeError as error:
            skipped_seconds += error.seconds_needed
    overrun = time.monotonic() + skipped_seconds - deadline
    if overrun > 0:
        least = (plan.spec.time_budget or 0) + overrun * (1 + AFTER_ENCODING_SHARE)
        raise InputError(
            f"--time-budget {plan.spec.time_budget:g} is too short for any model. "
            f"The least is about {math.ceil(least / 10) * 10} seconds."
        )
