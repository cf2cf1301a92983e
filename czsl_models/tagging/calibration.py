"""Fitting a model's inference settings, prior and temperature to the scores of held-out pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor

from czsl_models.core.devices import CPU
from czsl_models.data.dataset import UNLABELLED
from czsl_models.data.label_table import ColumnInfo, LabelTable
from czsl_models.io.progress import progress
from czsl_models.saved.probabilities import (
    Calibrator,
    LabelCounts,
    PairCounts,
    PairPrior,
    Scores,
    SetPrior,
    is_complete,
    offsets,
)
from czsl_models.saved.tagging_results import LEAST_NEW_SHARE, Calibration, Roles, SetCalibration
from czsl_models.tagging.folds import LOWEST_SCORE, ScoredFold
from czsl_models.tagging.sets import PENALTIES, calibrate_set, calibration_without, uncalibrated
from czsl_models.tagging.training import count_labels, has_listed_names, name_matrix

SAMPLED_SCORES, FEWEST_SAMPLED = 1 << 22, 200  # pictures are sampled for so many scores, but at least so many
FEWEST_OF_A_KIND = 10  # pictures of new pairs, and of seen ones, to fit the bonus
# The logarithm of the scores' factor, the prior's three weights, and the bonus: where each starts, and how far it
# may well be from there. A weight of 1 suits scores that are likelihoods, and 0 suits a model that learned the prior.
START, SPREAD = (1.0, 0.5, 0.5, 0.5, 0.0), (3.0, 0.5, 0.5, 0.5, 3.0)
WIDEST_CORRECTION = 30.0  # of the temperature, as a factor
FLOORS = (LEAST_NEW_SHARE, 0.05, 0.02, 0.01)  # of the share of new pairs, which are tried in turn
MOST_FLOOR_COST = 0.005  # the share of held-out pictures whose answer a floor may make wrong, or impossible
MOST_BY_CHANCE = 3  # a pair that should have had more pictures lacks them by chance under one time in twenty


@dataclass(frozen=True)
class FoldSample:
    """Some of a fold's held-out pictures that have a label."""

    scores: Tensor  # [pictures, pairs]
    is_right: Tensor  # [pictures, pairs]; a missing label fits every name, and a new name fits none
    is_new: Tensor  # [pictures]
    is_complete: Tensor  # [pictures]
    pairs: Tensor
    counts: PairCounts
    is_of_pairs: bool


class Fitted(NamedTuple):
    loss: float
    calibration: Calibration


class Calibrated(NamedTuple):
    variant: int  # the one with the lowest log loss for the first attribute
    attributes: list[Calibration]
    sets: list[SetCalibration]

    @classmethod
    def without_folds(cls, table: LabelTable) -> Self:
        """Scores are left as they are. Listed names get a prior from their counts, since most may lack a picture."""
        roles = Roles.of(table.columns)
        attributes = [Calibration() for _ in roles.states]
        if has_listed_names(table):
            attributes = list(map(_from_counts, count_labels(table).pairs))
        return cls(0, attributes, [uncalibrated(len(table.columns[column].names)) for column in roles.sets])

    def scores(self, fold: ScoredFold, pictures: slice) -> Scores:
        """Of the variant and the penalties that were chosen."""
        penalties = [PENALTIES.index(calibration.penalty) for calibration in self.sets]
        return Scores(
            [fold.pair_scores(number)[pictures, self.variant] for number in range(len(self.attributes))],
            [fold.set_scores(number)[pictures, penalty] for number, penalty in enumerate(penalties)],
        )

    def calibrator(self, columns: Sequence[ColumnInfo], counts: LabelCounts) -> Calibrator:
        """For a model whose training pictures had these `counts`."""
        roles = Roles.of(columns)
        priors = [
            PairPrior.of(pairs, pairs.candidates, calibration)
            for pairs, calibration in zip(counts.pairs, self.attributes, strict=True)
        ]
        set_priors = [SetPrior.of(calibration, CPU) for calibration in self.sets]
        sizes = [len(column.names) for column in columns]
        return Calibrator(roles, sizes, priors, set_priors, counts.applies(roles))


def _from_counts(counts: PairCounts) -> Calibration:
    """The share of new pairs is about that of the pictures that are alone in their pair (Good, 1953)."""
    alone = ((counts.pairs == 1).sum() + 1) / (counts.pairs.sum() + 1)
    new_share = min(alone.item(), (counts.pairs == 0).double().mean().item())
    return Calibration(prior_scale=1.0, prior_weights=START[1:4], new_share=new_share)


