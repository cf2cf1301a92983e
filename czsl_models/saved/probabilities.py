"""From a tagger's scores to probabilities and answers. Held-out pictures and new ones both go through this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.data.dataset import UNLABELLED
from czsl_models.saved.tagging_results import Calibration, Roles, SetCalibration

SMALLEST_SHARE = 1e-9
LISTED = 0.01  # what a name from `--names` adds to its count, so that it is known and a candidate without a picture
SMALLEST_CONFIDENCE = 1e-30  # of an answer, since zero means that there is none


class PairCounts(NamedTuple):
    """The training pictures of each name and pair. A picture with an empty cell counts only for its other name."""

    states: Tensor
    objects: Tensor
    pairs: Tensor  # [states, objects]

    @classmethod
    def of(cls, labels: Tensor, states: int, objects: int) -> Self:
        """From `labels` [pictures, 2], among so many states and objects."""
        grid = torch.zeros(states + 1, objects + 1)  # the last row and column count what is `UNLABELLED`
        grid.index_put_(labels.unbind(1), torch.ones(len(labels)), accumulate=True)
        return cls(grid.sum(1)[:-1], grid.sum(0)[:-1], grid[:-1, :-1])

    @property
    def candidates(self) -> Tensor:
        """[pairs, 2]: every state that has pictures with every such object, state by state."""
        return torch.cartesian_prod(self.states.nonzero()[:, 0], self.objects.nonzero()[:, 0])

    @property
    def has_attribute(self) -> Tensor:
        """[objects]: those that get an answer for this attribute."""
        return has_attribute(self.pairs.any(0), self.objects)

    def unseen(self, pairs: Tensor) -> Tensor:
        """For `pairs` [pairs, 2]. A name beyond the vocabulary has no pictures."""
        return F.pad(self.pairs, (0, 1, 0, 1))[self._places(pairs)] == 0

    def has_new_name(self, labels: Tensor) -> Tensor:
        """Whether each of `labels` [pictures, 2] has a name of which training showed no picture."""
        state, obj = self._places(labels)
        counts = torch.stack([F.pad(self.states, (0, 1))[state], F.pad(self.objects, (0, 1))[obj]], 1)
        return ((counts == 0) & (labels != UNLABELLED)).any(1)

    def is_new_pair(self, labels: Tensor) -> Tensor:
        """Whether training showed both names of each label, but not together."""
        return is_complete(labels) & self.unseen(labels) & ~self.has_new_name(labels)

    def log_prior(self, pairs: Tensor, weights: Tensor, share: float) -> Tensor:
        """The unseen pairs divide `share` among them, and the seen ones the rest, each in proportion to its terms.

        An object's pictures that lack a state are then added to its pairs, so that it is as common as it was.
        """
        state, obj = self._places(pairs)
        states, objects, grid = F.pad(self.states, (0, 1)), F.pad(self.objects, (0, 1)), F.pad(self.pairs, (0, 1, 0, 1))
        total = grid.sum().clamp(min=1)
        pictures, if_independent = grid[state, obj], grid.sum(1)[state] * grid.sum(0)[obj] / total
        terms = torch.stack([states[state].log1p(), objects[obj].log1p(), pictures.log1p() - if_independent.log1p()], 1)
        logs, unseen = terms.to(weights.dtype) @ weights, pictures == 0
        of_unseen = logs[unseen].logsumexp(0) - math.log(max(share, SMALLEST_SHARE))
        of_seen = logs[~unseen].logsumexp(0) - math.log(max(1 - share, SMALLEST_SHARE))
        prior = logs - torch.where(unseen, of_unseen, of_seen)
        of_objects = prior.new_zeros(len(objects)).index_add(0, obj, prior.exp())
        without_state = (objects - grid.sum(0)).round() / total
        return prior + (without_state[obj] / of_objects[obj]).log1p()

    def _places(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return pairs[:, 0].clamp(max=len(self.states)), pairs[:, 1].clamp(max=len(self.objects))


class SetCounts(NamedTuple):
    names: Tensor  # [names]: the training pictures of each
    has_attribute: Tensor  # [objects]: whether any picture of that object has this label, if only as the empty set


class LabelCounts(NamedTuple):
    """What a tagger's training pictures showed."""

    pairs: tuple[PairCounts, ...]  # for each of `Roles.states`
    sets: tuple[SetCounts, ...]

    def applies(self, roles: Roles) -> dict[int, Tensor]:
        """For each column but the object's, the objects that have it."""
        objects = {column: pairs.has_attribute for column, pairs in zip(roles.attributes, self.pairs, strict=False)}
        return objects | {column: of_set.has_attribute for column, of_set in zip(roles.sets, self.sets, strict=True)}

    def by_column(self, roles: Roles) -> dict[int, Tensor]:
        """The pictures of each name."""
        counts = {column: pairs.states for column, pairs in zip(roles.attributes, self.pairs, strict=False)}
        counts |= {column: of_set.names for column, of_set in zip(roles.sets, self.sets, strict=True)}
        return counts if roles.object is None else counts | {roles.object: self.pairs[0].objects}


