"""Fitting a model's inference settings, prior and temperature to the scores of held-out pictures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor

from czsl_models.core.devices import CPU
from czsl_models.core.lbfgs import minimise
from czsl_models.data.dataset import UNLABELLED
from czsl_models.data.label_table import ColumnInfo, LabelTable
from czsl_models.io.progress import progress
from czsl_models.saved.probabilities import (
    Calibrator,
    LabelCounts,
    PairCounts,
    PairPrior,
    PriorTerms,
    Scores,
    SetPrior,
    is_complete,
    offsets,
)
from czsl_models.saved.tagging_results import LEAST_NEW_SHARE, Calibration, Roles, SetCalibration
from czsl_models.tagging.folds import LOWEST_SCORE, ScoredFold
from czsl_models.tagging.sets import PENALTIES, calibrate_set, calibration_without, uncalibrated
from czsl_models.tagging.training import count_labels, has_listed_names, name_matrix

SAMPLED_SCORES = 1 << 22  # the calibration takes a sample of the pictures that has about so many scores
FEWEST_SAMPLED = 200  # pictures, however many scores they have
FEWEST_OF_A_KIND = 10  # pictures of new pairs, and of seen ones, to fit the bonus
# Five values are fitted: the logarithm of the scores' factor, the prior's three weights, and the bonus. Each has a
# Gaussian prior. A weight of 1 suits scores that are likelihoods, and 0 suits a model that has learned the prior.
START = (1.0, 0.5, 0.5, 0.5, 0.0)  # the means
SPREAD = (3.0, 0.5, 0.5, 0.5, 3.0)  # the standard deviations
HIGHEST_LOG_FACTOR = 10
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

    @cached_property
    def has_answer(self) -> Tensor:
        """[pictures]: whether any candidate is right."""
        return self.is_right.any(1)

    @cached_property
    def prior_terms(self) -> PriorTerms:
        return self.counts.prior_terms(self.pairs)

    @cached_property
    def is_impossible(self) -> Tensor:
        """[pairs]: see `seems_impossible`."""
        return seems_impossible(self.counts)[*self.pairs.T]

    def logits(self, calibration: Calibration) -> Tensor:
        """The scores with the prior added, before the temperature divides them."""
        return self.scores + offsets(self.counts, self.pairs, calibration).float()

    def is_best_right(self, logits: Tensor) -> Tensor:
        return self.is_right.gather(1, logits.argmax(1, keepdim=True))[:, 0]


class Fitted(NamedTuple):
    loss: float
    calibration: Calibration


class Calibrated(NamedTuple):
    """The calibration of every column."""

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
        """Some of a fold's scores: those of the variant and the penalties that were chosen."""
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
    return Calibration(prior_scale=1.0, prior_weights=START[1:4], new_share=min(alone.item(), counts.lacking_share))


def calibrate(folds: Sequence[ScoredFold], variants: int, new_share: float | None) -> Calibrated:
    """Choose among a model's inference settings, and calibrate every column.

    Args:
        folds: The scores of held-out pictures.
        variants: How many inference settings they were scored with. The first attribute chooses for all.
        new_share: The share of later pictures that will show a new pair. None estimates it from the folds.
    """
    roles = Roles.of(folds[0].table.columns)
    if not roles.attributes:
        new_share = None
    picture_folds = [fold for fold in folds if not fold.rows.is_of_pairs]
    tried = list(range(variants))
    attributes = []
    sets = []
    with progress("Calibrating", len(roles.states) + len(roles.sets)) as advance:
        for attribute in range(len(roles.states)):
            variant, calibration = _calibrate_attribute(folds, attribute, tried, new_share)
            tried = [variant]
            attributes.append(calibration)
            advance(1)
        for number in range(len(roles.sets)):
            _, scores, has_name = _held_out_set(picture_folds, number)
            sets.append(calibrate_set(scores, has_name))
            advance(1)
    return Calibrated(variant, with_votes(picture_folds, variant, attributes), sets)


