"""Fitting a model's inference settings, prior and temperature to the scores of held-out pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor

from czsl_models.core.settings import Settings
from czsl_models.core.tagger import Counts, offsets
from czsl_models.core.tagging_results import LEAST_NEW_SHARE, Calibration
from czsl_models.io.progress import Advance, progress
from czsl_models.tagging.folds import Fold, has_new_name, is_new_pair

SAMPLED_SCORES, FEWEST_SAMPLED = 1 << 22, 200  # pictures are sampled for so many scores, but at least so many
LOWEST_SCORE = -1e4  # beneath a picture's best, in place of minus infinity
FEWEST_OF_A_KIND = 10  # pictures of new pairs, and of seen ones, to fit the bonus
# The logarithm of the scores' factor, the prior's three weights, and the bonus: where each starts, and how far it
# may well be from there. A weight of 1 suits scores that are likelihoods, and 0 suits a model that learned the prior.
START, SPREAD = (1.0, 0.5, 0.5, 0.5, 0.0), (3.0, 0.5, 0.5, 0.5, 3.0)
WIDEST_CORRECTION = 30.0  # of the temperature, as a factor
FLOORS = (LEAST_NEW_SHARE, 0.05, 0.02, 0.01)  # of the share of new pairs, which are tried in turn
MOST_FLOOR_COST = 0.005  # the share of held-out pictures that a floor may cost their right answer
MOST_BY_CHANCE = 3  # a pair that should have had more pictures lacks them by chance under one time in twenty


@dataclass(frozen=True)
class Sample:
    """Some of a fold's held-out pictures that have a label."""

    scores: Tensor  # [pictures, pairs]
    is_right: Tensor  # [pictures, pairs]; a missing label fits every name, and a new name fits none
    is_new: Tensor  # [pictures]
    is_complete: Tensor  # [pictures]
    pairs: Tensor
    counts: Counts
    is_of_pairs: bool


class Fitted(NamedTuple):
    loss: float
    calibration: Calibration


def calibrate(
    folds: Sequence[Fold], variants: Sequence[Settings], new_share: float | None
) -> tuple[Settings, list[Calibration]]:
    """The variant with the lowest log loss for the first attribute, and each attribute's calibration.

    `new_share` overrides the folds' own.
    """
    calibrations = []
    attributes = len(folds[0].models)
    with progress("Calibrating", attributes * len(folds) + len(variants) + attributes - 1) as advance:
        for attribute in range(attributes):
            settings, calibration = _calibrate_attribute(folds, attribute, variants, new_share, advance)
            calibrations.append(calibration)
            variants = [settings]
    return settings, with_votes(folds, settings, calibrations)


def _calibrate_attribute(
    folds: Sequence[Fold], attribute: int, variants: Sequence[Settings], new_share: float | None, advance: Advance
) -> tuple[Settings, Calibration]:
    estimate = share_of_new_pairs(folds, attribute)
    samples = _samples(folds, attribute, variants, advance)
    fits = []
    for of_variant in samples:
        fits.append(fit_prior(of_variant, min(max(estimate, LEAST_NEW_SHARE), 1 - LEAST_NEW_SHARE)))
        advance(1)
    best = min(range(len(fits)), key=lambda at: fits[at].loss)
    shares = {"new_share": estimate if new_share is None else new_share, "least_share": 0.0}
    calibration = fits[best].calibration.model_copy(update=shares)
    if new_share is None:
        calibration = with_floor(calibration, samples[best])
    return variants[best], _matching_accuracy(calibration, samples[best], new_share)


def with_floor(calibration: Calibration, samples: Sequence[Sample]) -> Calibration:
    """Add the highest floor on the share of new pairs that costs the held-out pictures next to nothing.

    A balanced grid shows no new pairs, though its owner may want its holes filled. But a lacking pair can also be
    impossible, such as a healthy leaf with rust, and then a floor invents answers. If the whole floor costs too much
    and most lacking pairs seem impossible, none is kept.
    """
    as_they_come = [sample for sample in samples if not sample.is_of_pairs]
    pictures = sum(int(sample.is_complete.sum()) for sample in as_they_come)

    def right_answers(tried: Calibration) -> int:
        return sum(int((_is_best_right(sample, tried) & sample.is_complete).sum()) for sample in as_they_come)

    impossible = sum(int(seems_impossible(sample.counts)[*sample.pairs.T].sum()) for sample in as_they_come)
    lacking = sum(int(sample.counts.unseen(sample.pairs).sum()) for sample in as_they_come)
    floors = FLOORS[:1] if impossible > lacking / 2 else FLOORS
    fewest = right_answers(calibration) - MOST_FLOOR_COST * pictures
    for floor in floors:
        floored = calibration.model_copy(update={"least_share": floor})
        if right_answers(floored) >= fewest:
            return floored
    return calibration


