"""What each MLflow run shows. The rule is that no figure stands beside a value that did not produce it.

MLflow lets no parameter change. So what is not final when a run begins is a tag, or is logged once it is final.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from czsl_models.config import flatten
from czsl_models.core.results import Counts, Epoch
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.records import Figures, Result, Row, StudySummary, SweepSummary
from czsl_platform.runs.trial import Trial

KEY_TAG, PARENT_TAG = "czsl.key", "mlflow.parentRunId"
PROPOSED = "proposed."
SCORE = "score"  # the figure by which a trial was selected
LAST_CURVE = "epoch_seconds"
EXTENSIBLE = ("trials", "top", "seeds", "time_budget")  # a resume may change these, and the results with them


@dataclass(frozen=True)
class Entry:
    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    final_params: Mapping[str, Any] = field(default_factory=dict)  # if the stored run has others, it is made anew


def parent_entry(name: str, config: RunConfig, varied: Collection[str]) -> Entry:
    """Its parameters are the settings that all its trials share."""
    values = flatten(config.record())
    shared = {key: value for key, value in values.items() if key not in (*varied, *EXTENSIBLE)}
    if "model.name" in varied:
        shared = {key: value for key, value in shared.items() if not key.startswith(("model.", "models."))}
    return Entry(name, shared, tags={key: values[key] for key in EXTENSIBLE if key in values})


def with_winner(parent: Entry, summary: SweepSummary, config: RunConfig) -> Entry:
    best, untrained = summary.best, summary.untrained
    tags = flatten(
        {
            **parent.tags,
            "best": {"trial": best.trial, "default_world": best.default_world, **best.params},
            "untrained": untrained.params,
        }
    )
    metrics = _final_metrics(best, config) | _splits(untrained, "untrained/")
    if gda := summary.gda:
        tags, metrics = tags | flatten({"gda": gda.params}), metrics | _splits(gda, "gda/")
    return replace(parent, tags=tags, metrics=metrics)


def with_rows(parent: Entry, summary: StudySummary) -> Entry:
    """Each row's figures as N LABEL/SPLIT/WORLD/KEY, and the baseline's as gda/SPLIT/WORLD/KEY."""
    tags = dict(parent.tags)
    metrics: dict[str, float] = {}
    for number, row in enumerate(summary.rows, 1):
        seeds = -(-len(row.trials) // (len(summary.folds) or 1))
        tags |= flatten({f"row {number}": {"label": row.label, "seeds": seeds, **row.params}})
        metrics |= _row_metrics(row, " ".join([str(number), *re.findall(r"[\w.-]+", row.label)])[:120].strip() + "/")
    if gda := summary.baseline:
        tags, metrics = tags | flatten({"gda": gda.params}), metrics | _row_metrics(gda, "gda/")
    if expected := summary.expected:
        tags["chosen"] = summary.model
        for key, (low, high) in ((key, interval or (None, None)) for key, interval in expected.interval.items()):
            metrics |= _figures({key: getattr(expected, key), f"{key}_low": low, f"{key}_high": high}, "expected/")
    return replace(parent, tags=tags, metrics=metrics)


def trial_entry(name: str, trial: Trial, config: RunConfig, tuned_later: Collection[str]) -> Entry:
    """A setting that the evaluation may tune again is at first only `proposed.NAME`, which the curves belong to."""
    values = config.settings.replace(trial.params).flat() | trial.params | {"metric": config.metric}
    params = {PROPOSED + key if key in tuned_later else key: value for key, value in values.items()}
    metrics = {}
    if trial.usable and (best := trial.best_epoch):
        metrics = {"best_epoch/number": best.number, f"best_epoch/{SCORE}": best.score, SCORE: best.score}
    name = name if len(name) <= 250 else f"{name[:120]} ... {name[-120:]}"  # what MLflow's column holds
    return Entry(name, params, metrics=metrics)


def with_result(
    child: Entry, trial: Trial, result: Result | None, config: RunConfig, tuned_later: Collection[str]
) -> Entry:
    """A trial once the run has ended. Without a result it was not evaluated, and keeps the values that it had."""
    values = result.params if result else trial.params
    metrics = {**child.metrics, **(_final_metrics(result, config) if result else {})}
    return replace(child, metrics=metrics, final_params={key: values[key] for key in tuned_later})


def epoch_metrics(epoch: Epoch) -> dict[str, float]:
    return _figures({"train": epoch.losses, "val": {**dict(epoch.val), SCORE: epoch.score}, LAST_CURVE: epoch.seconds})


def _final_metrics(result: Result, config: RunConfig) -> dict[str, float]:
    metric = config.selection_metric
    return {SCORE: metric.of(result.val[metric.world]), **_splits(result)}


def _splits(result: Result, prefix: str = "") -> dict[str, float]:
    return _row_metrics(Row.of("", result), prefix)


def _row_metrics(row: Row, prefix: str) -> dict[str, float]:
    values: dict[str, Any] = {
        "val": {world: _with_bounds(figures) for world, figures in row.val.items()},
        "test": {world: _with_bounds(figures) for world, figures in row.test.items()},
        "predict": _with_bounds(row.predict),
    }
    if behind := row.behind_best:
        low, high = behind.interval or (None, None)
        values["behind_best"] = {"mean": behind.mean, "low": low, "high": high}
    return _figures(values, prefix)


def _with_bounds(figures: Figures | None) -> dict[str, Any]:
    """Each figure, and beside it KEY_sd, and KEY_low and KEY_high for its interval."""
    if not figures:
        return {}
    values: dict[str, Any] = {key: float(count) for key in Counts.model_fields if (count := getattr(figures, key))}
    for key, (mean, sd, interval) in figures.metrics.items():
        low, high = interval or (None, None)
        values |= {key: mean, f"{key}_sd": sd, f"{key}_low": low, f"{key}_high": high}
    return values | {"at_saved_bias": _with_bounds(figures.at_saved_bias)}


def _figures(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    return {prefix + key.replace(".", "/"): value for key, value in flatten(values).items() if isinstance(value, float)}