def for_each_fold(folds: Sequence[ScoredFold], calibrated: Calibrated) -> list[Calibrated]:
    """The calibration by which each fold is judged. A set's is fitted without that fold, so as not to flatter it."""
    picture_folds = [fold for fold in folds if not fold.rows.is_of_pairs]
    sets: list[list[SetCalibration]] = [[] for _ in folds]
    for number, of_all in enumerate(calibrated.sets):
        rows, scores, has_name = _held_out_set(picture_folds, number)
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
    """The variant with the lowest log loss, and its calibration: first the prior, and then the temperature."""
    estimated_share = share_of_new_pairs(folds, attribute)
    share_in_loss = min(max(estimated_share, LEAST_NEW_SHARE), 1 - LEAST_NEW_SHARE)
    fits = {variant: fit_prior(_samples(folds, attribute, variant), share_in_loss) for variant in variants}
    best = min(variants, key=lambda variant: fits[variant].loss)

    samples = _samples(folds, attribute, best)
    shares = {"new_share": estimated_share if new_share is None else new_share, "least_share": 0.0}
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
    samples = [sample for sample in samples if not sample.is_of_pairs]
    impossible_pairs = sum(int(sample.is_impossible.sum()) for sample in samples)
    lacking_pairs = sum(int(sample.prior_terms.is_unseen.sum()) for sample in samples)
    floors = FLOORS[:1] if impossible_pairs > lacking_pairs / 2 else FLOORS
    allowed_cost = MOST_FLOOR_COST * sum(int(sample.is_complete.sum()) for sample in samples)
    right_before, impossible_before = _count_answers(calibration, samples)
    for floor in floors:
        floored = calibration.model_copy(update={"least_share": floor})
        right, impossible = _count_answers(floored, samples)
        if right >= right_before - allowed_cost and impossible <= impossible_before + allowed_cost:
            return floored
    return calibration


def _count_answers(calibration: Calibration, samples: Sequence[FoldSample]) -> tuple[int, float]:
    """The number of right answers, and the expected number of impossible ones.

    Each label's own answer sums over pairs, so counting only the best pair would miss many impossible answers.
    """
    right = 0
    impossible = 0.0
    for sample in samples:
        logits = sample.logits(calibration)
        right += int((sample.is_best_right(logits) & sample.is_complete).sum())
        probabilities = (logits / calibration.temperature).softmax(1)
        impossible += probabilities[:, sample.is_impossible].sum().item()
    return right, impossible


def may_lack_by_chance(counts: PairCounts) -> Tensor:
    """[states, objects]: whether a pair would have had few pictures if its names were independent."""
    if_independent = counts.pairs.sum(1, keepdim=True) * counts.pairs.sum(0) / counts.pairs.sum()
    return if_independent <= MOST_BY_CHANCE


def seems_impossible(counts: PairCounts) -> Tensor:
    """[states, objects]: the lacking pairs of a name that has one partner in more pictures than chance explains."""
    is_seen = counts.pairs > 0
    has_one_partner = (is_seen.sum(1, keepdim=True) == 1) | (is_seen.sum(0) == 1)
    return ~is_seen & has_one_partner & ~may_lack_by_chance(counts)


def with_votes(folds: Sequence[ScoredFold], variant: int, calibrations: list[Calibration]) -> list[Calibration]:
    """Fit how much each attribute's model counts in naming the object. One with few labels should count little."""
    if len(calibrations) == 1:
        return calibrations
    calibrated = Calibrated(variant, calibrations, [])
    chunks = [chunk for fold in folds for chunk in _object_scores(fold, calibrated)]
    log_votes = torch.zeros(len(calibrations), requires_grad=True)  # relative to equal votes

    def votes() -> Tensor:
        return log_votes.clamp(max=math.log(2 * len(log_votes))).exp() / len(log_votes)

    def loss() -> Tensor:
        log_loss = sum(F.cross_entropy(logs @ votes(), labels, reduction="sum") for logs, labels in chunks)
        return log_loss + log_votes @ log_votes / 2

    minimise(loss, [log_votes], iterations=30)
    voted = zip(calibrations, votes().tolist(), strict=True)
    return [calibration.model_copy(update={"vote": vote}) for calibration, vote in voted]