def has_attribute(is_shown: Tensor, pictures: Tensor) -> Tensor:
    """[objects]: an object lacks an attribute if it has `pictures`, and the attribute `is_shown` only on others."""
    return is_shown | (pictures < 1) | ~is_shown.any()


def is_complete(labels: Tensor) -> Tensor:
    """Whether each of `labels` [pictures, 2] has both its names."""
    return (labels != UNLABELLED).all(1)


def offsets(counts: PairCounts, pairs: Tensor, calibration: Calibration) -> Tensor:
    """What is added to these candidates' scores before the temperature divides them: float64 [pairs]."""
    unseen, weights = counts.unseen(pairs).double(), torch.tensor(calibration.prior_weights, dtype=torch.float64)
    prior = counts.log_prior(pairs, weights, calibration.share_among(unseen.mean().item()))
    return calibration.prior_scale * (prior + calibration.unseen_bonus * unseen)


class Scores(NamedTuple):
    """What a tagger's models say of some pictures."""

    pairs: Sequence[Tensor]  # for each attribute, [pictures, candidates]
    sets: Sequence[Tensor] = ()  # for each set, [pictures, names]


class ColumnAnswers(NamedTuple):
    """Where a picture gets no answer in this column, all three are zero."""

    probabilities: Tensor  # [pictures, names]: that each name holds
    chosen: Tensor  # [pictures, names], bool: the answer's name, or a set's names
    confidence: Tensor  # [pictures]: the probability of that whole answer


class Probabilities(NamedTuple):
    log_of_pairs: Tensor  # [pictures, candidates], of the first attribute
    columns: list[ColumnAnswers]
    overall: Tensor  # [pictures]: the confidence of the answer in `Roles.overall`; zero if there is none


@dataclass(frozen=True)
class PairPrior:
    """One attribute's candidates, and what turns their scores into probabilities."""

    pairs: Tensor  # [candidates, 2]
    offsets: Tensor  # [candidates]: the bias and any prior, or minus infinity for a pair that is ruled out
    temperature: float
    vote: float = 1.0

    @classmethod
    def of(cls, counts: PairCounts, pairs: Tensor, calibration: Calibration) -> Self:
        return cls(pairs, offsets(counts, pairs, calibration), calibration.temperature, calibration.vote)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.pairs.to(device), self.offsets.to(device), self.temperature, self.vote)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return ((scores + self.offsets) / self.temperature).log_softmax(1)


