"""Folds of a table: which pictures each holds out, and the scores that its models give them."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from czsl_models.core.devices import CPU
from czsl_models.core.model import embed_pairs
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
    name_matrix,
    pair_labels,
)

FORMAT_VERSION = 1  # of a fold's file
FOLDS, FEWEST_FOLDS, PAIR_FOLDS = 10, 3, 5
FEWEST_PICTURES = 20
GROWTH_SHARES, FEWEST_FOR_GROWTH = (1 / 8, 1 / 4, 1 / 2), 10  # of the pictures, on which further models are trained
FEWEST_NEW = 30  # held-out pictures of new pairs. With fewer, folds of pairs are added
# No further fold is made once so many pictures are held out. A thousand give the promise to within three points.
ENOUGH_PICTURES, ENOUGH_IF_TRAINED, ENOUGH_NEW_IF_TRAINED = 10_000, 1_000, 100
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
    held_out = tenths
    if is_trained and len(tenths) >= 2 * FEWEST_FOLDS:
        held_out = [list(chain(*tenths[start : start + 2])) for start in range(0, len(tenths), 2)]

    counts = count_labels(table)
    scores_of_a_picture = variants * sum(pairs.pairs.numel() for pairs in counts.pairs)
    enough = min(max(MOST_SCORES // scores_of_a_picture, ENOUGH_IF_TRAINED), ENOUGH_PICTURES)
    enough = ENOUGH_IF_TRAINED if is_trained else enough
    enough = len(table) if every_picture else enough
    every_row = set(range(len(table)))
    folds = _usable(table, (FoldRows(sorted(every_row.difference(rows)), rows) for rows in held_out), enough)
    roles = Roles.of(table.columns)
    is_labelled = torch.stack([name_matrix(table.columns[column])[1] for column in roles.overall]).all(0)
    is_labelled[list(table.chosen)] = False
    if not any(is_labelled[fold.held_out].any() for fold in folds):
        return []

    lacks_pairs = bool((counts.pairs[0].pairs == 0).any())
    if not (roles.attributes and pair_folds) or (is_trained and not lacks_pairs):
        return folds
    labels = pair_labels(table, roles.attributes[0])

    def new_pairs(fold: FoldRows) -> int:
        return int(count_labels(table.take(fold.train)).pairs[0].is_new_pair(labels[fold.held_out]).sum())

    new = sum(map(new_pairs, folds))
    if new < FEWEST_NEW:
        for fold in _usable(table, _pair_folds(grouped, tenths, pair_folds, seed), enough):
            if not is_trained or new < ENOUGH_NEW_IF_TRAINED:
                folds.append(fold)
                new += new_pairs(fold)
    return folds


def labels_needed(table: LabelTable) -> int:
    """How many more labels a promise needs. Those of pictures that a model chose do not count."""
    return max(FEWEST_PICTURES - len(table) + len(table.chosen), 0)


def plan_growth(table: LabelTable, seed: int = 0) -> list[FoldRows]:
    """Each trains on a part of a table's groups, and holds out others. A part includes those before it."""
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
    """Those from which every column can be learned, until they hold out `enough` pictures."""
    roles = Roles.of(table.columns)
    teaches = [is_complete(pair_labels(table, column)) for column in roles.states]
    teaches += [name_matrix(table.columns[column])[1] for column in roles.sets]
    if has_listed_names(table):  # the names teach every column
        teaches = []
    usable: list[FoldRows] = []
    room = enough
    for fold in folds:
        if room > 0 and all(rows[fold.train].any() for rows in teaches):
            usable.append(fold._replace(held_out=fold.held_out[:enough]))
            room -= len(fold.held_out)
    return usable


def _pair_folds(pictures: Split, folds: list[list[int]], count: int, seed: int) -> Iterator[FoldRows]:
    """Each trains without a share of the pairs. It holds out their pictures, and one fold to set those against.

    No group is on both sides. So most groups that also show other pairs stay in train, without those pictures.
    """
    number = dict(zip(pictures.pairs, np.random.default_rng(seed).permutation(len(pictures.pairs)), strict=True))
    groups = list(map(set, linked(pictures.digests, pictures.groups, pictures.originals)))
    for fold in range(min(count, len(number))):
        of_pairs = {
            row for row, label in enumerate(pictures.labels) if label in number and number[label] % count == fold
        }
        held_out, mixed = set(folds[fold % len(folds)]), set(folds[(fold + count) % len(folds)])
        held_out.update(*(rows for rows in groups if rows <= of_pairs or (rows & of_pairs and rows <= mixed)))
        train = sorted(set(range(len(pictures))) - held_out - of_pairs)
        yield FoldRows(train, sorted(held_out, key=pictures.digests.__getitem__), is_of_pairs=True)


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
        """[pictures, variants, candidates]"""
        return self.tensors[f"pairs/{attribute}"]

    def set_scores(self, number: int) -> Tensor:
        """[pictures, penalties, names]"""
        return self.tensors[f"sets/{number}"]

    def chunks(self) -> Iterator[slice]:
        """Of the held-out pictures, each small enough for its probabilities to be held."""
        pairs = sum(counts.pairs.numel() for counts in self.counts.pairs)
        return row_chunks(len(self.rows.held_out), 8 * pairs, len(self.rows.held_out))


def score_fold(variants: Sequence[Settings], table: LabelTable, rows: FoldRows, device: torch.device) -> ScoredFold:
    """Train without a fold's pictures, and score them. `variants` differ only in inference."""
    train = table.take(rows.train)
    with _without_warnings():  # the model that is shipped gives them once
        trained = Trained.on(variants[0], train, device)
    first = trained.models[0]
    configs, scorers = [variant.model for variant in variants], []
    with torch.no_grad():
        for model, counts in zip(trained.models, count_labels(train).pairs, strict=True):
            candidates = embed_pairs(model, list(map(tuple, counts.candidates.tolist())))
            of_variants = [
                model.with_settings(model.settings.model_copy(update={"model": config})) for config in configs
            ]
            scorers.append((of_variants, candidates))

    @torch.no_grad()
    def of_chunk(chunk: list[int]) -> dict[str, Tensor]:
        features, appearances = embed(first, first_pairs(table.take(chunk))[0])
        nearest = (appearances @ trained.sampled_appearances.T).topk(min(NEAREST, len(trained.sampled_rows))).indices
        tensors = {
            "cosines": nearest_cosine(appearances, trained.references),
            "nearest": torch.tensor(rows.train)[trained.sampled_rows][nearest],
        }
        for number, (models, candidates) in enumerate(scorers):
            scores = torch.stack([model.score(features, candidates).float() for model in models], 1)
            if scores.isnan().any():
                raise DivergedError("the model's scores are not numbers")
            tensors[f"pairs/{number}"] = (scores - scores.amax(2, keepdim=True)).clamp(min=LOWEST_SCORE)
        for number, heads in enumerate(trained.sets):
            tensors[f"sets/{number}"] = torch.stack([head.scores(features) for head in heads], 1)
        return tensors

    pairs = len(first.vocabulary.states) * len(first.vocabulary.objects)
    chunks = row_chunks(len(rows.held_out), 4 * len(variants) * pairs, first.pictures_at_once)
    parts = [{name: tensor.to(CPU) for name, tensor in of_chunk(rows.held_out[chunk]).items()} for chunk in chunks]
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
    logger, of_progress = logging.getLogger("czsl_models"), logging.getLogger(progress.__module__)
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(of_progress.setLevel, of_progress.level)
        of_progress.setLevel(of_progress.getEffectiveLevel())
        logger.setLevel(logging.ERROR)
        yield
