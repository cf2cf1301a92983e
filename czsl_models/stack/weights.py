"""The members' weights, fitted on pictures that the members were not fitted on (Wolpert, 1992)."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.lbfgs import minimise
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import UNLABELLED, Split
from czsl_models.data.splits.components import linked
from czsl_models.stack.members import Parts

FOLDS = 10
MEMBER_PENALTY = 0.2  # on the squared deviations of all weights' logarithms, against the log loss of one pair
PART_PENALTY = 1.0  # likewise, on those of one member's three weights from each other
FEWEST_ERRORS = 10  # among the held-out pictures, to fit the weights' common scale
LEAST_SPREAD = 1e-4  # a member whose logits vary less than this knows nothing


class HeldOut(NamedTuple):
    """What the members said of one fold's pictures."""

    parts: list[Parts]  # one for each member
    rows: Tensor  # [pictures], positions in the train split
    labels: Tensor  # [pictures], positions among the candidates
    unseen: Tensor  # [candidates], whether the fold's members were fitted without that pair


def combine(parts: Sequence[Parts], weights: Tensor, owners: Primitives) -> Tensor:
    """Add up the members' parts with `weights` [members, 3], into logits [pictures, candidates]."""

    def weighted_sum(kind: int) -> Tensor:
        terms = (weight * member[kind] for weight, member in zip(weights[:, kind], parts, strict=True))
        return torch.as_tensor(sum(terms))

    states, objects, pairs = map(weighted_sum, range(3))
    return states.index_select(1, owners.states) + objects.index_select(1, owners.objects) + pairs


def spreads(parts: Parts) -> Tensor:
    """The standard deviation of each part among a picture's logits: [3]."""
    return torch.stack([part.var(1, correction=0).mean().sqrt() for part in parts])


def equal_weights(spread: Tensor) -> Tensor:
    """The weights that give every member's logits the same standard deviation. `spread` is [members, 3]."""
    whole = spread.norm(dim=1, keepdim=True)
    return torch.where(whole > LEAST_SPREAD, 3 / len(spread) / whole, 0).expand(-1, 3)


def inner_folds(train: Split, seed: int, from_names: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
    """Each fold's rows to fit and to score. It holds out a share of the pairs, and a share of the groups.

    A picture is scored only if the rows to fit have both its names. A model that starts `from_names` needs no picture
    of a name, so it also scores every picture whose group is held out.
    """
    random = np.random.default_rng(seed)

    def assign_folds(keys: Sequence[Hashable]) -> Tensor:
        distinct = sorted(set(keys), key=str)
        fold_of_key = dict(zip(distinct, random.permutation(len(distinct)) % FOLDS, strict=True))
        return torch.tensor([fold_of_key[key] for key in keys])

    pair_folds = assign_folds(train.labels)
    group_folds = assign_folds(_group_names(train))
    labels = torch.tensor(train.labels)
    has_both_labels = (labels != UNLABELLED).all(1)
    for fold in range(FOLDS):
        is_held = (pair_folds == fold) | (group_folds == fold)
        can_be_right = torch.stack([torch.isin(side, side[~is_held]) for side in labels.T]).all(0)
        if from_names:
            can_be_right |= group_folds == fold
        scored = (is_held & can_be_right & has_both_labels).nonzero()[:, 0]
        if len(scored) and not is_held.all():
            fitted = (~is_held).nonzero()[:, 0]
            yield fitted, scored[random.permutation(len(scored))]


def _group_names(train: Split) -> list[str]:
    """A name for each picture's group. Identical files share a group, and any other picture without one is its own."""
    names = [group or digest for group, digest in zip(train.groups or train.digests, train.digests, strict=True)]
    for rows in linked(train.digests, train.groups):
        for row in rows:
            names[row] = names[rows[0]]
    return names


class _PairLogits(NamedTuple):
    """The members' logits for the pairs themselves, in one fold. The members lie along the last axis."""

    is_fixed: Tensor  # [members], whether its logits are the same for every picture
    fixed: Tensor  # [1, candidates, those members]
    varying: Tensor  # [pictures, candidates, the other members]

    @classmethod
    def of(cls, parts: Sequence[Parts]) -> "_PairLogits":
        def stacked(logits: list[Tensor]) -> Tensor:
            return torch.stack(logits, 2) if logits else parts[0].pairs.new_zeros(1, 1, 0)

        return cls(
            is_fixed=torch.tensor([len(part.pairs) == 1 for part in parts]),
            fixed=stacked([part.pairs for part in parts if len(part.pairs) == 1]),
            varying=stacked([part.pairs for part in parts if len(part.pairs) > 1]),
        )

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self.fixed @ weights[self.is_fixed] + self.varying @ weights[~self.is_fixed]


def fit_weights(folds: Sequence[HeldOut], start: Tensor, owners: Primitives, by_part: bool) -> Tensor:
    """Minimise the log loss over factors of the weights, and over a bias for unseen pairs, which is then dropped.

    Pictures of one pair are alike, so the penalties fade with the number of pairs and not of pictures.

    Only errors keep the factors' mean from growing without end. If they are few, it is set to 1, since models that
    share a temperature, as the folds of a fit do, must have logits of a like size.

    Args:
        folds: What the members said of pictures that they were not fitted on.
        start: The weights [members, 3] that the factors multiply.
        owners: Each candidate's state and object.
        by_part: Whether each of a member's three parts has a factor of its own.
    """
    labels = torch.cat([fold.labels for fold in folds])
    pair_count = len(labels.unique())
    # The members lie along a last axis, so that a step takes a few large operations and not a thousand small ones.
    states = torch.cat([torch.stack([part.states for part in fold.parts], 2) for fold in folds])
    objects = torch.cat([torch.stack([part.objects for part in fold.parts], 2) for fold in folds])
    pairs = [_PairLogits.of(fold.parts) for fold in folds]

    log_factors = start.new_zeros(len(start), 3 if by_part else 1, requires_grad=True)
    # With no picture of a seen pair, the bias would rule those pairs out, and leave the weights little to decide.
    has_seen = any(not fold.unseen[fold.labels].all() for fold in folds)
    bias = start.new_zeros((), requires_grad=has_seen)

    def factors() -> Tensor:
        return log_factors.clamp(max=math.log(1e4)).exp()  # the loss falls for ever if no picture is wrong

    def logits() -> Tensor:
        state_weights, object_weights, pair_weights = (start * factors()).unbind(1)
        of_pairs = [
            (of_fold.weighted_sum(pair_weights) + bias * fold.unseen).expand(len(fold.rows), -1)
            for fold, of_fold in zip(folds, pairs, strict=True)
        ]
        of_names = (states @ state_weights)[:, owners.states] + (objects @ object_weights)[:, owners.objects]
        return of_names + torch.cat(of_pairs)

    def loss() -> Tensor:
        log_loss = F.cross_entropy(logits(), labels)
        logs = log_factors.expand_as(start)
        penalty = MEMBER_PENALTY * (logs - logs.mean()).square().sum()
        penalty += PART_PENALTY * (logs - logs.mean(1, keepdim=True)).square().sum()
        return log_loss + penalty / pair_count

    minimise(loss, [log_factors, bias], iterations=50, tolerance=1e-5)
    errors = (logits().argmax(1) != labels).sum()
    scale = factors().mean() if errors < FEWEST_ERRORS else 1
    return (start * factors() / scale).detach()
