"""Folds of a table: which pictures each holds out, and the scores that its models give them."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from czsl_models.core.devices import CPU
from czsl_models.core.model import Model, embed_pairs
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Split
from czsl_models.data.label_table import LabelTable
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.folds import picture_folds
from czsl_models.errors import DivergedError
from czsl_models.evaluation.scoring import row_chunks
from czsl_models.io.progress import progress
from czsl_models.saved.probabilities import LabelCounts, is_complete
from czsl_models.saved.tagger import nearest_cosine
from czsl_models.saved.tagging_results import NO_SHOTS, Roles, Shots
from czsl_models.tagging.shots import keep_shots_together, label_codes, with_shots_grouped
from czsl_models.tagging.training import (
    Trained,
    count_labels,
    embed,
    first_pairs,
    has_listed_names,
    labelled_pictures,
    pair_labels,
)

FORMAT_VERSION = 1  # of a fold's file
FOLDS = 10  # of pictures
FEWEST_FOLDS = 3
PAIR_FOLDS = 5
FEWEST_PICTURES = 20  # for a promise
GROWTH_SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the pictures, on which further models are trained
FEWEST_FOR_GROWTH = 10  # pictures to train such a model on
FEWEST_NEW = 30  # held-out pictures of new pairs. With fewer, folds of pairs are added
# No further fold is made once so many pictures are held out. A thousand give the promise to within three points.
ENOUGH_PICTURES = 10_000
ENOUGH_IF_TRAINED = 1_000
ENOUGH_NEW_IF_TRAINED = 100  # pictures of new pairs
MOST_SCORES = 1 << 27  # that the files of one model's folds of pictures hold, unless a thousand pictures have more
LOWEST_SCORE = -1e4  # beneath a picture's best, in place of minus infinity
NEAREST = 3  # training pictures that are recorded for each held-out one


class FoldRows(NamedTuple):
    train: list[int]
    held_out: list[int]
    is_of_pairs: bool = False  # whole pairs are held out, so its pictures are not like those that will come


def plan_folds(
    table: LabelTable,
    seed: int = 0,
    shots: Shots = NO_SHOTS,
    *,
    pair_folds: int | None = PAIR_FOLDS,
    variants: int = 1,
    is_trained: bool = False,
    every_picture: bool = False,
) -> list[FoldRows]:
    """Folds of pictures, and then any folds of pairs. There are none if the pictures or their groups are too few.

    Args:
        table: The pictures and their labels.
        seed: It decides the folds, together with the pictures' bytes. Their order does not.
        shots: These stay in one fold, as the table's groups do.
        pair_folds: How many folds of pairs are added if the folds of pictures hold too few new pairs.
        variants: How many sets of scores each fold will hold.
        is_trained: Whether the model takes training steps. Such a model gets as few folds as its promise needs.
        every_picture: Whether to hold out each picture of a large table, and not only those that a promise needs.
    """
    if labels_needed(table):
        return []
    grouped = _stratified(with_shots_grouped(table, shots))
    tenths = keep_shots_together(picture_folds(_stratified(table), FOLDS, seed), grouped)
    if len(tenths) < FEWEST_FOLDS:
        return []
    counts = count_labels(table)
    enough = len(table) if every_picture else _enough_pictures(counts, variants, is_trained)
    folds = _usable(table, _holding_out(tenths, len(table), is_trained), enough)
    if not _can_promise(table, folds):
        return []

    if not (pair_folds and Roles.of(table.columns).attributes):
        return folds
    if is_trained and not counts.pairs[0].lacking_share:  # no picture to come can be of a new pair
        return folds
    new = sum(_new_pair_pictures(table, fold) for fold in folds)
    if new >= FEWEST_NEW:
        return folds
    for fold in _usable(table, _pair_folds(grouped, tenths, pair_folds, seed), enough):
        if is_trained and new >= ENOUGH_NEW_IF_TRAINED:
            break
        folds.append(fold)
        new += _new_pair_pictures(table, fold)
    return folds


def _enough_pictures(counts: LabelCounts, variants: int, is_trained: bool) -> int:
    """How many pictures need to be held out. They are fewer if each has many scores to store."""
    if is_trained:
        return ENOUGH_IF_TRAINED
    scores_of_a_picture = variants * sum(of_attribute.pairs.numel() for of_attribute in counts.pairs)
    return min(max(MOST_SCORES // scores_of_a_picture, ENOUGH_IF_TRAINED), ENOUGH_PICTURES)


def _holding_out(tenths: list[list[int]], pictures: int, is_trained: bool) -> Iterator[FoldRows]:
    """A fold for each tenth of the pictures. A model that takes training steps gets one for each fifth."""
    step = 2 if is_trained and len(tenths) >= 2 * FEWEST_FOLDS else 1
    for start in range(0, len(tenths), step):
        held_out = list(chain(*tenths[start : start + step]))
        yield FoldRows(sorted(set(range(pictures)).difference(held_out)), held_out)


def _can_promise(table: LabelTable, folds: Sequence[FoldRows]) -> bool:
    """Whether any held-out picture has all the labels of the overall answer, and was not chosen by a model."""
    overall = Roles.of(table.columns).overall
    is_measured = torch.stack([labelled_pictures(table.columns[column]) for column in overall]).all(0)
    is_measured[list(table.chosen)] = False
    return any(is_measured[fold.held_out].any() for fold in folds)


def _new_pair_pictures(table: LabelTable, fold: FoldRows) -> int:
    """How many of a fold's held-out pictures are of a new pair, in the first attribute."""
    labels = pair_labels(table.take(fold.held_out), Roles.of(table.columns).attributes[0])
    return int(count_labels(table.take(fold.train)).pairs[0].is_new_pair(labels).sum())


