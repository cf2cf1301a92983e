"""Gaussian discriminant analysis (Wang et al., ICLR 2024), with class means that compose."""

from typing import NamedTuple

import torch
from torch import Tensor

from czsl_models.core.labels import Labels

RIDGE_PENALTY = 1.0
LEAST_VARIANCE = 1e-12  # for features that the means explain entirely


class Means(NamedTuple):
    """A pair's features lie around `mean`, plus its state's row and its object's."""

    mean: Tensor  # [width]
    states: Tensor  # [states, width]
    objects: Tensor  # [objects, width]

    @property
    def balanced(self) -> Tensor:
        """The features' mean if every pair were equally common."""
        return self.mean + self.states.mean(0) + self.objects.mean(0)


def fit_means(features: Tensor, labels: Labels) -> Means:
    """Regress the centred features [pictures, width] on their state and object, in the features' precision."""
    design = torch.cat(labels, 1).to(features.dtype)  # [pictures, states + objects]
    mean = features.mean(0)
    penalty = RIDGE_PENALTY * torch.eye(design.shape[1])
    effects = torch.linalg.solve(design.T @ design + penalty, design.T @ (features - mean))
    return Means(mean, *effects.tensor_split([labels.states.shape[1]]))


def fit_gaussians(features: Tensor, labels: Labels) -> tuple[Means, Tensor]:
    """The means, and the covariance [width, width] around them, which all pairs share."""
    means = fit_means(features, labels)
    explained = torch.cat(labels, 1).to(features.dtype) @ torch.cat([means.states, means.objects])
    residuals = features - means.mean - explained
    return means, residuals.T @ residuals / len(residuals)


def fit_whitening(features: Tensor, labels: Labels, shrinkage: float) -> Tensor:
    """The symmetric matrix [width, width] that makes the features vary alike in all directions within a pair.

    Their covariance is first moved towards a multiple of the identity, by the share `shrinkage`.
    """
    _, covariance = fit_gaussians(features.double(), labels)
    variances, axes = torch.linalg.eigh(covariance)
    shrunk = ((1 - shrinkage) * variances + shrinkage * variances.mean()).clamp(min=LEAST_VARIANCE)
    whitening: Tensor = axes * shrunk.rsqrt() @ axes.T
    return whitening.float()
