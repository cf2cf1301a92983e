"""`czsl fit`: encode the pictures, score each model's folds, calibrate, and train the chosen one on every picture."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import chain

from czsl_models.core.results import Refit
from czsl_models.core.settings import inference_variants
from czsl_models.errors import DamagedFileError, InputError, RunError
from czsl_models.io.budget import UNLIMITED, Budget, OutOfTimeError, within_budget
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
from czsl_platform.runs.data import keep_table
from czsl_platform.runs.folder import HELD_OUT_FILE, SHOTS_FILE, SUMMARY_FILE
from czsl_platform.runs.provenance import describe_data
from czsl_platform.runs.records import FitSummary, Row
from czsl_platform.runs.repair import fault_of, warn_of_damaged_results
from czsl_platform.runs.spec import table_options
from czsl_platform.tracking.entries import fit_entry, fit_results_entry
from czsl_platform.workflows.fit.plan import FitPlan
from czsl_platform.workflows.fit.results import chosen_params, contenders, first_level_with_best, fit_results
from czsl_platform.workflows.recording import Recording, RunDescription, record_run

ENDING_SECONDS = 15  # of the budget are kept for the report and MLflow
AFTER_CACHES_SHARE = 0.25  # the first model's folds take about this share of the time that filling its caches took
FOLDS_SHARE = 0.85  # of the time that is left to a later model; the rest is for training it on every picture
NO_TIME = "it did not fit in --time-budget. `czsl resume` with a larger one carries on"

logger = logging.getLogger(__name__)
_explaining_failures = partial(explaining_failures, "the model", "its finished folds")


def fit(plan: FitPlan) -> FitSummary:
    budget = _start_budget(plan)
    _encode_for_first_model(plan, budget)
    with open_fit_run(plan) as run:
        return run.finish(run.finished_earlier() or run.ship(run.compare(budget)))


class FitRun:
    """One command's work on a fit. All that it needs of an earlier command is the files of the folds."""

    def __init__(self, plan: FitPlan, recording: Recording) -> None:
        self._plan, self._recording, self._folder = plan, recording, recording.folder
        self._left_out = dict(plan.left_out)

    def finished_earlier(self) -> FitSummary | None:
        """The summary of an earlier command that left nothing to do. A resume does not change what that one shipped."""
        if fault_of(self._folder.path / SUMMARY_FILE) or fault_of(self._folder.best):
            return None
        earlier = self._folder.fit_summary()
        is_whole = earlier.fit.left_out.keys().isdisjoint(self._plan.models)
        has_its_model = earlier.model == read_description(self._folder.best)["config"]["model"]["name"]
        return earlier.model_copy(update=self._recording.about()) if is_whole and has_its_model else None

    def compare(self, budget: Budget) -> dict[str, CrossValidation | None]:
        """Each model that has finished every fold. Until one has, the budget cuts nothing short."""
        tested: dict[str, CrossValidation | None] = {}
        for name in self._plan.models:
            try:
                with _explaining_failures():
                    tested[name] = self._cross_validate(name, budget if tested else UNLIMITED)
            except (OutOfTimeError, RunError) as error:
                self._leave_out(name, NO_TIME if isinstance(error, OutOfTimeError) else str(error))
            else:
                if so_far := standings(contenders(tested)):
                    logger.info("\n  ".join(["Leaderboard so far, on held-out pictures:", *so_far]))
        if not tested:
            raise RunError(f"every model failed. The first: {self._left_out[next(iter(self._plan.models))]}")
        return tested

    def ship(self, tested: dict[str, CrossValidation | None]) -> FitSummary:
        """Save the first model that is level with the best. If its training fails, another is chosen."""
        plan, folder, chosen = self._plan, self._folder, first_level_with_best(tested)
        validation = tested[chosen]
        settings = validation.settings if validation else plan.models[chosen].settings
        rules = final_rules(plan.table, validation, self._shots, table_options(plan.spec))
        logger.info(f"Training {chosen} on all {len(plan.table):,} pictures" if plan.table else "Using the names alone")
        try:
            with _explaining_failures():
                files = plan.pool.call(Fitter.ship, settings, self._shots, rules)
        except RunError as error:
            if len(tested) == 1:
                raise
            self._leave_out(chosen, f"its refit failed: {str(error).strip().splitlines()[-1]}")
            return self.ship({name: others for name, others in tested.items() if name != chosen})
        growth = self._growth(chosen, validation) if validation else []
        folder.remove(SUMMARY_FILE)  # an earlier command's must not stand beside the new model
        folder.put_best(files)
        keep_thumbnails(validation.advice if validation else Advice(), folder)
        if validation:
            self._recording.tracker.log_files(folder.put(HELD_OUT_FILE, answers_table(plan.table, validation.held_out)))
        saved = read_description(folder.best)
        refit = Refit(params=chosen_params(settings), bias=saved["bias"], temperature=saved["temperature"])
        results = fit_results(plan.table, tested, chosen, refit, self._left_out, growth)
        rows = [
            Row.model_validate({"label": name, "params": params, "trials": []})
            for name, params in plan.spec.rows.items()
        ]
        return FitSummary(
            **self._recording.about(), model=chosen, rows=rows, expected=rules.expected or Accuracies(), fit=results
        )

    def finish(self, summary: FitSummary) -> FitSummary:
        self._recording.finish(summary, fit_results_entry(summary, self._plan.spec))
        return summary

    def _cross_validate(self, name: str, budget: Budget) -> CrossValidation | None:
        """None if the table is too small for folds."""
        spec, model = self._plan.spec, self._plan.models[name]
        variants = inference_variants(model.settings, {})
        plan = plan_folds(
            self._plan.table,
            spec.split_seed,
            self._shots,
            pair_folds=spec.folds,
            variants=len(variants),
            is_trained=model.is_trained,
        )
        return CrossValidation(variants, self._score(name, plan, "folds", budget), spec.new_share) if plan else None

    def _growth(self, name: str, validation: CrossValidation) -> list[GrowthPoint]:
        """A model that takes training steps would need too long for it."""
        if self._plan.models[name].is_trained:
            return []
        plan = plan_growth(validation.table, self._plan.spec.split_seed)
        with _explaining_failures():
            return validation.growth(self._score(name, plan, "growth", UNLIMITED))

    def _score(self, name: str, plan: list[FoldRows], kind: str, budget: Budget) -> list[ScoredFold]:
        """Compute the folds whose files are missing. `kind` is their folder: folds or growth."""
        spec, pool, model = self._plan.spec, self._plan.pool, self._plan.models[name]
        variants, table = inference_variants(model.settings, {}), with_shots_grouped(self._plan.table, self._shots)
        files = [f"{kind}/{list(spec.models).index(name)}-{number}.safetensors" for number in range(len(plan))]
        doing = "Cross-validating" if kind == "folds" else "Giving fewer labels to"

        def read(number: int) -> ScoredFold | None:
            path = self._folder.path / files[number]
            return ScoredFold.read(path.read_bytes(), table, plan[number]) if path.is_file() else None

        def task(number: int) -> Callable[[Fitter], tuple[int, bytes]]:
            return partial(Fitter.score_fold, variants=variants, shots=self._shots, number=number, rows=plan[number])

        folds = list(map(read, range(len(plan))))
        missing = [number for number, fold in enumerate(folds) if not fold]
        if missing:
            if budget.seconds_left <= 0:
                raise OutOfTimeError
            pool.encode(model.needs, budget)
            logger.info(f"{doing} {name}: {len(missing)} of its {len(plan)} folds are to be computed")
            for_folds = Budget.of(FOLDS_SHARE * budget.seconds_left)
            scored = pool.run([partial(task, number) for number in missing], for_folds)
            with closing(scored), for_folds.enforced(), progress(f"{doing} {name}", len(missing)) as advance:
                for number, content in within_budget(scored, len(missing), pool.placement.all_workers):
                    self._folder.put(files[number], content)
                    folds[number] = read(number)
                    advance(1)
        return list(filter(None, folds))

    @cached_property
    def _shots(self) -> Shots:
        """They are stored, so that every model gets the same folds on any machine."""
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
    description = RunDescription(
        label=f"fit-{plan.table.title}",
        spec=plan.spec.stored(plan.fingerprints),
        data=describe_data(plan.table),
        variants=[model.settings for model in plan.models.values()],
        backbones=plan.backbones,
        parent_entry=partial(fit_entry, spec=plan.spec),
        keep_data=lambda folder, source: keep_table(plan.table, source, folder),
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
    """Encode what the first model reads, and refuse a budget that is too short even for that.

    An encoding that would end too late is given up, and `lacking` adds up the seconds that those would have needed.
    """
    first, *others = plan.models.values()
    started, lacking = time.monotonic(), 0.0
    end = started + budget.seconds_left / (1 + AFTER_CACHES_SHARE)
    # One pass serves every model. Only the mirror images of the later ones wait for their turn.
    later_needs = [need for need in chain(*(model.needs for model in others)) if not need.output.mirrored]
    steps: list[Callable[..., None]] = [partial(plan.pool.encode, [*first.needs, *later_needs])]
    if plan.spec.time_budget:
        steps.append(partial(plan.pool.call, Fitter.cache_prompts, first.settings))
    for step in steps:
        try:
            with suppress(RunError), explaining_failures():  # the model fails again in its own turn
                step(budget=Budget(end - lacking))
        except OutOfTimeError as late:
            lacking += late.seconds_needed
    too_late = time.monotonic() + lacking - end
    if too_late > 0:
        least = (plan.spec.time_budget or 0) + too_late * (1 + AFTER_CACHES_SHARE)
        raise InputError(
            f"--time-budget {plan.spec.time_budget:g} is too short for any model. "
            f"The least is about {math.ceil(least / 10) * 10} seconds."
        )