def may_lack_by_chance(counts: Counts) -> Tensor:
    """[states, objects]: whether a pair would have had few pictures if its names were independent."""
    if_independent = counts.pairs.sum(1, keepdim=True) * counts.pairs.sum(0) / counts.pairs.sum()
    return if_independent <= MOST_BY_CHANCE


def seems_impossible(counts: Counts) -> Tensor:
    """[states, objects]: the lacking pairs of a name that has one partner in more pictures than chance explains."""
    is_seen = counts.pairs > 0
    has_one_partner = (is_seen.sum(1, keepdim=True) == 1) | (is_seen.sum(0) == 1)
    return ~is_seen & has_one_partner & ~may_lack_by_chance(counts)


@torch.enable_grad()
def with_votes(folds: Sequence[Fold], settings: Settings, calibrations: list[Calibration]) -> list[Calibration]:
    """Give the attributes the votes with the lowest log loss on the object. A rarely filled one knows little."""
    if len(calibrations) == 1:
        return calibrations
    parts = []
    as_they_come = [fold for fold in folds if not fold.part.is_of_pairs]
    with progress("Weighting the attributes", sum(len(fold.part.held_out) for fold in as_they_come)) as advance:
        for fold in as_they_come:
            known = fold.counts[0].objects > 0
            for chunk, own in fold.log_probabilities(settings, calibrations):
                truth = fold.labels[0].objects[chunk][:, known]
                logs = torch.stack([each.unflatten(1, (-1, int(known.sum()))).logsumexp(1) for each in own], 2)
                parts.append((logs.float().clamp(min=LOWEST_SCORE)[truth.any(1)], truth.argmax(1)[truth.any(1)]))
                advance(len(truth))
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
    return [each.model_copy(update={"vote": vote}) for each, vote in zip(calibrations, votes().tolist(), strict=True)]


def share_of_new_pairs(folds: Sequence[Fold], attribute: int) -> float:
    """Among the held-out pictures that have both labels, and whose names were known.

    It is at most the part of the grid that the folds lack, since a lacking pair is no likelier than another. Otherwise
    a grid with one group for each pair would be set to answer nothing but its holes.
    """
    known, new, lacking = 0, 0, []
    for fold in folds:
        if not fold.part.is_of_pairs:
            labels, counts = fold.labels[attribute], fold.counts[attribute]
            known += int((labels.is_complete & ~has_new_name(labels, counts)).sum())
            new += int(is_new_pair(labels, counts).sum())
            lacking.append(counts.unseen(fold.pairs[attribute]).double().mean().item())
    return min(new / max(known, 1), fmean(lacking))


def traffic_weights(is_new: Tensor, is_counted: Tensor, share: float) -> Tensor:
    """Weights by which the new pairs' pictures are `share` of all. Of the others, only those that are counted weigh."""
    others, total = is_counted & ~is_new, is_counted.sum()
    if not (is_new.any() and others.any()):
        return is_counted.double()
    return total * (share * is_new.double() / is_new.sum() + (1 - share) * others.double() / others.sum())


