"""A column in which a picture has any number of names: a score for each name, and their calibration.

Each name is scored by itself, so a combination that training never showed can be answered.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.probabilities import SetPrior
from czsl_models.core.tagger import SetHead
from czsl_models.core.tagging_results import SetCalibration

RIDGE_PENALTY = 0.6  # for features whose variances add up to 1
LEAST_SPREAD = 1e-6  # a feature that varies less has only rounding errors
MOST_JOINT_NAMES = 10  # with no more, every subset is a candidate, and names inform each other
FIRST_SLOPE = 8.0
SPREAD = 2.0  # the standard deviation of the Gaussian prior on each value that the calibration fits


def fit_set_head(features: Tensor, has_name: Tensor, is_known: Tensor) -> SetHead:
    """Regress each name's presence [pictures, names] on the standardised `features` [pictures, width]."""
    features, targets = features[is_known].float(), has_name[is_known].float()
    mean, rates = features.mean(0), targets.mean(0)
    scale = features.std(0, correction=0).clamp(min=LEAST_SPREAD) * features.shape[1] ** 0.5
    inputs, centred = features.sub_(mean).div_(scale), targets - rates

    def solve(gram: Tensor, right: Tensor) -> Tensor:
        gram.diagonal().add_(RIDGE_PENALTY)
        return torch.cholesky_solve(right, torch.linalg.cholesky(gram))

    if len(inputs) < inputs.shape[1]:  # the same solution, from the smaller system
        weights = inputs.T @ solve(inputs @ inputs.T, centred)
    else:
        weights = solve(inputs.T @ inputs, inputs.T @ centred)
    weights = weights.T / scale
    return SetHead(weights, rates - weights @ mean)


def uncalibrated(names: int) -> SetCalibration:
    """A name is given if its score is over a half."""
    return SetCalibration(slope=FIRST_SLOPE, biases=[0.0] * names)


@torch.enable_grad()
def calibrate_set(scores: Tensor, has_name: Tensor) -> SetCalibration:
    """Minimise the log loss of the whole sets of held-out pictures. Both arguments are [pictures, names]."""
    names = scores.shape[1]
    is_joint = names <= MOST_JOINT_NAMES
    shapes = [(), (), (names,), *([(names, names)] * 2 if is_joint else [])]
    log_slope, shared_bias, biases, *matrices = values = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    optimizer = torch.optim.LBFGS(values, max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def prior() -> SetPrior:
        mixing, interactions = (matrices[0], matrices[1].triu(1)) if is_joint else (None, None)
        return SetPrior(FIRST_SLOPE * log_slope.clamp(max=5).exp(), shared_bias + biases, mixing, interactions)

    def loss() -> Tensor:
        optimizer.zero_grad()
        if is_joint:
            subset = has_name.long() @ 2 ** torch.arange(names)
            log_loss = F.nll_loss(prior().log_of_subsets(scores)[1], subset, reduction="sum")
        else:
            log_loss = F.binary_cross_entropy_with_logits(prior().logits(scores), has_name.float(), reduction="sum")
        penalty = torch.stack([value.square().sum() for value in values]).sum() / (2 * SPREAD**2)
        total = (log_loss + penalty) / max(len(scores), 1)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return SetCalibration(**{name: value.tolist() for name, value in vars(prior()).items() if value is not None})