def calibrate(folds: Sequence[ScoredFold], variants: int, new_share: float | None) -> Calibrated:
    """Choose among the folds' `variants` of scores, and calibrate that one. `new_share` overrides the folds' own."""
    roles = Roles.of(folds[0].table.columns)
    tried, calibrations = list(range(variants)), []
    with progress("Calibrating", len(roles.states) + len(roles.sets)) as advance:
        for attribute in range(len(roles.states)):
            variant, calibration = _calibrate_attribute(
                folds, attribute, tried, new_share if roles.attributes else None
            )
            tried = [variant]
            calibrations.append(calibration)
            advance(1)
        as_they_come = [fold for fold in folds if not fold.rows.is_of_pairs]
        sets = []
        for number in range(len(roles.sets)):
            _, scores, has_name = _held_out_set(as_they_come, number)
            sets.append(calibrate_set(scores, has_name))
            advance(1)
    return Calibrated(variant, with_votes(as_they_come, variant, calibrations), sets)


def for_each_fold(folds: Sequence[ScoredFold], calibrated: Calibrated) -> list[Calibrated]:
    """The calibration by which each fold's pictures are judged, so that a set's does not flatter them."""
    as_they_come = [fold for fold in folds if not fold.rows.is_of_pairs]
    sets: list[list[SetCalibration]] = [[] for _ in folds]
    for number, of_all in enumerate(calibrated.sets):
        rows, scores, has_name = _held_out_set(as_they_come, number)
        for fold, of_fold in zip(folds, sets, strict=True):
            is_judged = torch.isin(rows, torch.tensor(fold.rows.held_out))
            of_fold.append(calibration_without(scores, has_name, is_judged, of_all))
    return [calibrated._replace(sets=of_fold) for of_fold in sets]