def labels_needed(table: LabelTable) -> int:
    """How many more labels a promise needs. Those of pictures that a model chose do not count."""
    return max(FEWEST_PICTURES - len(table) + len(table.chosen), 0)


def plan_growth(table: LabelTable, seed: int = 0) -> list[FoldRows]:
    """Folds that train on growing parts of a table, to show what more labels would gain.

    Each part consists of whole groups, and includes the parts before it.
    """
    pictures = table.pictures
    groups = linked(pictures.digests, pictures.groups, pictures.originals)
    shuffled = [groups[number] for number in np.random.default_rng(seed).permutation(len(groups))]
    shuffled.sort(key=lambda rows: not table.chosen.issuperset(rows))  # the others are kept to test on
    ends = np.cumsum(list(map(len, shuffled)))
    folds = []
    for count in np.unique(np.searchsorted(ends, np.multiply(GROWTH_SHARES, len(table))) + 1):
        train = sorted(chain(*shuffled[:count]))
        others = [row for row in chain(*reversed(shuffled[count:])) if row not in table.chosen]
        if len(train) >= FEWEST_FOR_GROWTH and others:
            folds += _usable(table, [FoldRows(train, others)], ENOUGH_IF_TRAINED)
    return folds


def _stratified(table: LabelTable) -> Split:
    """The pictures, each with the label that is to be spread evenly over the folds."""
    roles = Roles.of(table.columns)
    if roles.attributes:
        return first_pairs(table)[0]
    return table.pictures.labelled([(codes[0], codes[-1]) for codes in label_codes(table).tolist()])


def _usable(table: LabelTable, folds: Iterable[FoldRows], enough: int) -> list[FoldRows]:
    """The folds whose training pictures have a label in every column, until they hold out `enough` pictures."""
    roles = Roles.of(table.columns)
    labelled = []  # for each model and each set, the pictures that it can learn from
    if not has_listed_names(table):  # a model that starts from the names needs none
        labelled += [is_complete(pair_labels(table, column)) for column in roles.states]
        labelled += [labelled_pictures(table.columns[column]) for column in roles.sets]
    usable: list[FoldRows] = []
    room = enough
    for fold in folds:
        if room > 0 and all(is_labelled[fold.train].any() for is_labelled in labelled):
            usable.append(fold._replace(held_out=fold.held_out[:enough]))
            room -= len(fold.held_out)
    return usable


def _pair_folds(pictures: Split, tenths: list[list[int]], count: int, seed: int) -> Iterator[FoldRows]:
    """Each fold trains without a share of the pairs. It holds out their pictures, and a tenth of all to compare with.

    No group may be on both sides. A group that also shows other pairs is held out only if it lies in a second tenth.
    Otherwise it stays in train, without its pictures of the held-out pairs.
    """
    order = np.random.default_rng(seed).permutation(len(pictures.pairs))
    fold_of_pair = dict(zip(pictures.pairs, order % count, strict=True))
    groups = list(map(set, linked(pictures.digests, pictures.groups, pictures.originals)))
    for fold in range(min(count, len(pictures.pairs))):
        of_pairs = {row for row, label in enumerate(pictures.labels) if fold_of_pair.get(label) == fold}
        held_out = set(tenths[fold % len(tenths)])
        second_tenth = set(tenths[(fold + count) % len(tenths)])
        for group in groups:
            if group <= of_pairs or (group & of_pairs and group <= second_tenth):
                held_out |= group
        train = sorted(set(range(len(pictures))) - held_out - of_pairs)
        yield FoldRows(train, sorted(held_out, key=lambda row: pictures.digests[row]), is_of_pairs=True)