@torch.enable_grad()
def fit_prior(samples: Sequence[Sample], share: float) -> Fitted:
    """Minimise the log loss, with the pictures weighted so that `share` of them are new."""
    has_answer = torch.cat([each.is_right.any(1) for each in samples]) if samples else torch.zeros(0)
    if not has_answer.any():
        return Fitted(0.0, Calibration())
    is_new = torch.cat([each.is_new for each in samples])
    is_complete = torch.cat([each.is_complete for each in samples])
    is_seen = has_answer & is_complete & ~is_new
    has_both = min(int(is_new.sum()), int(is_seen.sum())) >= FEWEST_OF_A_KIND
    of_complete = traffic_weights(is_new, has_answer & is_complete, share) if has_both else is_complete
    weights = torch.where(is_complete, of_complete.float(), 1)[has_answer]
    spread = torch.cat([each.scores.std(1, correction=0) for each in samples]).median().clamp(min=1e-6).item()
    folds = [(each, each.is_right.any(1), each.counts.unseen(each.pairs)) for each in samples]
    scores = [(each.scores[rows] / spread, *each.is_right[rows].nonzero().T) for each, rows, *_ in folds]
    moves = torch.zeros(len(START), requires_grad=True)
    free = torch.tensor(SPREAD) * torch.tensor([1, 1, 1, 1, has_both])
    optimizer = torch.optim.LBFGS([moves], max_iter=30, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def values() -> Tensor:
        return torch.tensor(START) + free * moves

    def loss() -> Tensor:
        optimizer.zero_grad()
        factor, prior_weights, bonus = values().split([1, 3, 1])
        losses = []
        for (each, _, unseen), (own, rows, columns) in zip(folds, scores, strict=True):
            prior = each.counts.log_prior(each.pairs, prior_weights, share) + bonus * unseen
            right = torch.addcmul(prior, own, factor.clamp(max=10).exp()).log_softmax(1)[rows, columns]
            best = right.new_full([len(own)], -math.inf).scatter_reduce(0, rows, right.detach(), "amax")
            losses.append(-best - torch.zeros_like(best).index_add(0, rows, (right - best[rows]).exp()).log())
        total = (torch.cat(losses) @ weights + moves.square().sum() / 2) / weights.sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    factor, state, obj, pair, bonus = values().tolist()
    scale = spread / math.exp(min(factor, 10))
    fitted = Calibration(temperature=scale, prior_scale=scale, prior_weights=(state, obj, pair), unseen_bonus=bonus)
    return Fitted(loss().item(), fitted)


def _matching_accuracy(calibration: Calibration, samples: Sequence[Sample], new_share: float | None) -> Calibration:
    """Change the temperature until the mean confidence is the accuracy, which pictures with new names lower too.

    The accuracy is taken as (right + 1) / (all + 2), so that a model that was never wrong is not certain.
    """
    if not samples:
        return calibration
    is_counted = torch.cat([each.is_complete & (not each.is_of_pairs) for each in samples])
    is_new = torch.cat([each.is_new for each in samples])
    weights = is_counted.double() if new_share is None else traffic_weights(is_new, is_counted, new_share)
    if not weights.any():
        return calibration
    logits = [_logits(sample, calibration) for sample in samples]
    hits = torch.cat([_is_best_right(sample, calibration) for sample in samples])
    accuracy = (weights @ hits.double() + 1) / (weights.sum() + 2)

    def excess(log_factor: float) -> float:
        temperature = calibration.temperature * math.exp(log_factor)
        confidence = torch.cat([(each / temperature).softmax(1).amax(1) for each in logits]).double()
        return (weights @ confidence / weights.sum() - accuracy).item()

    low, high = -math.log(WIDEST_CORRECTION), math.log(WIDEST_CORRECTION)
    found = high if excess(high) >= 0 else 0.0 if excess(low) <= 0 else brentq(excess, low, high, xtol=1e-3)
    return calibration.model_copy(update={"temperature": calibration.temperature * math.exp(found)})


def _logits(sample: Sample, calibration: Calibration) -> Tensor:
    return sample.scores + offsets(sample.counts, sample.pairs, calibration).float()


def _is_best_right(sample: Sample, calibration: Calibration) -> Tensor:
    return sample.is_right.gather(1, _logits(sample, calibration).argmax(1, keepdim=True))[:, 0]


def _samples(
    folds: Sequence[Fold], attribute: int, variants: Sequence[Settings], advance: Advance
) -> list[list[Sample]]:
    """For each variant, a sample of each fold."""
    held_out = sum(len(fold.part.held_out) for fold in folds)
    room = max(SAMPLED_SCORES // len(folds[0].pairs[attribute]), FEWEST_SAMPLED)
    random, samples = torch.Generator().manual_seed(0), [list[Sample]() for _ in variants]
    for fold in folds:
        labels, counts, pairs = fold.labels[attribute], fold.counts[attribute], fold.pairs[attribute]
        order = torch.randperm(len(labels.states), generator=random)
        has_label = labels.states.any(1) | labels.objects.any(1)
        if rows := order[has_label[order]][: math.ceil(room * len(order) / held_out)].tolist():
            own, scorer = labels.take(rows), fold.scorer(attribute)
            states, objects = (each.bool() | ~each.any(1, keepdim=True) for each in own)
            known = states[:, pairs[:, 0]] & objects[:, pairs[:, 1]], is_new_pair(own, counts), own.is_complete
            for each, settings in zip(samples, variants, strict=True):
                scores = scorer(settings, rows).float()
                scores = (scores - scores.amax(1, keepdim=True)).clamp(min=LOWEST_SCORE)
                each.append(Sample(scores, *known, pairs, counts, fold.part.is_of_pairs))
        advance(1)
    return samples
