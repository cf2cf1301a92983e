"""Models that are each trained without some of the pictures, and what they say of those."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from czsl_models.core.devices import send
from czsl_models.core.inputs import chunks
from czsl_models.core.labels import Labels
from czsl_models.core.model import Model, build_model, embed_inputs, embed_pairs
from czsl_models.core.precision import without_tf32
from czsl_models.core.settings import Settings
from czsl_models.core.tagger import Counts, appearance, nearest_cosine, offsets, reference_means
from czsl_models.core.tagging_results import NO_SHOTS, Calibration, Shots
from czsl_models.data.dataset import Dataset, Split, Vocabulary
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.folds import picture_folds, subset
from czsl_models.errors import DivergedError
from czsl_models.evaluation.scoring import Features, row_chunks
from czsl_models.io.checksums import digest
from czsl_models.io.progress import Advance, progress
from czsl_models.tagging.shots import keep_shots_together, with_shots_grouped
from czsl_models.training.loop import train_without_validation

FOLDS, FEWEST_FOLDS, PAIR_FOLDS = 10, 3, 5
FEWEST_PICTURES = 20
ENOUGH_PICTURES = 10_000  # once so many have been held out, no further fold is trained
ENOUGH_NEW = 30  # held-out pictures of new pairs. With fewer, folds of pairs are added
MOST_SUMMARISED = 2048  # pictures, from which the references are made


@dataclass(frozen=True)
class Part:
    """One fold's rows."""

    train: list[int]
    held_out: list[int]
    is_of_pairs: bool = False  # whole pairs are held out, so its pictures are not like those that will come


def plan_folds(data: Dataset, seed: int, shots: Shots = NO_SHOTS) -> list[Part]:
    """Folds of pictures, and then any folds of pairs. There are none if the pictures or their groups are too few."""
    pictures = with_shots_grouped(data, shots).splits["train"]
    folds = keep_shots_together(picture_folds(data.splits["train"], FOLDS, seed), pictures)
    if len(pictures) < FEWEST_PICTURES or len(folds) < FEWEST_FOLDS:
        return []
    attributes = [Labels.of(*of_attribute(data, at)) for at in range(len(data.headers) - 1)]

    def usable(parts: Iterable[Part]) -> list[Part]:
        kept: list[Part] = []
        for part in parts:
            is_needed = sum(len(each.held_out) for each in kept) < ENOUGH_PICTURES
            kept += [part] * (is_needed and all(each.is_complete[part.train].any() for each in attributes))
        return kept

    parts, first = usable(Part(sorted(set(range(len(pictures))) - set(rows)), rows) for rows in folds), attributes[0]
    if not any(first.is_complete[part.held_out].any() for part in parts):
        return []
    new = sum(int(is_new_pair(first.take(each.held_out), Counts.of(first.take(each.train))).sum()) for each in parts)
    return parts + (usable(_pair_folds(pictures, folds, seed)) if new < ENOUGH_NEW else [])


def _pair_folds(pictures: Split, folds: list[list[int]], seed: int) -> Iterator[Part]:
    """Each trains without a fifth of the pairs. It holds out their pictures, and one fold to set those against.

    No group is on both sides. So most groups that also show other pairs stay in train, without those pictures.
    """
    number = dict(zip(pictures.pairs, np.random.default_rng(seed).permutation(len(pictures.pairs)), strict=True))
    groups = list(map(set, linked(pictures.digests, pictures.groups, pictures.originals)))
    for fold in range(min(PAIR_FOLDS, len(number))):
        of_pairs = {
            row for row, label in enumerate(pictures.labels) if label in number and number[label] % PAIR_FOLDS == fold
        }
        held_out, mixed = set(folds[fold % len(folds)]), set(folds[(fold + PAIR_FOLDS) % len(folds)])
        held_out.update(*(rows for rows in groups if rows <= of_pairs or (rows & of_pairs and rows <= mixed)))
        yield Part(sorted(set(range(len(pictures))) - held_out - of_pairs), sorted(held_out), is_of_pairs=True)


def folds_fingerprint(data: Dataset, seed: int) -> str:
    """Of all that decides the folds, beside the pictures and their labels."""
    pictures = data.splits["train"]
    groups = linked(pictures.digests, pictures.groups, pictures.originals)
    return digest(ascii([seed, [[pictures.digests[row] for row in rows] for rows in groups]]).encode())


def of_attribute(data: Dataset, attribute: int, rows: list[int] | None = None) -> tuple[Split, Vocabulary]:
    """The pictures with this attribute as their state, and the vocabulary of a model that trains on them."""
    pictures = (data.splits["train"] if rows is None else subset(data.splits["train"], rows)).of_attribute(attribute)
    return pictures, Vocabulary(data.names[attribute], data.vocabulary.objects, pictures.pairs)