def _held_out_set(folds: Sequence[ScoredFold], number: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, scores and names of the held-out pictures whose label is known in one of the sets."""
    table = folds[0].table
    has_name, is_known = name_matrix(table.columns[Roles.of(table.columns).sets[number]])
    rows = torch.tensor([row for fold in folds for row in fold.rows.held_out])
    scores = torch.cat([fold.set_scores(number) for fold in folds])
    known = rows[is_known[rows]]
    return known, scores[is_known[rows]], has_name[known]


def _calibrate_attribute(
    folds: Sequence[ScoredFold], attribute: int, variants: Sequence[int], new_share: float | None
) -> tuple[int, Calibration]:
    estimate = share_of_new_pairs(folds, attribute)
    share = min(max(estimate, LEAST_NEW_SHARE), 1 - LEAST_NEW_SHARE)
    fits = {variant: fit_prior(_samples(folds, attribute, variant), share) for variant in variants}
    best = min(variants, key=lambda variant: fits[variant].loss)
    samples = _samples(folds, attribute, best)
    shares = {"new_share": estimate if new_share is None else new_share, "least_share": 0.0}
    calibration = fits[best].calibration.model_copy(update=shares)
    if new_share is None:
        calibration = with_floor(calibration, samples)
    return best, _matching_accuracy(calibration, samples, new_share)


def with_floor(calibration: Calibration, samples: Sequence[FoldSample]) -> Calibration:
    """Add the highest floor on the share of new pairs that costs the held-out pictures next to nothing.

    A balanced grid shows no new pairs, though its owner may want its holes filled. But a lacking pair can also be
    impossible, such as a healthy leaf with rust, and then a floor invents answers. That is a cost even for pictures
    whose answer was wrong anyway. If the whole floor costs too much and most lacking pairs seem impossible, none is
    kept.
    """
    as_they_come = [sample for sample in samples if not sample.is_of_pairs]
    pictures = sum(int(sample.is_complete.sum()) for sample in as_they_come)

    def right_answers(tried: Calibration) -> int:
        return sum(int((_is_best_right(sample, tried) & sample.is_complete).sum()) for sample in as_they_come)

    def impossible_answers(tried: Calibration) -> float:
        """Their expected number. Each label's own answer sums over pairs, so the best pair alone would miss many."""
        total = 0.0
        for sample in as_they_come:
            probabilities = (_logits(sample, tried) / tried.temperature).softmax(1)
            total += probabilities[:, seems_impossible(sample.counts)[*sample.pairs.T]].sum().item()
        return total

    impossible = sum(int(seems_impossible(sample.counts)[*sample.pairs.T].sum()) for sample in as_they_come)
    lacking = sum(int(sample.counts.unseen(sample.pairs).sum()) for sample in as_they_come)
    floors = FLOORS[:1] if impossible > lacking / 2 else FLOORS
    allowed = MOST_FLOOR_COST * pictures
    fewest_right, most_impossible = right_answers(calibration) - allowed, impossible_answers(calibration) + allowed
    for floor in floors:
        floored = calibration.model_copy(update={"least_share": floor})
        if right_answers(floored) >= fewest_right and impossible_answers(floored) <= most_impossible:
            return floored
    return calibration


def may_lack_by_chance(counts: PairCounts) -> Tensor:
    """[states, objects]: whether a pair would have had few pictures if its names were independent."""
    if_independent = counts.pairs.sum(1, keepdim=True) * counts.pairs.sum(0) / counts.pairs.sum()
    return if_independent <= MOST_BY_CHANCE


def seems_impossible(counts: PairCounts) -> Tensor:
    """[states, objects]: the lacking pairs of a name that has one partner in more pictures than chance explains."""
    is_seen = counts.pairs > 0
    has_one_partner = (is_seen.sum(1, keepdim=True) == 1) | (is_seen.sum(0) == 1)
    return ~is_seen & has_one_partner & ~may_lack_by_chance(counts)


@torch.enable_grad()
def with_votes(folds: Sequence[ScoredFold], variant: int, calibrations: list[Calibration]) -> list[Calibration]:
    """Give the attributes the votes with the lowest log loss on the object. A rarely filled one knows little."""
    if len(calibrations) == 1:
        return calibrations
    calibrated, parts = Calibrated(variant, calibrations, []), []
    for fold in folds:
        known_objects = fold.counts.pairs[0].objects.nonzero()[:, 0]
        priors = calibrated.calibrator(fold.table.columns, fold.counts).priors
        for chunk in fold.chunks():
            truth = fold.labels[0][chunk, 1:] == known_objects
            of_objects = [
                prior.log_probabilities(scores).unflatten(1, (-1, len(known_objects))).logsumexp(1)
                for prior, scores in zip(priors, calibrated.scores(fold, chunk).pairs, strict=True)
            ]
            logs = torch.stack(of_objects, 2).float().clamp(min=LOWEST_SCORE)
            parts.append((logs[truth.any(1)], truth.nonzero()[:, 1]))
    moves = torch.zeros(len(calibrations), requires_grad=True)
    optimizer = torch.optim.LBFGS([moves], max_iter=30, line_search_fn="strong_wolfe")

    def votes() -> Tensor:
        return moves.clamp(max=math.log(2 * len(moves))).exp() / len(moves)

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = (
            sum(F.cross_entropy(logs @ votes(), labels, reduction="sum") for logs, labels in parts) + moves @ moves / 2
        )
        total.backward()
        return total.detach()

    optimizer.step(loss)
    voted = zip(calibrations, votes().tolist(), strict=True)
    return [calibration.model_copy(update={"vote": vote}) for calibration, vote in voted]


def share_of_new_pairs(folds: Sequence[ScoredFold], attribute: int) -> float:
    """Among the held-out pictures that have both labels, and whose names were known.

    It is at most the part of the grid that the folds lack, since a lacking pair is no likelier than another. Otherwise
    a grid with one group for each pair would be set to answer nothing but its holes.
    """
    known, new, lacking = 0, 0, []
    for fold in folds:
        if not fold.rows.is_of_pairs:
            labels, counts = fold.labels[attribute], fold.counts.pairs[attribute]
            known += int((is_complete(labels) & ~counts.has_new_name(labels)).sum())
            new += int(counts.is_new_pair(labels).sum())
            lacking.append(counts.unseen(counts.candidates).double().mean().item())
    return min(new / max(known, 1), fmean(lacking))


def traffic_weights(is_new: Tensor, is_counted: Tensor, share: float) -> Tensor:
    """Weights by which the new pairs' pictures are `share` of all. Of the others, only those that are counted weigh."""
    others, total = is_counted & ~is_new, is_counted.sum()
    if not (is_new.any() and others.any()):
        return is_counted.double()
    return total * (share * is_new.double() / is_new.sum() + (1 - share) * others.double() / others.sum())


@torch.enable_grad()
def fit_prior(samples: Sequence[FoldSample], share: float) -> Fitted:
    """Minimise the log loss, with the pictures weighted so that `share` of them are new."""
    has_answer = torch.cat([sample.is_right.any(1) for sample in samples]) if samples else torch.zeros(0)
    if not has_answer.any():
        return Fitted(0.0, Calibration())
    is_new = torch.cat([sample.is_new for sample in samples])
    has_both_labels = torch.cat([sample.is_complete for sample in samples])
    is_seen = has_answer & has_both_labels & ~is_new
    has_both = min(int(is_new.sum()), int(is_seen.sum())) >= FEWEST_OF_A_KIND
    of_complete = traffic_weights(is_new, has_answer & has_both_labels, share) if has_both else has_both_labels
    weights = torch.where(has_both_labels, of_complete.float(), 1)[has_answer]
    spread = torch.cat([sample.scores.std(1, correction=0) for sample in samples]).median().clamp(min=1e-6).item()
    folds = [(sample, sample.is_right.any(1), sample.counts.unseen(sample.pairs)) for sample in samples]
    scores = [(sample.scores[rows] / spread, *sample.is_right[rows].nonzero().T) for sample, rows, *_ in folds]
    moves = torch.zeros(len(START), requires_grad=True)
    free = torch.tensor(SPREAD) * torch.tensor([1, 1, 1, 1, has_both])
    optimizer = torch.optim.LBFGS([moves], max_iter=30, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def values() -> Tensor:
        return torch.tensor(START) + free * moves

    def loss() -> Tensor:
        optimizer.zero_grad()
        factor, prior_weights, bonus = values().split([1, 3, 1])
        losses = []
        for (sample, _, unseen), (of_fold, rows, columns) in zip(folds, scores, strict=True):
            prior = sample.counts.log_prior(sample.pairs, prior_weights, share) + bonus * unseen
            right = torch.addcmul(prior, of_fold, factor.clamp(max=10).exp()).log_softmax(1)[rows, columns]
            best = right.new_full([len(of_fold)], -math.inf).scatter_reduce(0, rows, right.detach(), "amax")
            losses.append(-best - torch.zeros_like(best).index_add(0, rows, (right - best[rows]).exp()).log())
        total = (torch.cat(losses) @ weights + moves.square().sum() / 2) / weights.sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    factor, state, obj, pair, bonus = values().tolist()
    scale = spread / math.exp(min(factor, 10))
    fitted = Calibration(temperature=scale, prior_scale=scale, prior_weights=(state, obj, pair), unseen_bonus=bonus)
    return Fitted(loss().item(), fitted)


def _matching_accuracy(calibration: Calibration, samples: Sequence[FoldSample], new_share: float | None) -> Calibration:
    """Change the temperature until the mean confidence is the accuracy, which pictures with new names lower too.

    The accuracy is taken as (right + 1) / (all + 2), so that a model that was never wrong is not certain.
    """
    if not samples:
        return calibration
    is_counted = torch.cat([sample.is_complete & (not sample.is_of_pairs) for sample in samples])
    is_new = torch.cat([sample.is_new for sample in samples])
    weights = is_counted.double() if new_share is None else traffic_weights(is_new, is_counted, new_share)
    if not weights.any():
        return calibration
    logits = [_logits(sample, calibration) for sample in samples]
    hits = torch.cat([_is_best_right(sample, calibration) for sample in samples])
    accuracy = (weights @ hits.double() + 1) / (weights.sum() + 2)

    def excess(log_factor: float) -> float:
        temperature = calibration.temperature * math.exp(log_factor)
        confidence = torch.cat([(part / temperature).softmax(1).amax(1) for part in logits]).double()
        return (weights @ confidence / weights.sum() - accuracy).item()

    low, high = -math.log(WIDEST_CORRECTION), math.log(WIDEST_CORRECTION)
    log_factor = high if excess(high) >= 0 else 0.0 if excess(low) <= 0 else brentq(excess, low, high, xtol=1e-3)
    return calibration.model_copy(update={"temperature": calibration.temperature * math.exp(log_factor)})


def _logits(sample: FoldSample, calibration: Calibration) -> Tensor:
    return sample.scores + offsets(sample.counts, sample.pairs, calibration).float()


def _is_best_right(sample: FoldSample, calibration: Calibration) -> Tensor:
    return sample.is_right.gather(1, _logits(sample, calibration).argmax(1, keepdim=True))[:, 0]


def _samples(folds: Sequence[ScoredFold], attribute: int, variant: int) -> list[FoldSample]:
    """A sample of each fold. It has the same pictures for every variant."""
    held_out = sum(len(fold.rows.held_out) for fold in folds)
    room = max(SAMPLED_SCORES // len(folds[0].counts.pairs[attribute].candidates), FEWEST_SAMPLED)
    random, samples = torch.Generator().manual_seed(0), []
    for fold in folds:
        counts, order = fold.counts.pairs[attribute], torch.randperm(len(fold.rows.held_out), generator=random)
        has_label = (fold.labels[attribute] != UNLABELLED).any(1)
        rows = order[has_label[order]][: math.ceil(room * len(order) / held_out)]
        if len(rows):
            labels, pairs = fold.labels[attribute][rows], counts.candidates
            is_right = ((labels[:, None] == pairs) | (labels[:, None] == UNLABELLED)).all(2)
            scores = fold.pair_scores(attribute)[rows, variant]
            is_new, is_of_pairs = counts.is_new_pair(labels), fold.rows.is_of_pairs
            samples.append(FoldSample(scores, is_right, is_new, is_complete(labels), pairs, counts, is_of_pairs))
    return samples
