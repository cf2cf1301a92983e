"""A column in which a picture has any number of names: a score for each name, and their calibration.

Each name is scored by itself, so a combination that training never showed can be answered.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from statistics import NormalDist

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.lbfgs import minimise
from czsl_models.saved.probabilities import SetPrior
from czsl_models.saved.tagger import SetHead
from czsl_models.saved.tagging_results import SetCalibration

PENALTIES = (0.7, 0.15, 0.03)  # of the ridge regression, for features whose variances add up to 1. The folds choose
LEAST_SPREAD = 1e-6  # a feature that varies less has only rounding errors
MOST_JOINT_NAMES = 10  # with no more, every subset is a candidate, and names inform each other
FIRST_SLOPE = 8.0
TEXT_SPREAD = 2.5  # the usual standard deviation among a picture's logits for some names
SPREAD = 2.0  # the standard deviation of the Gaussian prior on each value that the calibration fits
# With either of these, a calibration raises the accuracy of the pictures that it was fitted on by under a point.
ENOUGH_FOR_A_VALUE = 20  # pictures for each value that it fits
ENOUGH_PICTURES = 3000  # in all


def head_from_names(prompts: Tensor, logit_scale: float, width: int) -> SetHead:
    """A set's head before any label. It gives the names whose text suits a picture best: on average about one.

    Args:
        prompts: [names + 1, the backbone's width]: unit features of the names, and last of a text that names nothing.
        logit_scale: The backbone's.
        width: Of the model's features, which start with the backbone's last feature as a unit vector.
    """
    weights = logit_scale * (prompts[:-1] - prompts.mean(0)) / FIRST_SLOPE
    cut = TEXT_SPREAD * NormalDist().inv_cdf(1 - 1 / len(prompts)) / FIRST_SLOPE
    return SetHead(F.pad(weights, (0, width - weights.shape[1])), torch.full([len(weights)], 0.5 - cut))


def fit_set_heads(
    features: Tensor, has_name: Tensor, is_known: Tensor, penalties: Sequence[float], start: SetHead | None = None
) -> list[SetHead]:
    """Fit a head for each penalty, by a ridge regression of each name's presence on the standardised features.

    Args:
        features: [pictures, width].
        has_name: [pictures, names].
        is_known: [pictures], whether the picture has a label in this column. The others are left out.
        penalties: Of the ridge regression.
        start: A head to improve on. Only what it gets wrong is regressed, and the two are added.
    """
    features = features[is_known].float()
    if start is None:
        start = SetHead(torch.zeros(has_name.shape[1], features.shape[1]), torch.zeros(has_name.shape[1]))
    if not len(features):
        return [start] * len(penalties)
    targets = has_name[is_known].float() - start.scores(features)
    target_mean = targets.mean(0)
    targets -= target_mean
    mean = features.mean(0)
    scale = features.std(0, correction=0).clamp(min=LEAST_SPREAD) * features.shape[1] ** 0.5
    inputs = features.sub_(mean).div_(scale)

    is_wide = len(inputs) < inputs.shape[1]  # then a system with a row for each picture gives the same solution
    gram = inputs @ inputs.T if is_wide else inputs.T @ inputs
    right_side = targets if is_wide else inputs.T @ targets
    heads = []
    for penalty in penalties:
        solved = torch.cholesky_solve(right_side, torch.linalg.cholesky(gram + penalty * torch.eye(len(gram))))
        weights = (inputs.T @ solved if is_wide else solved).T / scale
        heads.append(SetHead(start.weights + weights, start.biases + target_mean - weights @ mean))
    return heads


def uncalibrated(names: int) -> SetCalibration:
    """A name is given if its score is over a half."""
    return SetCalibration(penalty=PENALTIES[1], slope=FIRST_SLOPE, biases=[0.0] * names)


def calibrate_set(scores: Tensor, has_name: Tensor) -> SetCalibration:
    """From held-out pictures' `scores` [pictures, penalties, names]. The penalty with the lowest log loss is taken."""
    fits = [_calibrate(scores[:, number], has_name, penalty) for number, penalty in enumerate(PENALTIES)]
    return min(fits, key=itemgetter(0))[1]


def calibration_without(scores: Tensor, has_name: Tensor, is_judged: Tensor, of_all: SetCalibration) -> SetCalibration:
    """The calibration by which some pictures are judged. Where pictures are few, it is fitted to the others alone.

    Ten names have over 150 values to fit, which would raise the promise of a hundred pictures by nine points.

    Args:
        scores: As for `calibrate_set`.
        has_name: Likewise.
        is_judged: Those pictures, [pictures].
        of_all: What `calibrate_set` gave.
    """
    pictures, names = has_name.shape
    values = 2 + names  # the slope, the shared bias, and each name's bias
    if of_all.mixing:
        values += names**2 + math.comb(names, 2)
    if pictures >= min(ENOUGH_FOR_A_VALUE * values, ENOUGH_PICTURES) or not is_judged.any():
        return of_all
    others = scores[~is_judged, PENALTIES.index(of_all.penalty)]
    return _calibrate(others, has_name[~is_judged], of_all.penalty)[1]


def _calibrate(scores: Tensor, has_name: Tensor, penalty: float) -> tuple[float, SetCalibration]:
    """Minimise the log loss of the whole sets. Returns that loss too."""
    names = scores.shape[1]
    is_joint = names <= MOST_JOINT_NAMES
    log_slope = torch.zeros((), requires_grad=True)
    shared_bias = torch.zeros((), requires_grad=True)
    biases = torch.zeros(names, requires_grad=True)
    values = [log_slope, shared_bias, biases]
    mixing = interactions = None
    if is_joint:
        mixing = torch.zeros(names, names, requires_grad=True)
        interactions = torch.zeros(names, names, requires_grad=True)
        values += [mixing, interactions]

    def prior() -> SetPrior:
        once_for_two_names = None if interactions is None else interactions.triu(1)
        return SetPrior(FIRST_SLOPE * log_slope.clamp(max=5).exp(), shared_bias + biases, mixing, once_for_two_names)

    def loss() -> Tensor:
        if is_joint:
            _, log_of_subsets = prior().log_of_subsets(scores)
            right_subset = has_name.long() @ 2 ** torch.arange(names)
            log_loss = F.nll_loss(log_of_subsets, right_subset, reduction="sum")
        else:
            log_loss = F.binary_cross_entropy_with_logits(prior().logits(scores), has_name.float(), reduction="sum")
        squares = torch.stack([value.square().sum() for value in values]).sum()
        return (log_loss + squares / (2 * SPREAD**2)) / max(len(scores), 1)

    minimise(loss, values, iterations=100, tolerance=1e-6)
    fitted = {name: value.tolist() for name, value in vars(prior()).items() if value is not None}
    return loss().item(), SetCalibration(penalty=penalty, **fitted)