def has_new_name(labels: Labels, counts: Counts) -> Tensor:
    """Whether a picture has a label of which training showed no value."""
    states, objects = (own.any(1) & (own @ known == 0) for own, known in zip(labels, counts[:2], strict=True))
    return states | objects


def is_new_pair(labels: Labels, counts: Counts) -> Tensor:
    """Whether training showed a picture's names, but not together."""
    is_unseen = ((labels.states @ counts.pairs) * labels.objects).sum(1) == 0
    return labels.is_complete & is_unseen & ~has_new_name(labels, counts)


@dataclass(frozen=True)
class Trained:
    """A model for each attribute, trained on the same pictures."""

    models: list[Model[Any]]
    counts: list[Counts]
    references: Tensor

    @classmethod
    def on(
        cls, settings: Settings, data: Dataset, rows: list[int] | None, device: torch.device, advance: Advance
    ) -> Self:
        models, counts = [], []
        for attribute in range(len(data.headers) - 1):
            pictures, names = of_attribute(data, attribute, rows)
            models.append(train_without_validation(build_model(settings, names, device), pictures))
            counts.append(Counts.of(Labels.of(pictures, names)))
            advance(1)
        sample = _sample(pictures)
        groups = linked(sample.digests, sample.groups, sample.originals)
        return cls(models, counts, reference_means(appearances(models[0], sample), groups))


class Fold:
    """A fold's models, with its held-out pictures. Its candidates are all pairs of the names that it trained on."""

    def __init__(self, settings: Settings, data: Dataset, part: Part, device: torch.device, advance: Advance) -> None:
        with _without_warnings():  # the model that is shipped gives them once
            trained = Trained.on(settings, data, part.train, device, advance)
        self.part, self.models, self.counts = part, trained.models, trained.counts
        self._pictures = subset(data.splits["train"], part.held_out)
        self.labels = [Labels.of(*of_attribute(data, at, part.held_out)) for at in range(len(self.models))]
        self.pairs = [torch.cartesian_prod(*(own.nonzero()[:, 0] for own in each[:2])) for each in self.counts]
        self.cosines = nearest_cosine(appearances(self.models[0], self._pictures), trained.references)

    def scorer(self, attribute: int) -> Callable[[Settings, list[int]], Tensor]:
        """A function from inference settings and held-out rows to scores. It holds the embedded candidates."""
        model, features = self.models[attribute], Features(self.models[0], self._pictures)
        with torch.no_grad():
            candidates = embed_pairs(model, list(map(tuple, self.pairs[attribute].tolist())))

        @torch.no_grad()
        def scores(settings: Settings, rows: list[int]) -> Tensor:
            own = model.with_settings(model.settings.model_copy(update={"model": settings.model}))
            found = torch.cat([own.score(features[rows[each]], candidates).cpu() for each in self._chunks(len(rows))])
            if found.isnan().any():
                raise DivergedError("the model's scores are not numbers")
            return found

        return scores

    def log_probabilities(
        self, settings: Settings, calibrations: Sequence[Calibration]
    ) -> Iterator[tuple[slice, list[Tensor]]]:
        """Chunks of the held-out rows, with each attribute's own calibrated [pictures, pairs]."""
        scorers = list(map(self.scorer, range(len(self.models))))
        each = list(zip(scorers, map(offsets, self.counts, self.pairs, calibrations), calibrations, strict=True))
        for chunk in self._chunks(len(self._pictures)):
            rows = list(range(len(self._pictures))[chunk])
            yield (
                chunk,
                [((score(settings, rows) + added) / own.temperature).log_softmax(1) for score, added, own in each],
            )

    def _chunks(self, rows: int) -> Iterator[slice]:
        return row_chunks(rows, 4 * sum(map(len, self.pairs)), self.models[0].pictures_at_once)


@torch.no_grad()
@without_tf32()
def appearances(model: Model[Any], pictures: Split) -> Tensor:
    inputs = (send(chunk, model.device) for _, chunk in chunks(model.inputs(pictures)))
    return torch.cat([appearance(model, each, embed_inputs(model, each)).cpu() for each in inputs])


def _sample(pictures: Split) -> Split:
    """At most `MOST_SUMMARISED` pictures. Each pair gives one before any gives two, so that rare ones stay familiar."""
    taken: Counter[object] = Counter()
    order: list[tuple[int, int, int]] = []
    for row in sorted(range(len(pictures)), key=pictures.digests.__getitem__):
        taken[pictures.labels[row]] += 1
        order.append((taken[pictures.labels[row]], len(order), row))
    return subset(pictures, [row for *_, row in sorted(order)[:MOST_SUMMARISED]])


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Progress is still logged."""
    logger, of_progress = logging.getLogger("czsl_models"), logging.getLogger(progress.__module__)
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(of_progress.setLevel, of_progress.level)
        of_progress.setLevel(of_progress.getEffectiveLevel())
        logger.setLevel(logging.ERROR)
        yield