def _object_scores(fold: ScoredFold, calibrated: Calibrated) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each attribute's log probabilities of the objects [pictures, objects, attributes], and the right objects.

    The pictures come in chunks. Those of an object that the fold's training lacked are left out.
    """
    known_objects = fold.counts.pairs[0].objects.nonzero()[:, 0]
    priors = calibrated.calibrator(fold.table.columns, fold.counts).priors
    for chunk in fold.chunks():
        is_object = fold.labels[0][chunk, 1:] == known_objects
        of_attributes = [
            prior.log_probabilities(scores).unflatten(1, (-1, len(known_objects))).logsumexp(1)
            for prior, scores in zip(priors, calibrated.scores(fold, chunk).pairs, strict=True)
        ]
        logs = torch.stack(of_attributes, 2).float().clamp(min=LOWEST_SCORE)
        yield logs[is_object.any(1)], is_object.nonzero()[:, 1]


def share_of_new_pairs(folds: Sequence[ScoredFold], attribute: int) -> float:
    """The share of new pairs among the held-out pictures that have both labels, and whose names were known.

    It is at most the part of the grid that the folds lack, since a lacking pair is no likelier than another. Otherwise
    a grid with one group for each pair would be set to answer nothing but its holes.
    """
    known = 0
    new = 0
    lacking_shares = []
    for fold in folds:
        if not fold.rows.is_of_pairs:
            labels = fold.labels[attribute]
            counts = fold.counts.pairs[attribute]
            known += int((is_complete(labels) & ~counts.has_new_name(labels)).sum())
            new += int(counts.is_new_pair(labels).sum())
            lacking_shares.append(counts.unseen(counts.candidates).double().mean().item())
    return min(new / max(known, 1), fmean(lacking_shares))


def weights_for_share(is_new: Tensor, is_counted: Tensor, share: float) -> Tensor:
    """Weigh pictures so that those of new pairs are `share` of all. Any other that is not counted gets no weight."""
    is_other = is_counted & ~is_new
    if not (is_new.any() and is_other.any()):
        return is_counted.double()
    of_new = share * is_new.double() / is_new.sum()
    of_others = (1 - share) * is_other.double() / is_other.sum()
    return is_counted.sum() * (of_new + of_others)


def fit_prior(samples: Sequence[FoldSample], share: float) -> Fitted:
    """Fit the scores' factor, the prior's weights and the bonus for unseen pairs, by their log loss.

    The pictures are weighted so that `share` of them are of new pairs. If those or the others are too few, all weigh
    the same, and there is no bonus.
    """
    if not any(sample.has_answer.any() for sample in samples):
        return Fitted(0.0, Calibration())
    weights, fits_bonus = _loss_weights(samples, share)
    deviation = torch.cat([sample.scores.std(1, correction=0) for sample in samples]).median().clamp(min=1e-6).item()
    scores = [sample.scores[sample.has_answer] / deviation for sample in samples]
    right_cells = [sample.is_right[sample.has_answer].nonzero().T for sample in samples]

    spread = torch.tensor(SPREAD if fits_bonus else (*SPREAD[:-1], 0.0))
    moves = torch.zeros(len(START), requires_grad=True)  # from `START`, in units of the spread

    def values() -> Tensor:
        return torch.tensor(START) + spread * moves

    def loss() -> Tensor:
        log_factor, prior_weights, bonus = values().split([1, 3, 1])
        losses = []
        for sample, of_sample, (rows, columns) in zip(samples, scores, right_cells, strict=True):
            prior = sample.prior_terms.log_prior(prior_weights, share) + bonus * sample.prior_terms.is_unseen
            logits = torch.addcmul(prior, of_sample, log_factor.clamp(max=HIGHEST_LOG_FACTOR).exp())
            losses.append(_log_loss(logits, rows, columns))
        return (torch.cat(losses) @ weights + moves.square().sum() / 2) / weights.sum()

    minimise(loss, [moves], iterations=30, tolerance=1e-4)
    log_factor, state, obj, pair, bonus = values().tolist()
    scale = deviation / math.exp(min(log_factor, HIGHEST_LOG_FACTOR))
    fitted = Calibration(temperature=scale, prior_scale=scale, prior_weights=(state, obj, pair), unseen_bonus=bonus)
    return Fitted(loss().item(), fitted)


def _loss_weights(samples: Sequence[FoldSample], share: float) -> tuple[Tensor, bool]:
    """The weight of each picture that has an answer, and whether there are enough of both new and seen pairs."""
    has_answer = torch.cat([sample.has_answer for sample in samples])
    is_new = torch.cat([sample.is_new for sample in samples])
    has_both_labels = torch.cat([sample.is_complete for sample in samples])
    is_counted = has_answer & has_both_labels
    is_seen = is_counted & ~is_new
    if min(int(is_new.sum()), int(is_seen.sum())) < FEWEST_OF_A_KIND:
        return torch.ones(int(has_answer.sum())), False
    weights = torch.where(has_both_labels, weights_for_share(is_new, is_counted, share).float(), 1)
    return weights[has_answer], True


def _log_loss(logits: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Minus the log of each picture's total probability of its right candidates, which are at `rows` and `columns`.

    A picture with an empty cell has several. This is a logsumexp over those alone.
    """
    right = logits.log_softmax(1)[rows, columns]
    highest = right.new_full([len(logits)], -math.inf).scatter_reduce(0, rows, right.detach(), "amax")
    return -highest - torch.zeros_like(highest).index_add(0, rows, (right - highest[rows]).exp()).log()


