"""The pairs that a saved model chooses among, and its probabilities of them and of each label."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_models.core.model import Model, embed_pairs
from czsl_models.core.saving import SavedModel
from czsl_models.core.tagger import (
    appearance,
    familiarity,
    label_probabilities,
    merge_stateless_pairs,
    offsets,
    with_shared_object,
)
from czsl_models.core.tagging_results import threshold_for
from czsl_models.data.dataset import USUAL_HEADERS, WORLDS, Pair, World, candidates
from czsl_models.data.listing import NamedPair
from czsl_models.data.readers.names import tidy
from czsl_models.data.readers.spellings import KnownSpellings
from czsl_models.errors import InputError, suggest
from czsl_models.prompts.model import PromptedModel

Among = World | tuple[NamedPair, ...]

MANY_PAIRS = 10_000
NEVER = 2.0  # a threshold above every probability

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CandidateSet:
    """One attribute's pairs, with a model that knows all their names."""

    model: Model[Any]
    pairs: tuple[Pair, ...]
    unseen: Tensor  # [pairs]
    offsets: Tensor  # [pairs]: the bias and any prior, or minus infinity for a pair that the filter drops
    temperature: float

    @cached_property
    @torch.no_grad()
    def embedded(self) -> Any:
        if len(self.pairs) > MANY_PAIRS and isinstance(self.model, PromptedModel):
            logger.warning(f"encoding {len(self.pairs):,} prompts can take minutes; fewer candidates are faster")
        return embed_pairs(self.model, self.pairs)

    def log_probabilities(self, features: Tensor) -> Tensor:
        scores = self.model.score(features, self.embedded) + self.offsets
        return (scores / self.temperature).log_softmax(1)


class Probabilities(NamedTuple):
    log_of_pairs: Tensor  # [batch, pairs], of the first attribute
    best_pair: Tensor  # [batch], its probability; zero if it has no state
    labels: list[Tensor]  # for each header, [batch, names]; all zero where there is no answer
    familiarity: Tensor | None  # [batch]; None if the model cannot tell

    @property
    def unfamiliar(self) -> Tensor | None:
        return None if self.familiarity is None else self.familiarity < 0

    def accepted(self, thresholds: list[float]) -> Tensor:
        """[batch, headers + 1], the last for the pair."""
        best = torch.stack([*(of_names.amax(1) for of_names in self.labels), self.best_pair], 1)
        is_sure = best >= best.new_tensor(thresholds)
        unfamiliar = self.unfamiliar
        return is_sure if unfamiliar is None else is_sure & ~unfamiliar[:, None]


class Chooser:
    """A saved model with its candidates."""

    def __init__(self, saved: SavedModel, among: Among) -> None:
        self._tagger = tagger = saved.tagger
        self.has_every_pair = among in ("open", "feasible")
        if tagger and tagger.others and not self.has_every_pair:
            raise InputError("this model has several attributes, so it always chooses among all their names")
        self.first = _first_attribute(saved, among)
        self._sets = [self.first]
        if tagger:
            for model, counts, own in zip(tagger.others, tagger.counts[1:], tagger.rules.calibrations[1:], strict=True):
                grid = model.vocabulary.grid()
                added = offsets(counts, torch.tensor(grid), own).to(model.device)
                self._sets.append(CandidateSet(model, tuple(grid), _unseen(model, grid), added, own.temperature))
        self.headers = tuple(tagger.rules.headers) if tagger else USUAL_HEADERS
        self.names = [*(each.model.vocabulary.states for each in self._sets), self.first.model.vocabulary.objects]
        self._votes = [each.vote for each in tagger.rules.calibrations] if tagger else []
        self._pairs = [torch.tensor(each.pairs, device=each.model.device) for each in self._sets]
        self._references = (
            [each.to(saved.model.device) for each in (tagger.references, tagger.blanks)] if tagger else []
        )
        # Whoever lists the candidates says that they exist, so only the open world has objects that lack an attribute.
        self._has_attribute = _has_attribute(saved) if self.has_every_pair else []
        states, objects = self._pairs[0].T
        self._has_state = self._has_attribute[0][objects] if self._has_attribute else torch.ones_like(states).bool()
        is_candidate = self.first.offsets.isfinite() & (self._has_state | (states == 0))
        self.columns = is_candidate.nonzero()[:, 0]  # of the pairs that are neither filtered out nor merged

    def of_inputs(self, inputs: Tensor, features: Tensor) -> Probabilities:
        """From what `embed_pictures` gives."""
        separate = [candidate_set.log_probabilities(features) for candidate_set in self._sets]
        shared = with_shared_object(separate, len(self.names[-1]), self._votes)
        labels = label_probabilities(shared, self._pairs, list(map(len, self.names)), self._has_attribute)
        log_of_pairs = merge_stateless_pairs(shared[0], self._has_attribute[0]) if self._has_attribute else shared[0]
        best, column = log_of_pairs.max(1)
        best_pair = best.exp() * self._has_state[column]
        return Probabilities(log_of_pairs, best_pair, labels, self._familiarity(inputs, features))

    def candidate(self, column: int) -> tuple[str | None, str, bool]:
        """A column's state and object, and whether training showed them so. An object may have no state."""
        state, obj = self.first.pairs[column]
        if not self._has_state[column]:
            return None, self.names[-1][obj], True
        return self.names[0][state], self.names[-1][obj], not self.first.unseen[column]

    def _familiarity(self, inputs: Tensor, features: Tensor) -> Tensor | None:
        if not self._tagger or self._tagger.rules.least_cosine is None:
            return None
        references, blanks = self._references
        pictures = appearance(self.first.model, inputs, features)
        return familiarity(pictures, references, blanks, self._tagger.rules.least_cosine)

    def thresholds(self, precision: float) -> list[float]:
        """For each header, and last for the pair. Where none reaches the precision, it is one that no answer meets."""
        if isinstance(precision, bool) or not isinstance(precision, Real) or not 0 < precision <= 1:
            raise InputError(f"the precision is a share above 0 and up to 1, such as 0.95, and not {precision!r}")
        if not self._tagger:
            raise InputError(
                "this model has no thresholds for a precision. Refit it with `czsl refit RUN`, which sets them."
            )
        if not self.has_every_pair:
            raise InputError("the thresholds for a precision hold only if every pair competes. Name no candidates.")
        found = [threshold_for(each, 100 * precision) for each in self._tagger.rules.thresholds]
        return [each.probability if each else NEVER for each in found]

    def warn_of_unreached(self, precision: float) -> None:
        named = zip([*map(repr, self.headers), "the pair"], self.thresholds(precision), strict=True)
        if unreached := [name for name, threshold in named if threshold == NEVER]:
            logger.warning(
                f"no threshold reaches a precision of {100 * precision:g}% for {' or '.join(unreached)}, "
                "so no such answer is accepted"
            )


