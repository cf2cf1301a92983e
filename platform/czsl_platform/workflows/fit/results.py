"""What a fit or a refit says of the model that it ships, from the cross-validations of its models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from czsl_models.core.results import Refit
from czsl_models.core.settings import Settings
from czsl_models.data.label_table import LabelTable
from czsl_models.saved.tagging_results import PRECISIONS, Advice, GrowthPoint, LabelResult, Rules, threshold_for
from czsl_models.tagging.shipping import CrossValidation
from czsl_models.tagging.training import count_labels
from czsl_platform.runs.records import Acceptance, Contender, FitResults, Params, Standing, Weakness

WEAKEST = 3  # how many weak names are listed
GOOD_ENOUGH = 95  # the accuracy, in percent, from which a name is not weak


@dataclass(frozen=True)
class Leaderboard:
    """The models that have finished their folds, and how they stand against each other."""

    validations: Mapping[str, CrossValidation | None]  # by model, in the order of preference. None with no folds

    def with_model(self, name: str, validation: CrossValidation | None) -> "Leaderboard":
        return Leaderboard({**self.validations, name: validation})

    def without(self, name: str) -> "Leaderboard":
        return Leaderboard({other: validation for other, validation in self.validations.items() if other != name})

    @cached_property
    def contenders(self) -> list[Contender]:
        """Each model that had folds. It is behind the best only if its paired interval excludes zero."""
        validations = {name: validation for name, validation in self.validations.items() if validation}
        accuracies = {name: validation.expected.all or 0.0 for name, validation in validations.items()}
        best = max(accuracies, key=accuracies.__getitem__, default="")
        contenders = []
        for name, validation in validations.items():
            gap = validations[best].lead_over(validation)
            verdict: Literal["behind", "level"] = "behind" if gap.is_clear else "level"
            standing = Standing(**dict(gap), verdict="best" if name == best else verdict)
            contenders.append(Contender(model=name, accuracy=accuracies[name], behind_best=standing))
        return contenders

    @property
    def chosen(self) -> str:
        """The first model that is level with the best. With no folds, it is the first of all."""
        for contender in self.contenders:
            if contender.behind_best.verdict != "behind":
                return contender.model
        return next(iter(self.validations))


def chosen_params(settings: Settings) -> Params:
    """The settings that validation has chosen: those of the model's inference grid, and the epochs."""
    return {name: settings.flat()[name] for name in (*settings.model.inference_grid(), "epochs")}


def acceptances(rules: Rules) -> list[Acceptance]:
    """How many answers each precision accepts, for each column and last for the overall answer. Empty with no folds."""
    if rules.least_cosine is None:
        return []
    accepted = []
    for header, thresholds in zip([*rules.headers, None], rules.thresholds, strict=True):
        reached = {str(percent): threshold_for(thresholds, percent) for percent in PRECISIONS}
        coverage = {percent: threshold.coverage if threshold else 0.0 for percent, threshold in reached.items()}
        accepted.append(Acceptance(header=header, coverage=coverage, thresholds=thresholds))
    return accepted


def fit_results(
    table: LabelTable,
    leaderboard: Leaderboard,
    refit: Refit,
    left_out: dict[str, str],
    growth: Sequence[GrowthPoint],
) -> FitResults:
    """What a fit's summary says of the chosen model, beside its expected accuracy.

    Args:
        table: The labelled pictures.
        leaderboard: The models that were compared.
        refit: The settings with which the chosen one was trained on every picture.
        left_out: Why, for each model that could not be compared.
        growth: The chosen model's accuracy with fewer labels.
    """
    validation = leaderboard.validations[leaderboard.chosen]
    advice = validation.advice if validation else Advice()
    return FitResults(
        **dict(advice.model_copy(update={"growth": list(growth)})),
        pictures=len(table),
        lacking_pairs=int((count_labels(table).pairs[0].pairs == 0).sum()),
        refit=refit,
        left_out=left_out,
        models=leaderboard.contenders,
        accepted=acceptances(validation.rules) if validation else [],
        weakest_states=_weakest(advice.labels[0]) if advice.labels else [],
        weakest_objects=_weakest(advice.labels[-1]) if advice.labels else [],
    )


def _weakest(label: LabelResult) -> list[Weakness]:
    """The names with the most errors."""
    weak = [result for result in label.names if result.accuracy < GOOD_ENOUGH][:WEAKEST]
    return [Weakness(name=result.name, accuracy=result.accuracy, pictures=result.pictures) for result in weak]
