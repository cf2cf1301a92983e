"""The members' weights, fitted on pictures that the members were not fitted on (Wolpert, 1992)."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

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
    """The logits [pictures, candidates], for `weights` [members, 3]."""
    states, objects, pairs = (
        torch.as_tensor(sum(weight * part for weight, part in zip(column, kind, strict=True)))
        for column, kind in zip(weights.unbind(1), zip(*parts, strict=True), strict=True)
    )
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

    A picture is scored only if its names are left to fit, unless the model starts `from_names` and its group is held.
    """
    random, labels = np.random.default_rng(seed), torch.tensor(train.labels)

    def assign(keys: Sequence[Hashable]) -> Tensor:
        distinct = sorted(set(keys), key=str)
        fold_of = dict(zip(distinct, random.permutation(len(distinct)) % FOLDS, strict=True))
        return torch.tensor([fold_of[key] for key in keys])

    groups = [group or digest for group, digest in zip(train.groups or train.digests, train.digests, strict=True)]
    name_of = {row: groups[rows[0]] for rows in linked(train.digests, train.groups) for row in rows}
    of_pair, of_group = assign(train.labels), assign([name_of[row] for row in range(len(train))])
    has_both_labels = (labels != UNLABELLED).all(1)
    for fold in range(FOLDS):
        is_held = (of_pair == fold) | (of_group == fold)
        has_known_names = torch.stack([torch.isin(side, side[~is_held]) for side in labels.T]).all(0)
        can_be_right = has_known_names | (of_group == fold) if from_names else has_known_names
        scored = (is_held & can_be_right & has_both_labels).nonzero()[:, 0]
        if len(scored) and not is_held.all():
            yield (~is_held).nonzero()[:, 0], scored[random.permutation(len(scored))]


def _stack_pairs(parts: Sequence[Parts]) -> tuple[Tensor, Tensor, Tensor]:
    """Which members' pair logits are the same for every picture, and then theirs and the others', members last."""
    is_fixed = torch.tensor([len(part.pairs) == 1 for part in parts])

    def stacked(logits: list[Tensor]) -> Tensor:
        return torch.stack(logits, 2) if logits else parts[0].pairs.new_zeros(1, 1, 0)

    fixed = stacked([part.pairs for part in parts if len(part.pairs) == 1])
    return is_fixed, fixed, stacked([part.pairs for part in parts if len(part.pairs) > 1])


@torch.enable_grad()
def fit_weights(folds: Sequence[HeldOut], start: Tensor, owners: Primitives, by_part: bool) -> Tensor:
    """Minimise the log loss over factors of `start`, and over a bias for unseen pairs, which is then dropped.

    Pictures of one pair are alike, so the penalties fade with the number of pairs and not of pictures.

    Only errors keep the factors' mean from growing without end. If they are few, it is set to 1, since models that
    share a temperature, as the folds of a fit do, must have logits of a like size.
    """
    labels = torch.cat([fold.labels for fold in folds])
    # With no picture of a seen pair, the bias would rule those pairs out, and leave the weights little to decide.
    has_seen = any(not fold.unseen[fold.labels].all() for fold in folds)
    # The members lie along a last axis, so that a step takes a few large operations and not a thousand small ones.
    states = torch.cat([torch.stack([part.states for part in fold.parts], 2) for fold in folds])
    objects = torch.cat([torch.stack([part.objects for part in fold.parts], 2) for fold in folds])
    pair_parts = [_stack_pairs(fold.parts) for fold in folds]
    logs = start.new_zeros(len(start), 3 if by_part else 1, requires_grad=True)
    bias = start.new_zeros((), requires_grad=has_seen)
    optimizer = torch.optim.LBFGS([logs, bias], max_iter=50, tolerance_change=1e-5, line_search_fn="strong_wolfe")

    def factors() -> Tensor:
        return logs.clamp(max=math.log(1e4)).exp()  # the loss falls for ever if no picture is wrong

    def logits() -> Tensor:
        of_states, of_objects, of_pairs = (start * factors()).unbind(1)
        pairs = [
            (fixed @ of_pairs[is_fixed] + varying @ of_pairs[~is_fixed] + bias * fold.unseen).expand(len(fold.rows), -1)
            for fold, (is_fixed, fixed, varying) in zip(folds, pair_parts, strict=True)
        ]
        of_names = (states @ of_states)[:, owners.states] + (objects @ of_objects)[:, owners.objects]
        return of_names + torch.cat(pairs)

    def loss() -> Tensor:
        optimizer.zero_grad()
        log_loss = F.cross_entropy(logits(), labels)
        every = logs.expand_as(start)
        penalty = MEMBER_PENALTY * (every - every.mean()).square().sum()
        penalty += PART_PENALTY * (every - every.mean(1, keepdim=True)).square().sum()
        total = log_loss + penalty / len(labels.unique())
        total.backward()
        return total.detach()

    optimizer.step(loss)
    errors = (logits().argmax(1) != labels).sum()
    scale = factors().mean() if errors < FEWEST_ERRORS else 1
    return (start * factors() / scale).detach()
