"""What each MLflow run shows. A run's metrics are shown only with the parameters that produced them.

MLflow lets no parameter change. So what is not final when a run begins is a tag, or is logged once it is final.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from czsl_models.config import flatten
from czsl_models.core.results import Counts, Epoch
from czsl_platform.runs.records import Figures, FitSummary, Result, Row, Summary
from czsl_platform.runs.spec import FitSpec, RunSpec
from czsl_platform.runs.trial import Trial

KEY_TAG, PARENT_TAG = "czsl.key", "mlflow.parentRunId"
PROPOSED = "proposed."
SCORE = "score"  # the figure by which a trial was selected
LAST_CURVE = "epoch_seconds"  # every epoch has it, so its steps tell which epochs are logged
LONGEST_NAME = 250  # of a run or a parameter, in MLflow's tables
EXTENSIBLE = ("trials", "top", "seeds", "time_budget")  # a resume may change these, and the results with them


@dataclass(frozen=True)
class Entry:
    """What is to be logged in one MLflow run."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    final_params: Mapping[str, Any] = field(default_factory=dict)  # if the stored run has other values, it is made anew


def parent_entry(name: str, spec: RunSpec) -> Entry:
    """Its parameters are the settings that all its trials share."""
    values = flatten(spec.record())
    shared = {key: value for key, value in values.items() if key not in (*spec.varied, *EXTENSIBLE)}
    if "model.name" in spec.varied:
        shared = {key: value for key, value in shared.items() if not key.startswith(("model.", "models."))}
    return Entry(name, shared, tags={key: values[key] for key in EXTENSIBLE if key in values})


def summary_entry(summary: Summary, spec: RunSpec) -> Entry:
    """The parent once the run has ended. It has the winner's figures, or else each row's under `N LABEL/`."""
    tags: dict[str, Any] = dict(parent_entry("", spec).tags)
    metrics: dict[str, float] = {}
    others = summary.baselines
    best = summary.best
    if best and summary.untrained:
        tags["best"] = {"trial": best.trial, "default_world": best.default_world, **best.params}
        metrics = _final_metrics(best, spec)
        others = [Row.of("untrained", summary.untrained), *others]
    if not best:
        for number, row in enumerate(summary.rows, 1):
            seeds = math.ceil(len(row.trials) / (spec.folds or 1))
            tags[f"row {number}"] = {"label": row.label, "seeds": seeds, **row.params}
            heading = " ".join([str(number), *re.findall(r"[\w.-]+", row.label)])[:120].strip()
            metrics |= _row_metrics(row, f"{heading}/")
    for row in others:
        tags[row.label] = row.params
        metrics |= _row_metrics(row, f"{row.label}/")
    return Entry("", tags=flatten(tags), metrics=metrics)


def fit_entry(name: str, spec: FitSpec) -> Entry:
    """A fit's run. Each model's own settings are under `models.NAME`."""
    values = {key: value for key, value in flatten(spec.record()).items() if not key.startswith("model.")}
    params = {
        re.sub(r"[^\w.-]", "_", key)[-LONGEST_NAME:]: value for key, value in values.items() if key not in EXTENSIBLE
    }
    return Entry(name, params, tags={"time_budget": spec.time_budget})


def fit_results_entry(summary: FitSummary, spec: FitSpec) -> Entry:
    """A fit's run once it has ended."""
    expected = summary.expected
    metrics: dict[str, float] = {}
    for key, interval in expected.interval.items():
        low, high = interval or (None, None)
        metrics |= _flat_metrics({key: getattr(expected, key), f"{key}_low": low, f"{key}_high": high}, "expected/")
    for header, rate in expected.labels.items():
        if rate:
            metrics[f"expected/labels/{_as_key(header)}"] = rate.value
    metrics |= {f"accuracy/{_as_key(contender.model)}": contender.accuracy for contender in summary.fit.models}
    return Entry("", tags={"time_budget": spec.time_budget, "chosen": summary.model}, metrics=metrics)


