"""The two steps from settings to a model to ship: cross-validating it, and training it on every picture."""

from collections.abc import Sequence

import numpy as np
import torch

from czsl_models.core.labels import Labels
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.core.tagger import Counts, Tagger, blank_appearances, offsets
from czsl_models.core.tagging_results import (
    NO_SHOTS,
    UNFAMILIAR_PERCENT,
    Calibration,
    CrossValidation,
    Forecast,
    LabelResult,
    Rate,
    Rules,
    Shots,
)
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.components import component_numbers
from czsl_models.evaluation.calibration import reliability_bins
from czsl_models.io.budget import within_budget
from czsl_models.io.progress import progress
from czsl_models.tagging import advice
from czsl_models.tagging.calibration import calibrate, traffic_weights
from czsl_models.tagging.folds import Fold, Trained, of_attribute, plan_folds
from czsl_models.tagging.outcomes import Outcomes, commonest_answer, held_out_outcomes
from czsl_models.tagging.rates import Hits, thresholds
from czsl_models.tagging.shots import with_shots_grouped

PAIR_COLUMNS = [0, -1]  # the first attribute and the object


def cross_validate(
    variants: Sequence[Settings],
    data: Dataset,
    new_share: float | None,
    split_seed: int,
    device: torch.device,
    shots: Shots = NO_SHOTS,
) -> CrossValidation | None:
    """`variants` differ only in inference settings. `data` has every picture in train. None if it is too small."""
    if not (parts := plan_folds(data, split_seed, shots)):
        return None
    data = with_shots_grouped(data, shots)
    folds = []
    with progress("Cross-validating", len(parts) * (len(data.headers) - 1)) as advance:
        for part in within_budget(parts, len(parts)):
            folds.append(Fold(variants[0], data, part, device, advance))
    settings, calibrations = calibrate(folds, variants, new_share)
    return _assess(data, folds, settings, calibrations, is_share_given=new_share is not None)


def ship(
    settings: Settings, data: Dataset, rules: Rules | None, device: torch.device, shots: Shots = NO_SHOTS
) -> SavedModel:
    """Train on every picture. Without `rules`, nothing is calibrated and no precision is reached."""
    headers = list(data.headers)
    with progress("Training on every picture", len(headers) - 1) as advance:
        trained = Trained.on(settings, with_shots_grouped(data, shots), None, device, advance)
    rules = rules or Rules(
        headers=headers, calibrations=[Calibration()] * len(trained.models), thresholds=[[]] * (len(headers) + 1)
    )
    (model, *others), calibration = trained.models, rules.calibrations[0]
    grid = torch.tensor(model.vocabulary.grid())
    added, unseen = offsets(trained.counts[0], grid, calibration), trained.counts[0].unseen(grid)
    bias = (added[unseen].mean() - added[~unseen].mean()).nan_to_num().item()
    references = trained.references
    if rules.least_cosine is None:  # nothing reads them, and the pictures may be too few to hide in a mean
        references = references[:0]
    return SavedModel(
        model,
        {"closed": bias, "open": bias},
        closed_pairs=(),
        default_world="open",
        temperature=calibration.temperature,
        is_refit=True,
        tagger=Tagger(rules, tuple(others), tuple(trained.counts), references, blank_appearances(model)),
    )


def _assess(
    data: Dataset, folds: Sequence[Fold], settings: Settings, calibrations: list[Calibration], is_share_given: bool
) -> CrossValidation:
    found, groups = held_out_outcomes(folds, settings, calibrations), component_numbers(data.splits["train"])
    as_they_come, lacking = ~found.is_of_pairs, 1 - len(data.vocabulary.seen) / len(data.vocabulary.grid())
    natural, share = Outcomes(*(each[as_they_come] for each in found)), calibrations[0].share_among(lacking)
    weights = as_they_come.astype(float)
    if is_share_given:
        weights = traffic_weights(torch.tensor(found.is_new_pair), torch.tensor(as_they_come), share).numpy()

    def hits(right: np.ndarray, own: np.ndarray) -> Hits:
        return Hits(right, own.astype(float), groups[found.rows])

    def rate(answers: Hits, columns: list[int]) -> Rate | None:
        return answers.rate_beside(*commonest_answer(data, found.rows, answers.weights, columns))

    pair = hits(found.pair_is_right, weights * found.has_pair)
    labels = [hits(right, weights * own) for right, own in zip(found.is_right.T, found.is_labelled.T, strict=True)]
    least_cosine = float(np.percentile(natural.cosine, UNFAMILIAR_PERCENT, method="lower"))
    lacking_attributes = _lacks_attribute(data)[:, found.rows]
    answer_thresholds = []
    for answers, probabilities, lacks in zip(
        [*labels, pair], [*found.probabilities.T, found.pair_probability], lacking_attributes, strict=True
    ):
        # Any answer is wrong for a picture whose object lacks the attribute. Where there is none, none is accepted.
        is_answered = probabilities > 0
        with_invented = hits(answers.right, answers.weights + weights * (lacks & is_answered))
        answer_thresholds.append(thresholds(with_invented, probabilities, is_answered & (found.cosine >= least_cosine)))
    rules = Rules(
        headers=list(data.headers), calibrations=calibrations, thresholds=answer_thresholds, least_cosine=least_cosine
    )
    label_results = []
    for column, header in enumerate(data.headers):
        names, confusions = advice.by_name(data, natural, column)
        accuracy = rate(labels[column], [column])
        label_results.append(LabelResult(header=header, accuracy=accuracy, names=names, confusions=confusions))
    paired = Outcomes(*(each[natural.has_pair] for each in natural))
    forecast = Forecast(
        all=rate(pair, PAIR_COLUMNS),
        seen=rate(hits(found.pair_is_right, found.is_seen_pair & as_they_come), PAIR_COLUMNS),
        unseen=hits(found.pair_is_right, found.is_new_pair).rate(),
        labels=label_results,
        new_pairs=100 * paired.is_new_pair.sum() / max(len(paired.rows), 1),
        with_pair=100 * natural.has_pair.mean(),
        new_names=100 * natural.has_new_name.mean(),
        new_share=100 * share,
        pairs_held_out=bool(found.is_of_pairs.any()),
        reliability=reliability_bins(torch.tensor(paired.pair_probability), torch.tensor(paired.pair_is_right)),
    )
    return CrossValidation(
        params={name: settings.flat()[name] for name in settings.model.inference_grid()},
        rules=rules,
        forecast=forecast,
        photograph_next=advice.photograph_next(data, natural, forecast, calibrations[0]),
        suspects=advice.suspects(data, natural),
        hits=pair.by_group(pair.weights * pair.right).tolist(),
        weights=pair.by_group(pair.weights).tolist(),
    )


def _lacks_attribute(data: Dataset) -> np.ndarray:
    """[headers + 1, pictures]: whether no row gives that attribute for a picture's object. The last is the pair's."""
    of_attributes = []
    for attribute in range(len(data.headers) - 1):
        labels = Labels.of(*of_attribute(data, attribute))
        of_attributes.append(labels.objects[:, ~Counts.of(labels).has_attribute].any(1).numpy())
    return np.stack([*of_attributes, np.zeros_like(of_attributes[0]), of_attributes[0]])
