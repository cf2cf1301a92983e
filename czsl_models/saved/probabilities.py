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
LISTED = 0.01  # is added to the count of each name from `--names`, so that it is a candidate even with no picture
SMALLEST_CONFIDENCE = 1e-30  # of an answer, since zero means that there is none


class PriorTerms(NamedTuple):
    """What the training pictures say of how common each candidate is. Each tensor has a row for each candidate."""

    # The logs of its state's count and of its object's, and of how much commoner it is than if those were independent.
    terms: Tensor  # [candidates, 3]
    is_unseen: Tensor
    objects: Tensor
    without_state: Tensor  # its object's pictures that have no state, as a share of all pictures of pairs
    object_count: int

    def log_prior(self, weights: Tensor, new_share: float) -> Tensor:
        """Each candidate's log probability, before a picture is seen.

        The unseen pairs divide `new_share` among them, and the seen ones the rest, by the weighted sum of their terms.
        An object's pictures that have no state are then added to its pairs, so that it is as common as it was.
        """
        logs = self.terms.to(weights.dtype) @ weights
        of_unseen = logs[self.is_unseen].logsumexp(0) - math.log(max(new_share, SMALLEST_SHARE))
        of_seen = logs[~self.is_unseen].logsumexp(0) - math.log(max(1 - new_share, SMALLEST_SHARE))
        prior = logs - torch.where(self.is_unseen, of_unseen, of_seen)
        of_objects = prior.new_zeros(self.object_count).index_add(0, self.objects, prior.exp())
        return prior + (self.without_state / of_objects[self.objects]).log1p()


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
        """Whether each of `pairs` [pairs, 2] has no picture. A name beyond the vocabulary has none."""
        return F.pad(self.pairs, (0, 1, 0, 1))[self._places(pairs)] == 0

    def has_new_name(self, labels: Tensor) -> Tensor:
        """Whether each of `labels` [pictures, 2] has a name of which training showed no picture."""
        state, obj = self._places(labels)
        counts = torch.stack([F.pad(self.states, (0, 1))[state], F.pad(self.objects, (0, 1))[obj]], 1)
        return ((counts == 0) & (labels != UNLABELLED)).any(1)

    def is_new_pair(self, labels: Tensor) -> Tensor:
        """Whether training showed both names of each label, but not together."""
        return is_complete(labels) & self.unseen(labels) & ~self.has_new_name(labels)

    @property
    def lacking_share(self) -> float:
        """The share of all pairs of names that have no picture."""
        return (self.pairs == 0).double().mean().item()

    def prior_terms(self, pairs: Tensor) -> PriorTerms:
        """For the candidates `pairs` [pairs, 2]."""
        state, obj = self._places(pairs)
        states = F.pad(self.states, (0, 1))
        objects = F.pad(self.objects, (0, 1))
        grid = F.pad(self.pairs, (0, 1, 0, 1))
        total = grid.sum().clamp(min=1)
        pictures = grid[state, obj]
        if_independent = grid.sum(1)[state] * grid.sum(0)[obj] / total
        terms = torch.stack([states[state].log1p(), objects[obj].log1p(), pictures.log1p() - if_independent.log1p()], 1)
        without_state = (objects - grid.sum(0)).round() / total
        return PriorTerms(terms, pictures == 0, obj, without_state[obj], len(objects))

    def _places(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Each pair's state and object in the counts, once those are padded with a zero for all unknown names."""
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
    """Whether each object has an attribute. It lacks one that its own pictures never show, though others' do.

    Args:
        is_shown: [objects], whether any picture of that object has a label for the attribute.
        pictures: [objects], the number of its pictures.
    """
    return is_shown | (pictures < 1) | ~is_shown.any()


def is_complete(labels: Tensor) -> Tensor:
    """Whether each of `labels` [pictures, 2] has both its names."""
    return (labels != UNLABELLED).all(1)


def offsets(counts: PairCounts, pairs: Tensor, calibration: Calibration) -> Tensor:
    """What is added to these candidates' scores before the temperature divides them: float64 [pairs]."""
    terms = counts.prior_terms(pairs)
    unseen = terms.is_unseen.double()
    weights = torch.tensor(calibration.prior_weights, dtype=torch.float64)
    prior = terms.log_prior(weights, calibration.share_among(unseen.mean().item()))
    return calibration.prior_scale * (prior + calibration.unseen_bonus * unseen)


class Scores(NamedTuple):
    """What a tagger's models say of some pictures."""

    pairs: Sequence[Tensor]  # for each attribute, [pictures, candidates]
    sets: Sequence[Tensor] = ()  # for each set, [pictures, names]


class ColumnAnswers(NamedTuple):
    """The answers in one column. Where a picture gets none, all three tensors are zero."""

    probabilities: Tensor  # [pictures, names]: that each name holds
    chosen: Tensor  # [pictures, names], bool: the answer's name, or a set's names
    confidence: Tensor  # [pictures]: the probability of that whole answer

    def only_where(self, is_answered: Tensor) -> "ColumnAnswers":
        """Remove the answers of the pictures for which `is_answered` [pictures, 1] is false."""
        probabilities = self.probabilities * is_answered
        return ColumnAnswers(probabilities, self.chosen & is_answered, self.confidence * is_answered[:, 0])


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
        def matrix(rows: list[list[float]] | None) -> Tensor | None:
            return None if rows is None else torch.tensor(rows, device=device)

        return cls(
            slope=torch.tensor(calibration.slope, device=device),
            biases=torch.tensor(calibration.biases, device=device),
            mixing=matrix(calibration.mixing),
            interactions=matrix(calibration.interactions),
        )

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
        self.roles = roles
        self.priors = priors
        self._sizes = sizes
        self._set_priors = set_priors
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
        """Each column's answers, from the log probabilities of each attribute's pairs and the scores of each set.

        The pairs of an object that lacks a column add nothing to that column's names. If such an object is the
        likeliest, the picture gets no answer in that column.
        """
        roles = self.roles
        answers = {}
        if roles.object is not None:
            of_objects = _sum_by_name(of_pairs[0].exp(), self.priors[0].pairs[:, 1], self._sizes[roles.object])
            answers[roles.object] = _likeliest(of_objects)

        def is_answered(column: int) -> Tensor:
            """[pictures, 1]: whether the column applies to each picture's likeliest object."""
            return self._applies[column][of_objects.argmax(1, keepdim=True)]

        for column, logs, prior in zip(roles.attributes, of_pairs, self.priors, strict=False):
            shares = logs.exp()
            if column in self._applies:
                shares = shares * self._applies[column][prior.pairs[:, 1]] * is_answered(column)
            answers[column] = _likeliest(_sum_by_name(shares, prior.pairs[:, 0], self._sizes[column]))
        for column, scores, set_prior in zip(roles.sets, of_sets, self._set_priors, strict=True):
            answers[column] = set_prior.answers(scores)
            if column in self._applies:
                answers[column] = answers[column].only_where(is_answered(column))
        return [answers[column] for column in range(len(answers))]

    def _merge_stateless_pairs(self, log_of_pairs: Tensor) -> Tensor:
        """Make one candidate of all the pairs of an object that has no state. It takes the place of the first."""
        grid = torch.unflatten(log_of_pairs, 1, (-1, self._object_count))
        merged = torch.cat([grid.logsumexp(1, keepdim=True), torch.full_like(grid[:, 1:], -torch.inf)], 1)
        return torch.where(self.has_state, log_of_pairs, merged.flatten(1))


def with_shared_object(log_probabilities: Sequence[Tensor], objects: int, votes: Sequence[float]) -> list[Tensor]:
    """Make the models of several attributes agree on each picture's object.

    Its probabilities are the product of theirs, each to the power of that model's vote. Each of `log_probabilities`
    is [pictures, pairs], of every state with every object, state by state.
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
