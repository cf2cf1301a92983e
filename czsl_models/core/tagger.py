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
BLANK_FACTOR = 4  # how much nearer to a blank picture an unfamiliar one is, in cosine distance


class Counts(NamedTuple):
    """The training pictures of each name and pair. A picture with an empty cell counts only for its other name."""

    states: Tensor
    objects: Tensor
    pairs: Tensor  # [states, objects]

    @classmethod
    def of(cls, labels: Labels) -> Self:
        return cls(labels.states.sum(0), labels.objects.sum(0), labels.states.T @ labels.objects)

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
    log_probabilities: Sequence[Tensor], pairs: Sequence[Tensor], sizes: Sequence[int]
) -> list[Tensor]:
    """For each attribute and last for the object, [pictures, names]: the sum over the pairs that hold each name."""
    owners = [*(each[:, 0] for each in pairs), pairs[0][:, 1]]
    return [
        each.new_zeros(each.shape[0], size).scatter_add(1, owner.expand_as(each), each.exp())
        for each, owner, size in zip([*log_probabilities, log_probabilities[0]], owners, sizes, strict=True)
    ]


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


def nearest_cosine(pictures: Tensor, references: Tensor) -> Tensor:
    return (pictures @ references.T).amax(1)


def is_unfamiliar(pictures: Tensor, references: Tensor, blanks: Tensor, least_cosine: float) -> Tensor:
    """Whether each is far from every training picture, or much nearer to a blank one than to any of those."""
    nearest = nearest_cosine(pictures, references)
    return (nearest < least_cosine) | (BLANK_FACTOR * (1 - nearest_cosine(pictures, blanks)) < 1 - nearest - 1e-5)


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
    references: Tensor  # [pictures, width], the `appearance` of some training pictures
    blanks: Tensor  # likewise, of some blank ones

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