@dataclass(frozen=True)
class ScoredFold:
    """The scores of a fold's held-out pictures. Its candidates are all pairs of the names that it trained on."""

    table: LabelTable
    rows: FoldRows
    tensors: dict[str, Tensor]  # each has a row for each held-out picture

    @classmethod
    def read(cls, content: bytes, table: LabelTable, rows: FoldRows) -> Self | None:
        """None if the file is damaged, or is of other pictures."""
        try:
            tensors = load(content)
            is_sound = torch.equal(tensors.pop("crc32"), _checksum(tensors, table, rows))
        except (SafetensorError, KeyError):
            return None
        return cls(table, rows, tensors) if is_sound else None

    def as_file(self) -> bytes:
        checksum = _checksum(self.tensors, self.table, self.rows)
        return save(self.tensors | {"crc32": checksum}, {"format_version": str(FORMAT_VERSION)})

    @cached_property
    def counts(self) -> LabelCounts:
        return count_labels(self.table.take(self.rows.train))

    @cached_property
    def held_out(self) -> LabelTable:
        return self.table.take(self.rows.held_out)

    @cached_property
    def labels(self) -> list[Tensor]:
        """For each attribute, the held-out pictures' `pair_labels`."""
        return [pair_labels(self.held_out, column) for column in Roles.of(self.table.columns).states]

    def pair_scores(self, attribute: int) -> Tensor:
        """The held-out pictures' scores for one attribute's pairs: [pictures, variants, candidates]."""
        return self.tensors[f"pairs/{attribute}"]

    def set_scores(self, number: int) -> Tensor:
        """The held-out pictures' scores for one set's names: [pictures, penalties, names]."""
        return self.tensors[f"sets/{number}"]

    def chunks(self) -> Iterator[slice]:
        """Of the held-out pictures, each small enough for its probabilities to be held."""
        pairs = sum(counts.pairs.numel() for counts in self.counts.pairs)
        return row_chunks(len(self.rows.held_out), 8 * pairs, len(self.rows.held_out))


@dataclass(frozen=True)
class _AttributeScorer:
    """One attribute's trained model, with each variant of its inference settings."""

    variants: list[Model[Any]]
    candidates: Any  # as the model has embedded them

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model[Any], variants: Sequence[Settings], candidates: Tensor) -> Self:
        settings = [model.settings.model_copy(update={"model": variant.model}) for variant in variants]
        embedded = embed_pairs(model, list(map(tuple, candidates.tolist())))
        return cls(list(map(model.with_settings, settings)), embedded)

    def scores(self, features: Tensor) -> Tensor:
        """[pictures, variants, candidates], relative to each picture's best."""
        scores = torch.stack([model.score(features, self.candidates).float() for model in self.variants], 1)
        if scores.isnan().any():
            raise DivergedError("the model's scores are not numbers")
        return (scores - scores.amax(2, keepdim=True)).clamp(min=LOWEST_SCORE)


def score_fold(variants: Sequence[Settings], table: LabelTable, rows: FoldRows, device: torch.device) -> ScoredFold:
    """Train without a fold's pictures, and score them. `variants` differ only in inference."""
    train = table.take(rows.train)
    with _without_warnings():  # the model that is shipped gives them once
        trained = Trained.on(variants[0], train, device)
    first = trained.models[0]
    scorers = [
        _AttributeScorer.of(model, variants, counts.candidates)
        for model, counts in zip(trained.models, count_labels(train).pairs, strict=True)
    ]
    sampled_rows = torch.tensor(rows.train)[trained.sampled_rows]  # in the whole table

    @torch.no_grad()
    def score_pictures(held_out: list[int]) -> dict[str, Tensor]:
        pictures, _ = first_pairs(table.take(held_out))
        features, appearances = embed(first, pictures)
        nearest = (appearances @ trained.sampled_appearances.T).topk(min(NEAREST, len(sampled_rows))).indices
        tensors = {"cosines": nearest_cosine(appearances, trained.references), "nearest": sampled_rows[nearest]}
        for number, scorer in enumerate(scorers):
            tensors[f"pairs/{number}"] = scorer.scores(features)
        for number, heads in enumerate(trained.sets):
            tensors[f"sets/{number}"] = torch.stack([head.scores(features) for head in heads], 1)
        return {name: tensor.to(CPU) for name, tensor in tensors.items()}

    pairs = len(first.vocabulary.states) * len(first.vocabulary.objects)
    chunks = row_chunks(len(rows.held_out), 4 * len(variants) * pairs, first.pictures_at_once)
    parts = [score_pictures(rows.held_out[chunk]) for chunk in chunks]
    return ScoredFold(table, rows, {name: torch.cat([part[name] for part in parts]) for name in parts[0]})


def _checksum(tensors: dict[str, Tensor], table: LabelTable, rows: FoldRows) -> Tensor:
    checksum = zlib.crc32(repr([FORMAT_VERSION, table.fingerprint, rows]).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(repr([name, tensor.shape, tensor.dtype]).encode(), checksum)
        checksum = zlib.crc32(tensor.contiguous().numpy().data, checksum)
    return torch.tensor(checksum)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Progress is still logged."""
    logger = logging.getLogger("czsl_models")
    of_progress = logging.getLogger(progress.__module__)
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(of_progress.setLevel, of_progress.level)
        of_progress.setLevel(of_progress.getEffectiveLevel())
        logger.setLevel(logging.ERROR)
        yield
