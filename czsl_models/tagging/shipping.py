"""The two steps from settings to a model to ship: cross-validating it, and training it on every picture."""

from collections.abc import Sequence

import numpy as np
import torch

from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.core.tagger import Tagger, blank_appearances, offsets
from czsl_models.core.tagging_results import Calibration, CrossValidation, Forecast, LabelResult, Rules
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.components import linked
from czsl_models.evaluation.calibration import reliability_bins
from czsl_models.io.budget import within_budget
from czsl_models.io.progress import progress
from czsl_models.tagging import advice
from czsl_models.tagging.calibration import calibrate, traffic_weights, with_votes
from czsl_models.tagging.folds import Fold, Trained, plan_folds
from czsl_models.tagging.outcomes import Outcomes, held_out_outcomes
from czsl_models.tagging.rates import Hits, thresholds

UNFAMILIAR_PERCENT = 2  # of the held-out pictures


def cross_validate(
    variants: Sequence[Settings], data: Dataset, new_share: float | None, split_seed: int, device: torch.device
) -> CrossValidation | None:
    """`variants` differ only in inference settings. `data` has every picture in train. None if it is too small."""
    if not (parts := plan_folds(data, split_seed)):
        return None
    folds = []
    with progress("Cross-validating", len(parts)) as advance:
        for part in within_budget(parts, len(parts)):
            folds.append(Fold(variants[0], data, part, device))
            advance(1)
    settings, first = calibrate(folds, 0, variants, new_share)
    others = (calibrate(folds, at, [settings], new_share)[1] for at in range(1, len(data.headers) - 1))
    return _assess(
        data, folds, settings, with_votes(folds, settings, [first, *others]), is_share_given=new_share is not None
    )


def ship(settings: Settings, data: Dataset, rules: Rules | None, device: torch.device) -> SavedModel:
    """Train on every picture. Without `rules`, nothing is calibrated and no precision is reached."""
    headers, trained = list(data.headers), Trained.on(settings, data, None, device)
    rules = rules or Rules(
        headers=headers, calibrations=[Calibration()] * len(trained.models), thresholds=[[]] * (len(headers) + 1)
    )
    (model, *others), calibration = trained.models, rules.calibrations[0]
    grid = torch.tensor(model.vocabulary.grid())
    added, unseen = offsets(trained.counts[0], grid, calibration), trained.counts[0].unseen(grid)
    bias = (added[unseen].mean() - added[~unseen].mean()).nan_to_num().item()
    return SavedModel(
        model,
        {"closed": bias, "open": bias},
        closed_pairs=(),
        default_world="open",
        temperature=calibration.temperature,
        is_refit=True,
        tagger=Tagger(rules, tuple(others), tuple(trained.counts), trained.references, blank_appearances(model)),
    )


def _assess(
    data: Dataset, folds: Sequence[Fold], settings: Settings, calibrations: list[Calibration], is_share_given: bool
) -> CrossValidation:
    found, groups = held_out_outcomes(folds, settings, calibrations), _groups(data)
    as_they_come, lacking = ~found.is_of_pairs, 1 - len(data.vocabulary.seen) / len(data.vocabulary.grid())
    natural, share = Outcomes(*(each[as_they_come] for each in found)), calibrations[0].share_among(lacking)
    at_share = traffic_weights(torch.tensor(found.is_new_pair), torch.tensor(as_they_come), share).numpy()
    weights = at_share if is_share_given else as_they_come.astype(float)

    def hits(right: np.ndarray, own: np.ndarray) -> Hits:
        return Hits(right, own.astype(float), groups[found.rows])

    pair = hits(found.pair_is_right, weights * found.has_pair)
    labels = [hits(right, weights * own) for right, own in zip(found.is_right.T, found.is_labelled.T, strict=True)]
    least_cosine = float(np.percentile(natural.cosine, UNFAMILIAR_PERCENT, method="lower"))
    rules = Rules(
        headers=list(data.headers),
        calibrations=calibrations,
        thresholds=[
            thresholds(own, probabilities, found.cosine >= least_cosine)
            for own, probabilities in zip(
                [*labels, pair], [*found.probabilities.T, found.pair_probability], strict=True
            )
        ],
        least_cosine=least_cosine,
    )
    by_name = (advice.by_name(data, natural, column) for column in range(len(labels)))
    paired = Outcomes(*(each[natural.has_pair] for each in natural))
    forecast = Forecast(
        all=pair.rate(),
        seen=hits(found.pair_is_right, found.is_seen_pair & as_they_come).rate(),
        unseen=hits(found.pair_is_right, found.is_new_pair).rate(),
        labels=[
            LabelResult(header=header, accuracy=own.rate(), names=names, confusions=confusions)
            for header, own, (names, confusions) in zip(data.headers, labels, by_name, strict=True)
        ],
        new_pairs=100 * paired.is_new_pair.sum() / max(len(paired.rows), 1),
        with_pair=100 * natural.has_pair.mean(),
        new_names=100 * natural.has_new_name.mean(),
        new_share=100 * share,
        pairs_held_out=bool(found.is_of_pairs.any()),
        reliability=reliability_bins(torch.tensor(paired.pair_probability), torch.tensor(paired.pair_is_right)),
    )
    to_compare = hits(found.pair_is_right, at_share * found.has_pair)
    return CrossValidation(
        params={name: settings.flat()[name] for name in settings.model.inference_grid()},
        rules=rules,
        forecast=forecast,
        photograph_next=advice.photograph_next(data, natural, forecast, calibrations[0]),
        suspects=advice.suspects(data, natural),
        hits=to_compare.by_group(to_compare.weights * to_compare.right).tolist(),
        weights=to_compare.by_group(to_compare.weights).tolist(),
    )


def _groups(data: Dataset) -> np.ndarray:
    """Each picture's group, as a number."""
    pictures = data.splits["train"]
    groups = np.zeros(len(pictures), int)
    for number, rows in enumerate(linked(pictures.digests, pictures.groups, pictures.originals)):
        groups[rows] = number
    return groups
