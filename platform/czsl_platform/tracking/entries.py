"""What each MLflow run shows. The rule is that no figure stands beside a value that did not produce it.

MLflow lets no parameter change. So what is not final when a run begins is a tag, or is logged once it is final.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from czsl_models.config import flatten
from czsl_models.core.results import Epoch, Results
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.records import Result, SeedResult, StudySummary, SweepSummary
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
    return Entry(name, shared, tags={key: values[key] for key in EXTENSIBLE if key in values})


def with_winner(parent: Entry, summary: SweepSummary, config: RunConfig) -> Entry:
    best, untrained = summary.best, summary.untrained
    tags = flatten({**parent.tags, "best": {"trial": best.trial, **best.params}, "untrained": untrained.params})
    metrics = _final_metrics(best, config) | _splits(untrained, "untrained/")
    return _with_baseline(replace(parent, tags=tags, metrics=metrics), summary.gda)


def with_rows(parent: Entry, summary: StudySummary) -> Entry:
    """Each row's means and deviations, as N LABEL/SPLIT/WORLD/KEY and the same with _sd."""
    tags = dict(parent.tags)
    metrics: dict[str, float] = {}
    for number, row in enumerate(summary.rows, 1):
        prefix = " ".join([str(number), *re.findall(r"[\w.-]+", row.label)])[:120].strip()
        tags |= flatten({f"row {number}": {"label": row.label, "seeds": len(row.trials), **row.params}})
        for split, worlds in (("val", row.val), ("test", row.test)):
            for world, spreads in worlds.items():
                for key, spread in spreads.metrics.items():
                    metrics |= _figures({key: spread.mean, f"{key}_sd": spread.sd}, f"{prefix}/{split}/{world}/")
    return _with_baseline(replace(parent, tags=tags, metrics=metrics), summary.gda)


def trial_entry(name: str, trial: Trial, config: RunConfig, tuned_later: Collection[str]) -> Entry:
    """A setting that the evaluation may tune again is at first only `proposed.NAME`, which the curves belong to."""
    values = config.settings.flat() | trial.params | {"metric": config.metric}
    params = {PROPOSED + key if key in tuned_later else key: value for key, value in values.items()}
    metrics = {}
    if trial.usable and (best := trial.best_epoch):
        metrics = {"best_epoch/number": best.number, f"best_epoch/{SCORE}": best.score, SCORE: best.score}
    name = name if len(name) <= 250 else f"{name[:120]} ... {name[-120:]}"  # what MLflow's column holds
    return Entry(name, params, metrics=metrics)


def with_result(
    child: Entry, trial: Trial, result: Result | SeedResult | None, config: RunConfig, tuned_later: Collection[str]
) -> Entry:
    """A trial once the run has ended. Without a result it was not evaluated, and keeps the values that it had."""
    values = result.params if isinstance(result, Result) else trial.params
    metrics = {**child.metrics, **(_final_metrics(result, config) if result else {})}
    return replace(child, metrics=metrics, final_params={key: values[key] for key in tuned_later})


def epoch_metrics(epoch: Epoch) -> dict[str, float]:
    return _figures({"train": epoch.losses, "val": {**dict(epoch.val), SCORE: epoch.score}, LAST_CURVE: epoch.seconds})


def _with_baseline(parent: Entry, gda: Result | None) -> Entry:
    if not gda:
        return parent
    tags, metrics = flatten({**parent.tags, "gda": gda.params}), {**parent.metrics, **_splits(gda, "gda/")}
    return replace(parent, tags=tags, metrics=metrics)


def _final_metrics(result: Result | SeedResult, config: RunConfig) -> dict[str, float]:
    metric = config.selection_metric
    return {SCORE: metric.of(result.val[metric.world]), **_splits(result)}


def _splits(result: Result | SeedResult, prefix: str = "") -> dict[str, float]:
    splits: dict[str, Results] = {"val": result.val, "test": result.test}
    return _figures(
        {split: {world: each.model_dump() for world, each in worlds.items()} for split, worlds in splits.items()},
        prefix,
    )


def _figures(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    return {prefix + key.replace(".", "/"): value for key, value in flatten(values).items() if isinstance(value, float)}
