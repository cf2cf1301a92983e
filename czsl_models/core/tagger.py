"""What turns a shipped model's scores into answers: a prior, each label's probability, and familiarity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.encoding import FEATURES, compute_joined
from czsl_models.core.labels import Labels
from czsl_models.core.model import Model, embed_inputs
from czsl_models.core.tagging_results import Calibration, Rules

SMALLEST_SHARE = 1e-9
GROUPS_IN_A_MEAN = 8
BLANK_FACTOR = 4  # how much nearer to a blank picture an unfamiliar one is, in cosine distance


class Counts(NamedTuple):
    """The training pictures of each name and pair. A picture with an empty cell counts only for its other name."""

    states: Tensor
    objects: Tensor
    pairs: Tensor  # [states, objects]

    @classmethod
    def of(cls, labels: Labels) -> Self:
        return cls(labels.states.sum(0), labels.objects.sum(0), labels.states.T @ labels.objects)

    @property
    def has_attribute(self) -> Tensor:
        """[objects]: whether any picture of that object has a state. The others get no answer for this attribute."""
        return self.pairs.any(0)

    def unseen(self, pairs: Tensor) -> Tensor:
        """For `pairs` [pairs, 2]. A name beyond the vocabulary has no pictures."""
        return F.pad(self.pairs, (0, 1, 0, 1))[self._places(pairs)] == 0

    def log_prior(self, pairs: Tensor, weights: Tensor, share: float) -> Tensor:
        """The unseen pairs divide `share` among them, and the seen ones the rest, each in proportion to its terms.

        An object's pictures that lack a state are then added to its pairs, so that it is as common as it was.
        """
        state, obj = self._places(pairs)
        states, objects, grid = F.pad(self.states, (0, 1)), F.pad(self.objects, (0, 1)), F.pad(self.pairs, (0, 1, 0, 1))
        own, if_independent = grid[state, obj], grid.sum(1)[state] * grid.sum(0)[obj] / grid.sum()
        terms = torch.stack([states[state].log1p(), objects[obj].log1p(), own.log1p() - if_independent.log1p()], 1)
        logs, unseen = terms.to(weights.dtype) @ weights, own == 0
        of_unseen = logs[unseen].logsumexp(0) - math.log(max(share, SMALLEST_SHARE))
        of_seen = logs[~unseen].logsumexp(0) - math.log(max(1 - share, SMALLEST_SHARE))
        prior = logs - torch.where(unseen, of_unseen, of_seen)
        of_objects = prior.new_zeros(len(objects)).index_add(0, obj, prior.exp())
        without_state = (objects - grid.sum(0)).round() / grid.sum()
        return prior + (without_state[obj] / of_objects[obj]).log1p()

    def _places(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return pairs[:, 0].clamp(max=len(self.states)), pairs[:, 1].clamp(max=len(self.objects))


def offsets(counts: Counts, pairs: Tensor, calibration: Calibration) -> Tensor:
    """What is added to these candidates' scores before the temperature divides them: float64 [pairs]."""
    unseen, weights = counts.unseen(pairs).double(), torch.tensor(calibration.prior_weights, dtype=torch.float64)
    prior = counts.log_prior(pairs, weights, calibration.share_among(unseen.mean().item()))
    return calibration.prior_scale * (prior + calibration.unseen_bonus * unseen)


def with_shared_object(log_probabilities: Sequence[Tensor], objects: int, votes: Sequence[float]) -> list[Tensor]:
    """Give every attribute the same probabilities of the objects: the product of their own, each to its vote's power.

    Each input is [pictures, pairs], of every state with every object, state by state.
    """
    if len(log_probabilities) == 1:
        return list(log_probabilities)
    grids = [torch.unflatten(each, 1, (-1, objects)) for each in log_probabilities]
    shared = torch.stack([vote * grid.logsumexp(1) for vote, grid in zip(votes, grids, strict=True)]).sum(0)
    return [(grid.log_softmax(1) + shared.log_softmax(1)[:, None]).flatten(1) for grid in grids]


def label_probabilities(
    log_probabilities: Sequence[Tensor],
    pairs: Sequence[Tensor],
    sizes: Sequence[int],
    has_attribute: Sequence[Tensor] = (),
) -> list[Tensor]:
    """For each attribute and last for the object, [pictures, names]: the sum over the pairs that hold each name.

    `has_attribute` is each attribute's `Counts.has_attribute`. An object that lacks an attribute adds nothing to its
    names. Where such an object is the likeliest one, the whole row is zero, which means that there is no answer.
    """
    of_objects = _sum_by_name(log_probabilities[0].exp(), pairs[0][:, 1], sizes[-1])
    of_attributes = []
    for attribute, (logs, candidates) in enumerate(zip(log_probabilities, pairs, strict=True)):
        of_pairs = logs.exp()
        if has_attribute:
            applies = has_attribute[attribute]
            of_pairs = of_pairs * applies[candidates[:, 1]] * applies[of_objects.argmax(1, keepdim=True)]
        of_attributes.append(_sum_by_name(of_pairs, candidates[:, 0], sizes[attribute]))
    return [*of_attributes, of_objects]


