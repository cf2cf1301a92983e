"""Scoring a split with a model, never holding the whole score matrix or large features."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from czsl_models.core import distributed
from czsl_models.core.devices import send
from czsl_models.core.inputs import ROWS_AT_ONCE, Inputs, chunks, positions_among
from czsl_models.core.model import Model, Primitives, embed_inputs, embed_pairs
from czsl_models.core.precision import autocast, without_tf32
from czsl_models.core.results import Metrics
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Split, World, candidates
from czsl_models.errors import DivergedError, InputError
from czsl_models.evaluation.calibration import Sample, fit_temperature
from czsl_models.evaluation.feasibility import best_level, feasibility, thresholds
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.ranking import Flips, GroupedTopK, Ranking
from czsl_models.io.progress import progress
from czsl_models.saved.model import Filter

KEPT = 1  # the last group of a ranking that its filter keeps
SCORES_AT_ONCE = 1 << 26  # C-GQA's open world needs so many for its matrix product to run at full speed
HELD_BYTES = 1 << 29  # a split's embeddings are kept in memory up to this size
SAMPLED_SCORES = 1 << 25  # for calibration: 120 pictures of C-GQA, and 1,200 of MIT-States


class Features:
    """A model's embeddings of a split's pictures. Every worker must make each call, since they share the work.

    Small embeddings are kept in memory. Large ones, such as every patch's, are computed each time they are read.
    A `dtype` of half precision is used unchecked, as in training. Otherwise `embed_inputs` chooses.
    """

    def __init__(self, model: Model[Any], split: Split, dtype: torch.dtype = torch.float32) -> None:
        self._model = model
        self._inputs = model.inputs(split)
        self._dtype = dtype
        is_small = len(split) * self._embed(self._inputs[:1]).nbytes <= HELD_BYTES
        self._held = self._embed(self._inputs) if is_small else None

    def __getitem__(self, rows: slice | list[int]) -> Tensor:
        return self._embed(self._inputs[rows]) if self._held is None else self._held[rows]

    @torch.no_grad()
    def _embed(self, inputs: Inputs) -> Tensor:
        model = self._model
        embed = partial(embed_inputs, model) if self._dtype == torch.float32 else model.embed
        share = distributed.share(inputs)
        features = []
        is_long = not model.extractor and len(share) > ROWS_AT_ONCE
        shown = progress("Scoring pictures", len(share)) if is_long else nullcontext(lambda _: None)
        with without_tf32(), autocast(model.device, self._dtype), shown as advance:
            for _, chunk in chunks(share):
                features.append(embed(send(chunk, model.device)))
                advance(len(chunk))
        return distributed.gather(torch.cat(features) if features else torch.empty(0, device=model.device))


@dataclass(frozen=True)
class Candidates:
    """The pairs that pictures are scored against, with what the model's `embed_pairs` gave for them."""

    pairs: list[Pair]
    embedded: Any
    prior: Tensor | float = 0.0  # is added to the scores


@torch.no_grad()
def embed_candidates(model: Model[Any], split: Split, world: World, dtype: torch.dtype = torch.float32) -> Candidates:
    pairs = candidates(model.vocabulary, split.pairs, world)
    with autocast(model.device, dtype):
        return Candidates(pairs, embed_pairs(model, pairs) if dtype == torch.float32 else model.embed_pairs(pairs))


