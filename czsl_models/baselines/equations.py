"""Gaussian discriminant analysis (Wang et al., ICLR 2024), with class means that compose.

EVA, SCEN and `stack` use its matrices of labels, its means and its whitening too.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from czsl_models.data.dataset import Split, Vocabulary

RIDGE_PENALTY = 1.0
LEAST_VARIANCE = 1e-12  # for features that the means explain entirely


class Labels(NamedTuple):
    """Pictures' labels as matrices. A row adds up to 1, or is all zero if the picture lacks that label."""

    states: Tensor  # [pictures, states]
    objects: Tensor  # [pictures, objects]

    @classmethod
    def of(cls, split: Split, names: Vocabulary) -> Self:
        states, objects = torch.tensor(split.labels, dtype=torch.long).reshape(-1, 2).T
        return cls(_one_hot(states, len(names.states)), _one_hot(objects, len(names.objects)))

    def take(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(self.states[rows], self.objects[rows])

    @property
    def is_complete(self) -> Tensor:
        return self.states.any(1) & self.objects.any(1)

    def imputed(self) -> Self:
        """Fill in a missing label with the names' frequencies among the pictures that share its other label."""
        if self.is_complete.all():
            return self

        def filled(given: Tensor, other: Tensor) -> Tensor:
            prior = given.sum(0) / given.sum().clamp(min=1)  # it counts as one picture
            counts = other @ (other.T @ given) + prior
            return torch.where(given.any(1, keepdim=True), given, counts / counts.sum(1, keepdim=True).clamp(min=1))

        return type(self)(filled(self.states, self.objects), filled(self.objects, self.states))


def _one_hot(values: Tensor, count: int) -> Tensor:
    """An `UNLABELLED` value matches no name."""
    return (values[:, None] == torch.arange(count)).float()


class Means(NamedTuple):
    """A pair's features lie around `mean`, plus its state's row and its object's."""

    mean: Tensor  # [width]
    states: Tensor  # [states, width]
    objects: Tensor  # [objects, width]

    @property
    def balanced(self) -> Tensor:
        """The features' mean if every pair were equally common."""
        return self.mean + self.states.mean(0) + self.objects.mean(0)

    def residuals(self, features: Tensor, labels: Labels) -> Tensor:
        """How far each picture's features lie from the mean of its pair: [pictures, width]."""
        explained = torch.cat(labels, 1).to(features.dtype) @ torch.cat([self.states, self.objects])
        return features - self.mean - explained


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
    residuals = means.residuals(features, labels)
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