def _sum_by_name(of_pairs: Tensor, names: Tensor, size: int) -> Tensor:
    return of_pairs.new_zeros(of_pairs.shape[0], size).scatter_add(1, names.expand_as(of_pairs), of_pairs)


def merge_stateless_pairs(log_probabilities: Tensor, has_state: Tensor) -> Tensor:
    """Make one candidate of all the pairs of an object that has no state. It takes the place of the first of them.

    The input is [pictures, pairs], of every state with every object, state by state. `has_state` is [objects].
    """
    grid = torch.unflatten(log_probabilities, 1, (-1, len(has_state)))
    merged = torch.cat([grid.logsumexp(1, keepdim=True), torch.full_like(grid[:, 1:], -torch.inf)], 1)
    return torch.where(has_state, grid, merged).flatten(1)


def embed_pictures(model: Model[Any], pictures: Tensor) -> tuple[Tensor, Tensor]:
    """The model's inputs and its features."""
    inputs = pictures
    if model.extractor:
        inputs = model.frozen_pass(
            "features", partial(compute_joined, model.extractor, [FEATURES, *model.moments], pictures)
        )
    return inputs, embed_inputs(model, inputs)


def appearance(model: Model[Any], inputs: Tensor, features: Tensor) -> Tensor:
    """The unit vectors by which pictures are compared. A frozen feature is best, as `embed` may give only scores."""
    return F.normalize((inputs[:, : model.extractor.width] if model.extractor else model.pooled(features)).float())


def reference_means(pictures: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """Summarise pictures' appearances as unit vectors that are each the mean of many, so that none can be read back.

    Each of the `groups` of rows counts as one, since its pictures may be nearly the same. The group that lies farthest
    from the rest is averaged with its nearest ones, until none is left (MDAV; Domingo-Ferrer and Torra, 2005). A mean
    has `GROUPS_IN_A_MEAN` groups or more, or all of them if there are fewer.
    """
    of_groups = F.normalize(torch.stack([pictures[list(rows)].mean(0) for rows in groups]))
    cosines, left, means = of_groups @ of_groups.T, torch.ones(len(groups), dtype=torch.bool), []
    while left.sum() >= 2 * GROUPS_IN_A_MEAN:
        farthest = (cosines @ left.float()).masked_fill(~left, torch.inf).argmin()
        members = cosines[farthest].masked_fill(~left, -torch.inf).topk(GROUPS_IN_A_MEAN).indices
        means.append(of_groups[members].mean(0))
        left[members] = False
    return F.normalize(torch.stack([*means, of_groups[left].mean(0)]))


def nearest_cosine(pictures: Tensor, references: Tensor) -> Tensor:
    return (pictures @ references.T).amax(1)


def familiarity(pictures: Tensor, references: Tensor, blanks: Tensor, least_cosine: float) -> Tensor:
    """Below zero for a picture that is far from every reference, or much nearer to a blank picture than to any."""
    nearest = nearest_cosine(pictures, references)
    from_blank = BLANK_FACTOR * (1 - nearest_cosine(pictures, blanks)) - (1 - nearest) + 1e-5
    return torch.minimum(nearest - least_cosine, from_blank)


@torch.no_grad()
def blank_appearances(model: Model[Any]) -> Tensor:
    """Of a black, a grey and a white picture."""
    levels, size = torch.tensor([0, 128, 255], dtype=torch.uint8, device=model.device), model.resize.size
    return appearance(model, *embed_pictures(model, levels.view(-1, 1, 1, 1).repeat(1, 3, size, size))).cpu()


@dataclass(frozen=True)
class Tagger:
    """What a model from `czsl fit` or `czsl refit` has beside its first attribute's weights."""

    rules: Rules
    others: tuple[Model[Any], ...]  # of the further attributes. They score the first model's features
    counts: tuple[Counts, ...]  # for each attribute
    references: Tensor  # [references, width], the `reference_means` of the training pictures
    blanks: Tensor  # [3, width], the `appearance` of blank pictures

    def tensors(self) -> dict[str, Tensor]:
        found = {"references": self.references, "blanks": self.blanks}
        for number, counts in enumerate(self.counts):
            found |= {f"counts/{number}/{name}": each for name, each in counts._asdict().items()}
        for number, model in enumerate(self.others, 1):
            found |= {f"attributes/{number}/{name}": each for name, each in model.state_dict().items()}
        return found

    @classmethod
    def restore(cls, rules: Rules, others: tuple[Model[Any], ...], tensors: dict[str, Tensor]) -> Self:
        """From what `tensors` gave. `others` are newly built, and get their weights here."""
        for number, model in enumerate(others, 1):
            model.load_state_dict({name: tensors[f"attributes/{number}/{name}"] for name in model.state_dict()})
        counts = (Counts(*(tensors[f"counts/{n}/{name}"] for name in Counts._fields)) for n in range(1 + len(others)))
        return cls(rules, others, tuple(counts), tensors["references"], tensors["blanks"])
