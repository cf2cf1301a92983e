"""Gaussian discriminant analysis (Wang et al., ICLR 2024), with class means that compose."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.data.dataset import Vocabulary

RIDGE_PENALTY = 1.0
LEAST_VARIANCE = 1e-12  # for features that the means explain entirely


class Gaussians(NamedTuple):
    """A pair's features lie around `mean`, plus its state's row and its object's. All pairs share one covariance."""

    mean: Tensor  # [width]
    states: Tensor  # [states, width]
    objects: Tensor  # [objects, width]
    covariance: Tensor  # [width, width]

    @property
    def balanced_mean(self) -> Tensor:
        """The features' mean if every pair were equally common."""
        return self.mean + self.states.mean(0) + self.objects.mean(0)


def fit_gaussians(features: Tensor, labels: Tensor, names: Vocabulary) -> Gaussians:
    """Regress the centred features on their state and object, and take the residuals' covariance, in float64.

    `features` are [pictures, width], and `labels` [pictures, 2].
    """
    states, objects = F.one_hot(labels[:, 0], len(names.states)), F.one_hot(labels[:, 1], len(names.objects))
    one_hot, mean = torch.cat([states, objects], 1).double(), features.double().mean(0)
    centred, penalty = features - mean, RIDGE_PENALTY * torch.eye(one_hot.shape[1])
    effects = torch.linalg.solve(one_hot.T @ one_hot + penalty, one_hot.T @ centred)
    residuals = centred - one_hot @ effects
    of_states, of_objects = effects.tensor_split([len(names.states)])
    return Gaussians(mean, of_states, of_objects, residuals.T @ residuals / len(residuals))
