"""How plausible each unseen pair is, so that the open world can leave out those that make no sense."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair
from czsl_models.evaluation.flips import Flips
from czsl_models.evaluation.metrics import sampled_auc

THRESHOLDS = 50


def feasibility(names: Primitives, seen: Sequence[Pair]) -> Tensor:
    """Each pair's feasibility [states, objects], which is infinite for a seen pair.

    It is the mean of two cosines: that of the pair's object with the nearest object that was seen in its state, and
    that of its state with the nearest state that was seen on its object.
    """
    is_seen = torch.zeros(len(names.states), len(names.objects), dtype=torch.bool)
    is_seen[torch.tensor(seen).unbind(1)] = True
    scores = (_nearest(names.objects, is_seen) + _nearest(names.states, is_seen.T).T) / 2
    return scores.masked_fill(is_seen, math.inf)


def thresholds(unseen_feasibility: Tensor) -> Tensor:
    """Thresholds in rising order, from one that keeps every pair to one that keeps only the most feasible."""
    lowest, highest = unseen_feasibility.aminmax()
    return torch.linspace(lowest, highest, THRESHOLDS, dtype=torch.float64, device=unseen_feasibility.device)


def best_level(flips: Sequence[Flips]) -> int:
    """The position of the first threshold with the highest `auc`, as in earlier work."""
    areas = [sampled_auc(at_threshold) for at_threshold in flips]
    return areas.index(max(areas))


def _nearest(features: Tensor, is_seen: Tensor) -> Tensor:
    """[partners, names]: each name's highest cosine with those seen with a partner, or -1 if there are none."""
    units = F.normalize(features.detach().cpu().double(), dim=1)
    cosines = units @ units.T
    return torch.stack([cosines.masked_fill(~known, -1).amax(1) for known in is_seen])
