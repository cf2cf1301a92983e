"""From each trial's metrics to each row's mean and spread."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from czsl_platform.studies.design import Design

PARTS = ("val", "test", "test_probability")


def spread_over_seeds(design: Design, results: Mapping[int, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A row with no finished trial has no figures."""
    rows = []
    for label, params in design.rows.items():
        trials = [number for number in results if design.label_of(number) == label]
        figures = {part: _spread([results[number][part] for number in trials]) for part in PARTS if trials}
        rows.append({"label": label, "params": params, "trials": trials, **figures})
    return rows


def _spread(samples: Sequence[Any]) -> dict[str, Any]:
    """The samples' own nesting, with each figure replaced by its mean and sample standard deviation."""
    first = samples[0]
    if isinstance(first, float):
        return {"mean": fmean(samples), "sd": stdev(samples) if len(samples) > 1 else None}
    return {key: _spread([each[key] for each in samples]) for key in first if isinstance(first[key], dict | float)}