class Scorer:
    """Scores pictures against candidates, in chunks of as many pictures as the model takes."""

    def __init__(
        self, model: Model[Any], features: Features | Tensor, labels: Sequence[Pair], candidates: Candidates
    ) -> None:
        seen = set(model.vocabulary.seen)
        self._model = model
        self._features = features
        self._embedded = candidates.embedded
        self._prior = candidates.prior
        self._pairs = torch.tensor(candidates.pairs, device=model.device)
        self._unseen = torch.tensor([pair not in seen for pair in candidates.pairs], device=model.device)
        self._labels = positions_among(candidates.pairs, labels).to(model.device)

    def with_settings(self, settings: Settings) -> Self:
        """A copy that scores with other inference settings, and embeds nothing again."""
        copied = copy(self)
        copied._model = self._model.with_settings(settings)
        return copied

    def rank(self, topk: int = 1, only: Filter | None = None) -> Ranking:
        """Rank the pairs. Those that the filter drops are still scored, and go in the group after `KEPT`."""
        check_topk(topk, len(self._pairs))
        groups = self._unseen.long() + self._is_dropped(only)  # 0 is seen, `KEPT` is unseen, and the next is dropped
        return self._rank(GroupedTopK(groups, KEPT + 2), topk)

    def search_filter(self, feasibility: Tensor) -> tuple[Filter, Flips, Flips]:
        """The best threshold for these pictures, and their flips without it and with it, all from one pass."""
        columns = self._of_columns(feasibility)
        levels = thresholds(columns[self._unseen])
        failed = len(levels) - torch.bucketize(columns, levels, right=True)  # how many thresholds drop each pair
        groups = torch.where(self._unseen, 1 + failed, 0)
        ranking = self._rank(GroupedTopK(groups, 1 + len(levels)), topk=1)
        sizes = groups.bincount(minlength=1 + len(levels)).tolist()
        flips = [ranking.flips()]  # by rising threshold, each of which drops one more group
        for dropped in range(len(levels), 1, -1):
            flips.append(ranking.flips(last_group=dropped - 1) if sizes[dropped] else flips[-1])
        best = best_level(flips)
        return Filter(feasibility, levels[best].item()), flips[0], flips[best]

    @torch.no_grad()
    def scores(self) -> Iterator[Tensor]:
        """Consecutive rows of [pictures, pairs]."""
        for rows in row_chunks(len(self._labels), len(self._pairs), self._model.pictures_at_once):
            scores = self._model.score(self._features[rows], self._embedded)
            yield scores + self._prior.to(scores) if isinstance(self._prior, Tensor) else scores

    @torch.no_grad()
    def sample(self, bias: float, only: Filter | None = None) -> Sample:
        """The scores with the bias and filter of prediction, for a sample that fits in memory (usually all)."""
        offsets = (bias * self._unseen).masked_fill(self._is_dropped(only), -torch.inf)
        rows = np.random.default_rng(0).permutation(len(self._labels))
        chosen = torch.tensor(rows[: max(SAMPLED_SCORES // len(self._pairs), 2)], device=self._labels.device)
        parts = chosen.split(self._model.pictures_at_once)
        scores = [self._model.score(self._features[part.tolist()], self._embedded) for part in parts]
        return Sample(torch.cat(scores) + offsets, self._labels[chosen])

    @torch.no_grad()
    def _rank(self, groups: GroupedTopK, topk: int) -> Ranking:
        try:
            return Ranking(self.scores(), self._labels, self._pairs, groups, topk)
        except InputError:
            raise DivergedError("the model's scores are not numbers") from None

    def _is_dropped(self, only: Filter | None) -> Tensor:
        if not only:
            return torch.zeros_like(self._unseen)
        return self._of_columns(only.feasibility) < only.threshold

    def _of_columns(self, table: Tensor) -> Tensor:
        """Each candidate's value in a table [states, objects]."""
        return table.to(self._pairs.device)[self._pairs.unbind(1)]


def row_chunks(rows: int, columns: int, most: int = Model.pictures_at_once) -> Iterator[slice]:
    """Slices of the rows of a score matrix, each small enough to be held, and of at most `most` rows."""
    step = min(max(SCORES_AT_ONCE // columns, 1), most)
    return (slice(start, start + step) for start in range(0, rows, step))


def check_topk(topk: int, pairs: int) -> None:
    if not 1 <= topk <= pairs:
        raise InputError(f"--topk must be from 1 to the number of candidates, {pairs}, not {topk}")


@dataclass(frozen=True)
class ValidationScores:
    """What one pass over the scores gives: the closed world, or else both open worlds and the best filter."""

    flips: dict[World, Flips]
    filter: Filter | None = None

    @cached_property
    def metrics(self) -> dict[World, Metrics]:
        return {world: compute_metrics(flips, topk=1) for world, flips in self.flips.items()}


class Validator:
    """Scores a model on validation, at its present weights. Every worker must make each call."""

    def __init__(
        self,
        model: Model[Any],
        val: Split,
        names: Primitives | None = None,
        open_world: Candidates | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`names` replace the model's own name features. `open_world` is for a caller that has embedded it already.

        `dtype` is the towers' precision. The scores are float32.
        """
        self._model = model
        self._val = val
        self._names = names
        self._open_world = open_world
        self._dtype = dtype if model.embeds_under_autocast else torch.float32
        self._features = Features(model, val, self._dtype)

    def score(self, world: World, settings: Settings | None = None) -> ValidationScores:
        """Score with the given inference settings, or else with the model's own."""
        scorer = self._scorer_in(world, settings)
        if world == "closed":
            return ValidationScores({"closed": scorer.rank().flips()})
        only, unfiltered, filtered = scorer.search_filter(self._feasibility)
        return ValidationScores({"open": unfiltered, "feasible": filtered}, only)

    def temperature(self, bias: float, settings: Settings | None = None) -> float:
        """The best open-world temperature at this bias."""
        return fit_temperature(self._scorer_in("open", settings).sample(bias))

    @cached_property
    def _closed_scorer(self) -> Scorer:
        return self._scorer(embed_candidates(self._model, self._val, "closed", self._dtype))

    @cached_property
    def _open_scorer(self) -> Scorer:
        return self._scorer(self._open_world or embed_candidates(self._model, self._val, "open", self._dtype))

    @cached_property
    def _feasibility(self) -> Tensor:
        return feasibility(self._names or self._model.name_features(), self._model.vocabulary.seen)

    def _scorer_in(self, world: World, settings: Settings | None) -> Scorer:
        scorer = self._closed_scorer if world == "closed" else self._open_scorer
        return scorer.with_settings(settings) if settings else scorer

    def _scorer(self, candidates: Candidates) -> Scorer:
        return Scorer(self._model, self._features, self._val.labels, candidates)
