"""The pairs that a saved model chooses among, and its probabilities of them and of each label."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_models.core.model import Model, embed_pairs
from czsl_models.data.dataset import USUAL_HEADERS, WORLDS, Pair, Vocabulary, World, candidates
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.listing import NamedPair
from czsl_models.data.spellings import KnownSpellings, tidy
from czsl_models.errors import InputError, suggest
from czsl_models.prompts.model import PromptedModel
from czsl_models.saved.model import SavedModel
from czsl_models.saved.probabilities import Calibrator, PairPrior, Probabilities, Scores, SetPrior
from czsl_models.saved.tagger import Tagger, appearance, familiarity
from czsl_models.saved.tagging_results import Roles, Threshold, threshold_for

Among = World | tuple[NamedPair, ...]  # the candidates: a world, or a list of pairs

MANY_PAIRS = 10_000
NEVER = 2.0  # a threshold above every probability

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CandidateSet:
    """One attribute's pairs, with a model that knows all their names."""

    model: Model[Any]
    pairs: tuple[Pair, ...]
    prior: PairPrior

    @cached_property
    @torch.no_grad()
    def embedded(self) -> Any:
        if len(self.pairs) > MANY_PAIRS and isinstance(self.model, PromptedModel):
            logger.warning(f"encoding {len(self.pairs):,} prompts can take minutes; fewer candidates are faster")
        return embed_pairs(self.model, self.pairs)


class Thresholds(NamedTuple):
    """The least probabilities that are accepted at one precision. Where none reaches it, there is `NEVER`."""

    answers: list[float]  # for each column, and last for the overall answer
    names: dict[int, list[float]]  # for each name of a set, by its column


class Choices(NamedTuple):
    """A saved model's answers for a batch, as tensors."""

    probabilities: Probabilities
    familiarity: Tensor | None  # [batch], below zero for an unfamiliar picture; None if the model cannot tell

    @property
    def unfamiliar(self) -> Tensor | None:
        return None if self.familiarity is None else self.familiarity < 0

    def accepted(self, thresholds: Sequence[float]) -> Tensor:
        """[batch, columns + 1], the last for the overall answer."""
        confidences = [*(column.confidence for column in self.probabilities.columns), self.probabilities.overall]
        stacked = torch.stack([confidence.double() for confidence in confidences], 1)
        return self._if_familiar(stacked >= stacked.new_tensor(thresholds))

    def accepted_names(self, column: int, thresholds: Sequence[float]) -> Tensor:
        """[batch, names]: the names in a set's answer that pass their own threshold."""
        probabilities, chosen, _ = self.probabilities.columns[column]
        return self._if_familiar(chosen & (probabilities >= probabilities.new_tensor(thresholds)))

    def _if_familiar(self, is_sure: Tensor) -> Tensor:
        unfamiliar = self.unfamiliar
        return is_sure if unfamiliar is None else is_sure & ~unfamiliar[:, None]