def _as_key(name: str) -> str:
    return "_".join(re.findall(r"[\w-]+", name))[:200] or "_"


def trial_entry(trial: Trial, spec: RunSpec) -> Entry:
    """A setting that the evaluation may tune again is at first only `proposed.NAME`, which the curves belong to."""
    values = spec.settings.replace(trial.params).flat() | trial.params | {"metric": spec.metric}
    if trial.spec.fold is not None:
        values["fold"] = trial.spec.fold
    tuned_later = spec.tuned_later
    params = {PROPOSED + key if key in tuned_later else key: value for key, value in values.items()}
    metrics = {}
    best = trial.best_epoch
    if trial.usable and best:
        metrics = {"best_epoch/number": best.number, f"best_epoch/{SCORE}": best.score, SCORE: best.score}
    return Entry(_trial_name(trial, spec), params, metrics=metrics)


def _trial_name(trial: Trial, spec: RunSpec) -> str:
    if spec.is_search:
        return f"trial-{trial.id}"
    fold = "" if trial.spec.fold is None else f", fold {trial.spec.fold}"
    name = f"{trial.spec.row}{fold}, seed {trial.spec.seed}"
    return name if len(name) <= LONGEST_NAME else f"{name[:120]} ... {name[-120:]}"


def final_entry(trial: Trial, result: Result | None, summary: Summary, spec: RunSpec) -> Entry:
    """A trial once the run has ended. Without a result it was not evaluated, and keeps the values that it had."""
    entry = trial_entry(trial, spec)
    values = result.params if result else trial.params
    top = {evaluated.trial: evaluated for evaluated in summary.top or ()}  # these also have their gap to the winner
    result = top.get(trial.id, result)
    return replace(
        entry,
        tags={"winner": trial.id == summary.best.trial} if summary.best else {},
        metrics={**entry.metrics, **(_final_metrics(result, spec) if result else {})},
        final_params={key: values[key] for key in spec.tuned_later},
    )


def epoch_metrics(epoch: Epoch) -> dict[str, float]:
    return _flat_metrics(
        {"train": epoch.losses, "val": {**dict(epoch.val), SCORE: epoch.score}, LAST_CURVE: epoch.seconds}
    )


def _final_metrics(result: Result, spec: RunSpec) -> dict[str, float]:
    metric = spec.selection_metric
    return {SCORE: metric.of(result.val[metric.world]), **_row_metrics(Row.of("", result), "")}


def _row_metrics(row: Row, prefix: str) -> dict[str, float]:
    values: dict[str, Any] = {
        "val": {world: _with_bounds(figures) for world, figures in row.val.items()},
        "test": {world: _with_bounds(figures) for world, figures in row.test.items()},
        "predict": _with_bounds(row.predict),
    }
    if behind := row.behind_best:
        low, high = behind.interval or (None, None)
        values["behind_best"] = {"mean": behind.mean, "low": low, "high": high}
    return _flat_metrics(values, prefix)


def _with_bounds(figures: Figures | None) -> dict[str, Any]:
    """Each figure, and beside it KEY_sd, and KEY_low and KEY_high for its interval."""
    if not figures:
        return {}
    counts = {key: getattr(figures, key) for key in Counts.model_fields}
    values: dict[str, Any] = {key: float(count) for key, count in counts.items() if count}
    for key, (mean, sd, interval) in figures.metrics.items():
        low, high = interval or (None, None)
        values |= {key: mean, f"{key}_sd": sd, f"{key}_low": low, f"{key}_high": high}
    return values | {"at_saved_bias": _with_bounds(figures.at_saved_bias)}


def _flat_metrics(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The floats among nested values, under names such as `val/closed/auc`."""
    return {prefix + key.replace(".", "/"): value for key, value in flatten(values).items() if isinstance(value, float)}