def checked_scores(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise InputError("the model's scores are not numbers, so its weights are damaged. Copy it again.")
    return scores


def _has_attribute(saved: SavedModel) -> list[Tensor]:
    """For each attribute, the objects that have it. The list is empty if every object has every attribute."""
    masks = [counts.has_attribute.to(saved.model.device) for counts in saved.tagger.counts] if saved.tagger else []
    return [] if all(mask.all() for mask in masks) else masks


def _first_attribute(saved: SavedModel, among: Among) -> CandidateSet:
    model, pairs = (saved.model, _world(saved, among)) if isinstance(among, str) else _listed(saved, among)
    unseen = _unseen(model, pairs)
    added = unseen.double() * saved.bias_in(among if isinstance(among, str) else "closed") + saved.prior(pairs)
    if among == "feasible" and saved.filter:
        added[saved.filter.feasibility.flatten().cpu() < saved.filter.threshold] = -torch.inf
    return CandidateSet(model, tuple(pairs), unseen, added.to(model.device), saved.temperature)


def _unseen(model: Model[Any], pairs: list[Pair]) -> Tensor:
    seen = set(model.vocabulary.seen)
    return torch.tensor([pair not in seen for pair in pairs])


def _world(saved: SavedModel, world: World) -> list[Pair]:
    if world not in WORLDS:
        raise InputError(f"there is no world {world!r}. {suggest(world, WORLDS)}")
    if world == "closed" and saved.closed_pairs is None:
        raise InputError("this model does not record its closed world. List the pairs, as with --pairs FILE.")
    if world != "closed" and "open" not in saved.bias:
        logger.warning(
            "this model was not among its run's --top trials, so every pair competes, at the closed world's bias"
        )
    return candidates(saved.model.vocabulary, saved.closed_pairs or (), world)


def _listed(saved: SavedModel, named: tuple[NamedPair, ...]) -> tuple[Model[Any], list[Pair]]:
    known = saved.model.vocabulary
    state_for, object_for = KnownSpellings(known.states), KnownSpellings(known.objects)
    named = tuple(dict.fromkeys((state_for[state], object_for[obj]) for state, obj in named))
    states, objects = zip(*named, strict=True)
    new = sorted(set(states) - set(known.states)), sorted(set(objects) - set(known.objects))
    model = saved.model.with_names(*new) if any(new) else saved.model
    if any(new):
        listed = ", ".join(map(repr, [*new[0], *new[1]][:10]))
        logger.warning(f"the model was not trained on {listed}, and reads them as words")
    state_at, object_at = (
        {name: place for place, name in enumerate(names)}
        for names in (model.vocabulary.states, model.vocabulary.objects)
    )
    return model, [(state_at[state], object_at[obj]) for state, obj in named]


def as_pairs(listed: Iterable[NamedPair]) -> tuple[NamedPair, ...]:
    if not _is_list(listed):
        raise InputError(f"the candidates must be a world or a list of (state, object) pairs, not {listed!r}")
    pairs: list[Any] = [tuple(pair) if _is_list(pair) else pair for pair in listed]
    for pair in pairs or [()]:
        if not (_is_list(pair) and len(pair) == 2 and all(isinstance(name, str) and tidy(name) for name in pair)):
            raise InputError(f"the candidates must be one or more (state, object) pairs of names, not {pair!r}")
    return tuple(dict.fromkeys(pairs))


def _is_list(value: object) -> bool:
    """Text is not one, and nor is a mapping, which would give only its keys."""
    return np.iterable(value) and not isinstance(value, str | bytes | Mapping)