class Chooser:
    """Turns a saved model's features of pictures into answers, among some candidates.

    Attributes:
        first: The candidates of the first attribute, which is the only one of a model from an experiment.
        columns: Those in which it answers.
        candidates: The positions in `first.pairs` of those that can be an answer.
        has_every_pair: Whether all states compete with all objects, as the thresholds for a precision assume.
    """

    def __init__(self, saved: SavedModel, among: Among) -> None:
        tagger = saved.tagger
        device = saved.model.device
        self.has_every_pair = among in ("open", "feasible")
        if tagger and not (self.has_every_pair or _is_one_pair(tagger.rules.columns)):
            raise InputError("this model's labels are not one state and one object, so all their names always compete")
        self.first = _first_attribute(saved, among)
        self.columns = _with_names(columns_of(saved), self.first.model.vocabulary)
        self.roles = Roles.of(self.columns)
        self._tagger = tagger
        self._seen = set(saved.model.vocabulary.seen)
        self._attributes = [self.first, *_further_attributes(tagger)] if tagger else [self.first]
        self._set_heads = [head.to(device) for head in tagger.sets] if tagger else []
        self._references = [tagger.references.to(device), tagger.blanks.to(device)] if tagger else []
        self._calibrator = self._make_calibrator(device)
        self.candidates = self._possible_pairs()

    def _make_calibrator(self, device: torch.device) -> Calibrator:
        sizes = [len(column.names) for column in self.columns]
        priors = [attribute.prior for attribute in self._attributes]
        tagger = self._tagger
        if not tagger:
            return Calibrator(self.roles, sizes, priors)
        set_priors = [SetPrior.of(calibration, device) for calibration in tagger.rules.sets]
        applies = {}
        if self.has_every_pair:  # a user who lists the candidates says that they exist
            applies = {column: objects.to(device) for column, objects in tagger.counts.applies(self.roles).items()}
        return Calibrator(self.roles, sizes, priors, set_priors, applies)

    def _possible_pairs(self) -> Tensor:
        """Those that no filter rules out. The first pair of an object that has no state stands for all its pairs."""
        prior = self.first.prior
        is_first_state = prior.pairs[:, 0] == 0
        is_possible = prior.offsets.isfinite() & (self._calibrator.has_state | is_first_state)
        if self.roles.object is None:  # a model of sets alone
            is_possible[:] = False
        return is_possible.nonzero()[:, 0]

    def of_inputs(self, inputs: Tensor, features: Tensor) -> Choices:
        """The answers for a batch, from the inputs and features that `embed_pictures` gives."""
        of_pairs = [attribute.model.score(features, attribute.embedded) for attribute in self._attributes]
        of_sets = [head.scores(features) for head in self._set_heads]
        return Choices(self._calibrator(Scores(of_pairs, of_sets)), self._familiarity(inputs, features))

    def candidate(self, position: int) -> tuple[str | None, str, bool]:
        """A candidate's state and object, and whether training showed them so. An object may have no state."""
        names = self.first.model.vocabulary
        state, obj = self.first.pairs[position]
        if not (self.roles.attributes and self._calibrator.has_state[position]):
            return None, names.objects[obj], True
        return names.states[state], names.objects[obj], (state, obj) in self._seen

    def _familiarity(self, inputs: Tensor, features: Tensor) -> Tensor | None:
        if not self._tagger or self._tagger.rules.least_cosine is None:
            return None
        references, blanks = self._references
        pictures = appearance(self.first.model, inputs, features)
        return familiarity(pictures, references, blanks, self._tagger.rules.least_cosine)

    def thresholds(self, precision: float) -> Thresholds:
        if isinstance(precision, bool) or not isinstance(precision, Real) or not 0 < precision <= 1:
            raise InputError(f"the precision is a share above 0 and up to 1, such as 0.95, and not {precision!r}")
        if not self._tagger:
            raise InputError(
                "this model has no thresholds for a precision. Refit it with `czsl refit RUN`, which sets them."
            )
        if not self.has_every_pair:
            raise InputError("the thresholds for a precision hold only if every pair competes. Name no candidates.")

        def lowest(rising: list[Threshold]) -> float:
            threshold = threshold_for(rising, 100 * precision)
            return threshold.probability if threshold else NEVER

        rules = self._tagger.rules
        of_sets = zip(self.roles.sets, rules.name_thresholds, strict=True)
        of_names = {column: list(map(lowest, of_set)) for column, of_set in of_sets}
        return Thresholds(list(map(lowest, rules.thresholds)), of_names)

    def warn_of_unreached(self, precision: float) -> None:
        thresholds = self.thresholds(precision)
        *of_columns, of_overall = thresholds.answers
        named = zip(self.columns, of_columns, strict=True)
        unreached = [repr(column.header) for column, threshold in named if threshold == NEVER]
        for number, of_names in thresholds.names.items():
            if NEVER in of_names:
                unreached.append(f"{of_names.count(NEVER)} of the single names in {self.columns[number].header!r}")
        if of_overall == NEVER and len(self.columns) > 1:
            unreached.append("the pair" if self.roles.attributes else "all labels together")
        if unreached:
            logger.warning(
                f"no threshold reaches a precision of {100 * precision:g}% for {' or '.join(unreached)}, "
                "so no such answer is accepted"
            )


