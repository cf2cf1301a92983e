"""What a fit or a refit says of the model that it ships, from that model's cross-validation."""

from collections.abc import Mapping
from typing import Any

from czsl_models.core.tagging_results import PRECISIONS, CrossValidation, LabelResult, Shots, threshold_for
from czsl_models.tagging.rates import accuracy_to_compare, lead
from czsl_platform.runs.records import Acceptance, Contender, Expected, Standing, Weakness

WEAKEST, GOOD_ENOUGH = 3, 95  # how many names are listed, and the accuracy in percent from which one is not


def expected_of(validation: CrossValidation | None, shots: Shots) -> Expected:
    if not validation:
        return Expected()
    forecast = validation.forecast
    rates = {"all": forecast.all, "seen": forecast.seen, "unseen": forecast.unseen}
    values: dict[str, Any] = {key: rate and rate.value for key, rate in rates.items()}
    return Expected(
        **values,
        **forecast.model_dump(include={"new_pairs", "with_pair", "new_names", "new_share", "pairs_held_out"}),
        interval={key: rate.interval if rate else None for key, rate in rates.items()},
        labels={each.header: each.accuracy for each in forecast.labels},
        commonest={
            "all": forecast.all.commonest if forecast.all else None,
            "seen": forecast.seen.commonest if forecast.seen else None,
        },
        beats_commonest=forecast.all.beats_commonest if forecast.all else None,
        shots=shots.pictures,
        things=len(shots.things),
    )


def accepted_of(validation: CrossValidation | None) -> list[Acceptance]:
    if not validation:
        return []
    found = []
    for header, thresholds in zip([*validation.rules.headers, None], validation.rules.thresholds, strict=True):
        reached = {str(percent): threshold_for(thresholds, percent) for percent in PRECISIONS}
        coverage = {percent: each.coverage if each else 0.0 for percent, each in reached.items()}
        found.append(Acceptance(header=header, coverage=coverage, thresholds=thresholds))
    return found


def details_of(validation: CrossValidation | None) -> dict[str, Any]:
    """The values for those fields of an `Answer` that need held-out pictures."""
    if not validation:
        return {}
    forecast = validation.forecast
    return {
        "accepted": accepted_of(validation),
        "labels": forecast.labels,
        "weakest_states": _weakest(forecast.labels[0]),
        "weakest_objects": _weakest(forecast.labels[-1]),
        "photograph_next": validation.photograph_next,
        "suspects": validation.suspects,
        "reliability": forecast.reliability,
    }


def contenders(validations: Mapping[str, CrossValidation]) -> list[Contender]:
    """In the order given. A model is behind only if its paired interval excludes zero."""
    best, found = max(validations.values(), key=accuracy_to_compare, default=None), []
    for name, own in validations.items():
        gap = lead(best or own, own)
        standing = Standing(**dict(gap), verdict="best" if own is best else "behind" if gap.is_clear else "level")
        found.append(Contender(model=name, accuracy=accuracy_to_compare(own), behind_best=standing))
    return found


def _weakest(label: LabelResult) -> list[Weakness]:
    """Those with the most errors."""
    weak = [each for each in label.names if each.accuracy < GOOD_ENOUGH][:WEAKEST]
    return [Weakness(name=each.name, accuracy=each.accuracy, pictures=each.pictures) for each in weak]