@dataclass(frozen=True)
class SetPrior:
    """A `SetCalibration` as tensors. With the matrices, every subset of the names is a candidate."""

    slope: Tensor
    biases: Tensor
    mixing: Tensor | None
    interactions: Tensor | None

    @classmethod
    def of(cls, calibration: SetCalibration, device: torch.device) -> Self:
        values = calibration.slope, calibration.biases, calibration.mixing, calibration.interactions
        return cls(*(None if value is None else torch.tensor(value, device=device) for value in values))  # type: ignore[arg-type]

    def logits(self, scores: Tensor) -> Tensor:
        """For each name. A score lies near 1 if the name holds, and near 0 if it does not."""
        centred = scores - 0.5
        logits = self.slope * centred + self.biases
        return logits if self.mixing is None else logits + centred @ self.mixing

    def log_of_subsets(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The subsets [subsets, names], numbered in binary, and their log probabilities [pictures, subsets]."""
        assert self.interactions is not None
        places = 2 ** torch.arange(len(self.biases), device=scores.device)
        subsets = (torch.arange(2 ** len(self.biases), device=scores.device)[:, None] // places % 2).float()
        together = ((subsets @ self.interactions) * subsets).sum(1)
        return subsets, (self.logits(scores) @ subsets.T + together).log_softmax(1)

    def answers(self, scores: Tensor) -> ColumnAnswers:
        if self.interactions is None:
            logits = self.logits(scores)
            confidence = logits.abs().sigmoid().log().sum(1).exp()
            return ColumnAnswers(logits.sigmoid(), logits > 0, confidence.clamp(min=SMALLEST_CONFIDENCE))
        subsets, logs = self.log_of_subsets(scores)
        best, subset = logs.max(1)
        return ColumnAnswers(logs.exp() @ subsets, subsets[subset] > 0, best.exp())


class Calibrator:
    """Turns `Scores` into `Probabilities`.

    Args:
        roles: The part that each column plays.
        sizes: The number of names in each column.
        priors: For each of `roles.states`. With several, each has every state with every object, state by state.
        set_priors: For each of `roles.sets`.
        applies: By column, the objects that have it, [objects]. A column that is not here applies to every object.
    """

    def __init__(
        self,
        roles: Roles,
        sizes: Sequence[int],
        priors: Sequence[PairPrior],
        set_priors: Sequence[SetPrior] = (),
        applies: dict[int, Tensor] | None = None,
    ) -> None:
        self.roles, self.priors, self._sizes, self._set_priors = roles, priors, sizes, set_priors
        self._applies = {column: mask for column, mask in (applies or {}).items() if not mask.all()}
        objects = priors[0].pairs[:, 1]
        self._object_count = len(objects.unique())
        self._merges_pairs = roles.states[0] in self._applies
        self.has_state = torch.ones_like(objects, dtype=torch.bool)  # [candidates]
        if self._merges_pairs:
            self.has_state = self._applies[roles.attributes[0]][objects]

    def __call__(self, scores: Scores) -> Probabilities:
        separate = [prior.log_probabilities(part) for prior, part in zip(self.priors, scores.pairs, strict=True)]
        of_pairs = with_shared_object(separate, self._object_count, [prior.vote for prior in self.priors])
        answers = self._of_columns(of_pairs, scores.sets)
        log_of_pairs = self._merge_stateless_pairs(of_pairs[0]) if self._merges_pairs else of_pairs[0]
        if self.roles.attributes:
            best, candidate = log_of_pairs.max(1)
            overall = best.exp() * self.has_state[candidate]
        else:
            overall = math.prod(column.confidence for column in answers)  # type: ignore[assignment]
        return Probabilities(log_of_pairs, answers, overall)

    def _of_columns(self, of_pairs: Sequence[Tensor], of_sets: Sequence[Tensor]) -> list[ColumnAnswers]:
        """An object that lacks a column adds nothing to its names, and gets no answer there if it is the likeliest."""
        roles, answers = self.roles, {}
        if roles.object is not None:
            of_objects = _sum_by_name(of_pairs[0].exp(), self.priors[0].pairs[:, 1], self._sizes[roles.object])
            answers[roles.object] = _likeliest(of_objects)
        for column, logs, prior in zip(roles.attributes, of_pairs, self.priors, strict=False):
            shares = logs.exp()
            if column in self._applies:
                applies = self._applies[column]
                shares = shares * applies[prior.pairs[:, 1]] * applies[of_objects.argmax(1, keepdim=True)]
            answers[column] = _likeliest(_sum_by_name(shares, prior.pairs[:, 0], self._sizes[column]))
        for column, scores, set_prior in zip(roles.sets, of_sets, self._set_priors, strict=True):
            probabilities, chosen, confidence = answers[column] = set_prior.answers(scores)
            if column in self._applies:
                applies = self._applies[column][of_objects.argmax(1, keepdim=True)]
                answers[column] = ColumnAnswers(probabilities * applies, chosen & applies, confidence * applies[:, 0])
        return [answers[column] for column in range(len(answers))]

    def _merge_stateless_pairs(self, log_of_pairs: Tensor) -> Tensor:
        """Make one candidate of all the pairs of an object that has no state. It takes the place of the first."""
        grid = torch.unflatten(log_of_pairs, 1, (-1, self._object_count))
        merged = torch.cat([grid.logsumexp(1, keepdim=True), torch.full_like(grid[:, 1:], -torch.inf)], 1)
        return torch.where(self.has_state, log_of_pairs, merged.flatten(1))


def with_shared_object(log_probabilities: Sequence[Tensor], objects: int, votes: Sequence[float]) -> list[Tensor]:
    """Give every attribute the same probabilities of the objects: the product of their own, each to its vote's power.

    Each input is [pictures, pairs], of every state with every object, state by state.
    """
    if len(log_probabilities) == 1:
        return list(log_probabilities)
    grids = [torch.unflatten(logs, 1, (-1, objects)) for logs in log_probabilities]
    shared = torch.stack([vote * grid.logsumexp(1) for vote, grid in zip(votes, grids, strict=True)]).sum(0)
    return [(grid.log_softmax(1) + shared.log_softmax(1)[:, None]).flatten(1) for grid in grids]


def _sum_by_name(of_pairs: Tensor, names: Tensor, size: int) -> Tensor:
    return of_pairs.new_zeros(of_pairs.shape[0], size).scatter_add(1, names.expand_as(of_pairs), of_pairs)


def _likeliest(probabilities: Tensor) -> ColumnAnswers:
    confidence, name = probabilities.max(1)
    is_named = torch.arange(probabilities.shape[1], device=name.device) == name[:, None]
    return ColumnAnswers(probabilities, is_named & (confidence[:, None] > 0), confidence)