def checked_scores(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise InputError("the model's scores are not numbers, so its weights are damaged. Copy it again.")
    return scores


def _is_one_pair(columns: Sequence[ColumnInfo]) -> bool:
    return len(columns) == 2 and not Roles.of(columns).sets


def columns_of(saved: SavedModel) -> list[ColumnInfo]:
    """The columns in which a model answers. One from an experiment has a state and an object."""
    if saved.tagger and saved.tagger.rules.columns:
        return saved.tagger.rules.columns
    unnamed = [ColumnInfo(header=header, kind="one", names=()) for header in USUAL_HEADERS]
    return _with_names(unnamed, saved.model.vocabulary)


def _with_names(columns: list[ColumnInfo], names: Vocabulary) -> list[ColumnInfo]:
    """Give a state and an object column these names, to which listed candidates may have added."""
    if not _is_one_pair(columns):
        return columns
    return [replace(columns[0], names=names.states), replace(columns[1], names=names.objects)]


def _first_attribute(saved: SavedModel, among: Among) -> CandidateSet:
    if isinstance(among, str):
        model = saved.model
        pairs = _world(saved, among)
        bias = saved.bias_in(among)
    else:
        model, pairs = _listed(saved, among)
        bias = saved.bias_in("closed")
    seen = set(model.vocabulary.seen)
    is_unseen = torch.tensor([pair not in seen for pair in pairs])
    offsets = is_unseen.double() * bias + saved.prior(pairs)
    if among == "feasible" and saved.filter:
        offsets[saved.filter.feasibility.flatten().cpu() < saved.filter.threshold] = -torch.inf
    vote = saved.tagger.rules.calibrations[0].vote if saved.tagger else 1.0
    prior = PairPrior(torch.tensor(pairs), offsets, saved.temperature, vote)
    return CandidateSet(model, tuple(pairs), prior.to(model.device))


def _further_attributes(tagger: Tagger) -> list[CandidateSet]:
    """In each, every state competes with every object."""
    attributes = []
    further = zip(tagger.others, tagger.counts.pairs[1:], tagger.rules.calibrations[1:], strict=True)
    for model, counts, calibration in further:
        grid = model.vocabulary.grid()
        prior = PairPrior.of(counts, torch.tensor(grid), calibration)
        attributes.append(CandidateSet(model, tuple(grid), prior.to(model.device)))
    return attributes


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
    """A model that knows the names of some listed pairs, and those pairs in its vocabulary."""
    model = saved.model
    known = model.vocabulary
    state_for, object_for = KnownSpellings(known.states), KnownSpellings(known.objects)
    named = tuple(dict.fromkeys((state_for[state], object_for[obj]) for state, obj in named))
    new_states = sorted({state for state, _ in named} - set(known.states))
    new_objects = sorted({obj for _, obj in named} - set(known.objects))
    if new_states or new_objects:
        model = model.with_names(new_states, new_objects)
        listed = ", ".join(map(repr, [*new_states, *new_objects][:10]))
        logger.warning(f"the model was not trained on {listed}, and reads them as words")
    state_position = {name: position for position, name in enumerate(model.vocabulary.states)}
    object_position = {name: position for position, name in enumerate(model.vocabulary.objects)}
    return model, [(state_position[state], object_position[obj]) for state, obj in named]


def as_pairs(listed: Iterable[NamedPair]) -> tuple[NamedPair, ...]:
    """Check a user's list of candidates, and drop any repeats."""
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