def _matching_accuracy(calibration: Calibration, samples: Sequence[FoldSample], new_share: float | None) -> Calibration:
    """Change the temperature until the mean confidence is the accuracy, which pictures with new names lower too.

    The accuracy is taken as (right + 1) / (all + 2), so that a model that was never wrong is not certain.
    """
    if not samples:
        return calibration
    is_counted = torch.cat([sample.is_complete & (not sample.is_of_pairs) for sample in samples])
    is_new = torch.cat([sample.is_new for sample in samples])
    weights = is_counted.double() if new_share is None else weights_for_share(is_new, is_counted, new_share)
    if not weights.any():
        return calibration
    logits = [sample.logits(calibration) for sample in samples]
    hits = torch.cat([sample.is_best_right(of_sample) for sample, of_sample in zip(samples, logits, strict=True)])
    accuracy = (weights @ hits.double() + 1) / (weights.sum() + 2)

    def overconfidence(log_factor: float) -> float:
        temperature = calibration.temperature * math.exp(log_factor)
        confidence = torch.cat([(part / temperature).softmax(1).amax(1) for part in logits]).double()
        return (weights @ confidence / weights.sum() - accuracy).item()

    widest = math.log(WIDEST_CORRECTION)
    if overconfidence(widest) >= 0:
        log_factor = widest
    elif overconfidence(-widest) <= 0:
        log_factor = 0.0
    else:
        log_factor = brentq(overconfidence, -widest, widest, xtol=1e-3)
    return calibration.model_copy(update={"temperature": calibration.temperature * math.exp(log_factor)})


def _samples(folds: Sequence[ScoredFold], attribute: int, variant: int) -> list[FoldSample]:
    """A sample of each fold, in proportion to its size. It has the same pictures for every variant."""
    held_out = sum(len(fold.rows.held_out) for fold in folds)
    wanted = max(SAMPLED_SCORES // len(folds[0].counts.pairs[attribute].candidates), FEWEST_SAMPLED)
    random = torch.Generator().manual_seed(0)
    samples = []
    for fold in folds:
        order = torch.randperm(len(fold.rows.held_out), generator=random)
        has_label = (fold.labels[attribute] != UNLABELLED).any(1)
        rows = order[has_label[order]][: math.ceil(wanted * len(order) / held_out)]
        if not len(rows):
            continue
        counts = fold.counts.pairs[attribute]
        labels = fold.labels[attribute][rows]
        pairs = counts.candidates
        sample = FoldSample(
            scores=fold.pair_scores(attribute)[rows, variant],
            is_right=((labels[:, None] == pairs) | (labels[:, None] == UNLABELLED)).all(2),
            is_new=counts.is_new_pair(labels),
            is_complete=is_complete(labels),
            pairs=pairs,
            counts=counts,
            is_of_pairs=fold.rows.is_of_pairs,
        )
        samples.append(sample)
    return samples
