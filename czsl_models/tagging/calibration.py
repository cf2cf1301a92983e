"""Fitting a model's inference settings, prior and temperature to the scores of held-out pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor

from czsl_models.core.settings import Settings
from czsl_models.core.tagger import Counts, offsets
from czsl_models.core.tagging_results import LEAST_NEW_SHARE, Calibration
from czsl_models.tagging.folds import Fold, has_new_name, is_new_pair

SAMPLED_SCORES, FEWEST_SAMPLED = 1 << 22, 200  # pictures are sampled for so many scores, but at least so many
LOWEST_SCORE = -1e4  # beneath a picture's best, in place of minus infinity
FEWEST_NEW = 10  # pictures of new pairs, to fit the bonus
# The logarithm of the scores' factor, the prior's three weights, and the bonus: where each starts, and how far it
# may well be from there. A weight of 1 suits scores that are likelihoods, and 0 suits a model that learned the prior.
START, SPREAD = (1.0, 0.5, 0.5, 0.5, 0.0), (3.0, 0.5, 0.5, 0.5, 3.0)
WIDEST_CORRECTION = 30.0  # of the temperature, as a factor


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
    folds: Sequence[Fold], attribute: int, variants: Sequence[Settings], new_share: float | None
) -> tuple[Settings, Calibration]:
    """The variant with the lowest log loss, and its calibration. `new_share` overrides the folds' own."""
    found = share_of_new_pairs(folds, attribute)
    samples = _samples(folds, attribute, variants)
    fits = [fit_prior(each, min(max(found, LEAST_NEW_SHARE), 1 - LEAST_NEW_SHARE)) for each in samples]
    best = min(range(len(fits)), key=lambda at: fits[at].loss)
    shares = {"new_share": found} if new_share is None else {"new_share": new_share, "least_share": 0.0}
    return variants[best], _matching_accuracy(
        fits[best].calibration.model_copy(update=shares), samples[best], new_share
    )


@torch.enable_grad()
def with_votes(folds: Sequence[Fold], settings: Settings, calibrations: list[Calibration]) -> list[Calibration]:
    """Give the attributes the votes with the lowest log loss on the object. A rarely filled one knows little."""
    if len(calibrations) == 1:
        return calibrations
    parts = []
    for fold in (each for each in folds if not each.part.is_of_pairs):
        known = fold.counts[0].objects > 0
        for chunk, own in fold.log_probabilities(settings, calibrations):
            truth = fold.labels[0].objects[chunk][:, known]
            logs = torch.stack([each.unflatten(1, (-1, int(known.sum()))).logsumexp(1) for each in own], 2)
            parts.append((logs.float().clamp(min=LOWEST_SCORE)[truth.any(1)], truth.argmax(1)[truth.any(1)]))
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
    """Among the held-out pictures that have both labels, and whose names were known."""
    own = [(each.labels[attribute], each.counts[attribute]) for each in folds if not each.part.is_of_pairs]
    known = sum((labels.is_complete & ~has_new_name(labels, counts)).sum().item() for labels, counts in own)
    return sum(is_new_pair(*each).sum().item() for each in own) / max(known, 1)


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
    has_new = int(is_new.sum()) >= FEWEST_NEW
    is_complete = torch.cat([each.is_complete for each in samples])
    of_complete = traffic_weights(is_new, has_answer & is_complete, share) if has_new else is_complete
    weights = torch.where(is_complete, of_complete.float(), 1)[has_answer]
    spread = torch.cat([each.scores.std(1, correction=0) for each in samples]).median().clamp(min=1e-6).item()
    folds = [(each, each.is_right.any(1), each.counts.unseen(each.pairs)) for each in samples]
    scores = [(each.scores[rows] / spread, *each.is_right[rows].nonzero().T) for each, rows, *_ in folds]
    moves = torch.zeros(len(START), requires_grad=True)
    free = torch.tensor(SPREAD) * torch.tensor([1, 1, 1, 1, has_new])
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
    logits = [each.scores + offsets(each.counts, each.pairs, calibration).float() for each in samples]
    hits = torch.cat(
        [each.is_right.gather(1, own.argmax(1)[:, None])[:, 0] for each, own in zip(samples, logits, strict=True)]
    )
    accuracy = (weights @ hits.double() + 1) / (weights.sum() + 2)

    def excess(log_factor: float) -> float:
        temperature = calibration.temperature * math.exp(log_factor)
        confidence = torch.cat([(each / temperature).softmax(1).amax(1) for each in logits]).double()
        return (weights @ confidence / weights.sum() - accuracy).item()

    low, high = -math.log(WIDEST_CORRECTION), math.log(WIDEST_CORRECTION)
    found = high if excess(high) >= 0 else 0.0 if excess(low) <= 0 else brentq(excess, low, high, xtol=1e-3)
    return calibration.model_copy(update={"temperature": calibration.temperature * math.exp(found)})


def _samples(folds: Sequence[Fold], attribute: int, variants: Sequence[Settings]) -> list[list[Sample]]:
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
    return samples
