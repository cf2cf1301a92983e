"""What a fit or a refit says of the model that it ships, from the cross-validations of its models."""

from collections.abc import Mapping, Sequence

from czsl_models.core.results import Refit
from czsl_models.core.settings import Settings
from czsl_models.data.label_table import LabelTable
from czsl_models.saved.tagging_results import PRECISIONS, Advice, GrowthPoint, LabelResult, Rules, threshold_for
from czsl_models.tagging.shipping import CrossValidation
from czsl_models.tagging.training import count_labels
from czsl_platform.runs.records import Acceptance, Contender, FitResults, Params, Standing, Weakness

Tested = Mapping[str, CrossValidation | None]  # by model, in the order of preference. None if there are no folds

WEAKEST, GOOD_ENOUGH = 3, 95  # how many names are listed, and the accuracy in percent from which one is not


def contenders(tested: Tested) -> list[Contender]:
    """A model is behind only if its paired interval excludes zero."""
    validations = {name: validation for name, validation in tested.items() if validation}
    accuracies = {name: validation.expected.all or 0.0 for name, validation in validations.items()}
    best, ranked = max(accuracies, key=accuracies.__getitem__, default=""), []
    for name, validation in validations.items():
        gap = validations[best].lead_over(validation)
        standing = Standing(**dict(gap), verdict="best" if name == best else "behind" if gap.is_clear else "level")
        ranked.append(Contender(model=name, accuracy=accuracies[name], behind_best=standing))
    return ranked


def first_level_with_best(tested: Tested) -> str:
    level = (contender.model for contender in contenders(tested) if contender.behind_best.verdict != "behind")
    return next(level, next(iter(tested)))


def chosen_params(settings: Settings) -> Params:
    return {name: settings.flat()[name] for name in (*settings.model.inference_grid(), "epochs")}


def acceptances(rules: Rules) -> list[Acceptance]:
    """For each column, and last for the overall answer. A model that had no folds has none."""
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
    tested: Tested,
    chosen: str,
    refit: Refit,
    left_out: dict[str, str],
    growth: Sequence[GrowthPoint] = (),
) -> FitResults:
    validation = tested[chosen]
    advice = validation.advice if validation else Advice()
    return FitResults(
        **dict(advice.model_copy(update={"growth": list(growth)})),
        pictures=len(table),
        lacking_pairs=int((count_labels(table).pairs[0].pairs == 0).sum()),
        refit=refit,
        left_out=left_out,
        models=contenders(tested),
        accepted=acceptances(validation.rules) if validation else [],
        weakest_states=_weakest(advice.labels[0]) if advice.labels else [],
        weakest_objects=_weakest(advice.labels[-1]) if advice.labels else [],
    )


def _weakest(label: LabelResult) -> list[Weakness]:
    """Those with the most errors."""
    weak = [result for result in label.names if result.accuracy < GOOD_ENOUGH][:WEAKEST]
    return [Weakness(name=result.name, accuracy=result.accuracy, pictures=result.pictures) for result in weak]
