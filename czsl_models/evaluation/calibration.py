"""Calibrating a model's probabilities by temperature scaling (Guo et al., ICML 2017). It changes no ranking."""

import math
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from czsl_models.core.results import Bin

LOWEST, HIGHEST = 0.02, 500.0  # temperatures
BINS = 10


class Sample(NamedTuple):
    scores: Tensor  # [pictures, pairs], with the bias added
    labels: Tensor  # [pictures], columns


def fit_temperature(sample: Sample) -> float:
    """The temperature with the lowest log loss. Pictures whose label is ruled out are ignored."""
    label_scores = sample.scores.gather(1, sample.labels[:, None])
    gaps = (sample.scores - label_scores)[label_scores[:, 0].isfinite()]
    if not len(gaps):
        return 1.0
    is_never_wrong = not (gaps > 0).any()

    def loss(log_temperature: float) -> float:
        log_losses = (gaps / math.exp(log_temperature)).logsumexp(1).double()
        if is_never_wrong:  # the loss would fall for ever, so aim at (n + 1) / (n + 2), Laplace's rule of succession
            return abs(log_losses.mean().item() - math.log1p(1 / (len(gaps) + 1))) - 1e-9 * log_temperature
        return log_losses.mean().item()

    bounds = math.log(LOWEST), math.log(HIGHEST)
    return math.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3}).x)


def reliability(sample: Sample, temperature: float) -> list[Bin]:
    """The bins of a reliability diagram: the pictures, grouped by the probability of their best pair."""
    confidence, best = (sample.scores / temperature).softmax(1).max(1)
    return reliability_bins(confidence, best == sample.labels)


def reliability_bins(confidence: Tensor, is_right: Tensor) -> list[Bin]:
    right = is_right.double()
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    return [
        Bin(
            confidence=100 * confidence[bins == number].double().mean().item(),
            accuracy=100 * right[bins == number].mean().item(),
            pictures=int((bins == number).sum()),
        )
        for number in torch.unique(bins)
    ]
