"""Choosing the next pictures to label, with a model of the labels so far."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.model import embed_pairs
from czsl_models.data.label_table import CHOSEN, RANDOM, ColumnInfo
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.saved.probabilities import ColumnAnswers, Probabilities, Scores
from czsl_models.saved.tagger import digest_numbers
from czsl_models.saved.tagging_results import Accuracies
from czsl_models.tagging.advice import label_margins
from czsl_models.tagging.calibration import Calibrated
from czsl_models.tagging.collection import Collection, GivenLabel
from czsl_models.tagging.folds import labels_needed
from czsl_models.tagging.shipping import CrossValidation, cross_validate
from czsl_models.tagging.shots import find_shots
from czsl_models.tagging.training import Trained, count_labels, embed, text_towers

RANDOM_SHARE = 0.2  # of a batch, and of the pictures that only a random draw may take
MOST_WEIGHED = 1500  # a batch is chosen from a sample of so many pictures, so its time does not grow with theirs
KERNEL_WIDTH = 0.5  # in cosine distance between centred features


class Suggested(NamedTuple):
    """A model's answer in one column."""

    names: tuple[str, ...]
    confidence: float  # zero if the column does not apply to the picture
    probabilities: dict[str, float]


class Pick(NamedTuple):
    row: int
    drawn: str  # `RANDOM` or `CHOSEN`
    suggestions: list[Suggested] | None  # None if drawn at random, since a labeller tends to agree with a suggestion


class Doubt(NamedTuple):
    """A label that a model without it finds less likely than its own answer."""

    row: int
    header: str
    label: tuple[str, ...]
    suggested: tuple[str, ...]
    margin: float  # between their log probabilities


class Draft:
    """The tagger that some labels give. Each part is computed when it is first asked for.

    Args:
        collection: The pictures.
        labels: Every label so far, by row.
        columns: With their names, which a label may add to. None is the collection's.
        seed: It decides which pictures are drawn at random, and the folds.
    """

    def __init__(
        self,
        collection: Collection,
        labels: Mapping[int, GivenLabel],
        columns: Sequence[ColumnInfo] | None = None,
        seed: int = 0,
    ) -> None:
        self._collection = collection
        self._seed = seed
        self.rows = sorted(row for row, label in labels.items() if any(names is not None for names in label.values))
        listed = tuple(replace(column, is_listed=True) for column in columns or collection.columns)
        paths = collection.pictures.paths
        rows = [PictureRow("", paths[row], (), labels=labels[row].values, drawn=labels[row].drawn) for row in self.rows]
        self.table = replace(Listing("", rows, columns=listed).table(), pictures=collection.pictures.take(self.rows))

    @property
    def columns(self) -> tuple[ColumnInfo, ...]:
        return tuple(column.info for column in self.table.columns)

    @cached_property
    def can_suggest(self) -> bool:
        """A backbone that cannot read the names needs labels first."""
        has_names = bool(self.table.columns) and all(column.names for column in self.table.columns)
        return has_names and bool(self.rows or text_towers(self._collection.model))

    def next_batch(self, count: int, skip: Iterable[int] = ()) -> list[Pick]:
        """Up to `count` pictures that have no label and are not among the rows to `skip`.

        A fixed fifth of the pictures are never chosen, and the random ones come from those. So the random ones stay
        like all the pictures, however many hard ones have been taken.
        """
        reserved, others = self._open_rows(skip)
        if not self.can_suggest:
            return [Pick(row, RANDOM, None) for row in [*reserved, *others][:count]]
        random_count = max(self._random_count(count), count - len(others))
        picks = [Pick(row, RANDOM, None) for row in reserved[:random_count]]
        chosen = self._choose(others, count - len(picks))
        return picks + [Pick(row, CHOSEN, answers) for row, answers in zip(chosen, self.suggest(chosen), strict=True)]

    def suggest(self, rows: Sequence[int]) -> list[list[Suggested]]:
        """For each row, the answer in each column. The lists are empty unless it `can_suggest`."""
        if not (rows and self.can_suggest):
            return [[] for _ in rows]
        columns = list(zip(self.table.columns, self.probabilities(rows).columns, strict=True))
        return [[_suggested(column, answers, place) for column, answers in columns] for place in range(len(rows))]

    @torch.no_grad()
    def probabilities(self, rows: Sequence[int]) -> Probabilities:
        """As a fit without folds would give them. The candidates are every pair, state by state."""
        trained = self._trained
        pictures = self._collection.pictures.take(rows)
        features = embed(trained.models[0], pictures.labelled([(0, 0)] * len(rows))).features
        scores = Scores(
            [model.score(features, embed_pairs(model, model.vocabulary.grid())).cpu() for model in trained.models],
            [head.scores(features).cpu() for (head,) in trained.sets],
        )
        return self._calibrated.calibrator(self.table.columns, count_labels(self.table))(scores)

    @property
    def labels_needed(self) -> int:
        """How many more labels of random pictures an accuracy needs."""
        return labels_needed(self.table)

    @property
    def expected(self) -> Accuracies | None:
        """What a fit would promise. None if it would promise nothing."""
        if self.labels_needed or not self.validation:
            return None
        return self.validation.expected

    @cached_property
    def doubts(self) -> list[Doubt]:
        """Each picture's most doubtful label, the likeliest mistakes first."""
        if not self.validation:
            return []
        outcomes = self.validation.held_out
        doubts = []
        for picture, margins in enumerate(label_margins(self.table, outcomes)):
            number = margins.argmax()
            if margins[number] > 0:
                column = self.table.columns[number]
                doubt = Doubt(
                    row=self.rows[outcomes.rows[picture]],
                    header=column.header,
                    label=_named(column, outcomes.names[number].truth[picture]),
                    suggested=_named(column, outcomes.names[number].chosen[picture]),
                    margin=margins[number],
                )
                doubts.append(doubt)
        return sorted(doubts, key=lambda doubt: -doubt.margin)

    @cached_property
    def _calibrated(self) -> Calibrated:
        return Calibrated.without_folds(self.table)

    @cached_property
    def _trained(self) -> Trained:
        model = self._collection.model
        penalties = [of_set.penalty for of_set in self._calibrated.sets]
        return Trained.on(model.settings, self.table, model.device, penalties)

    @cached_property
    def validation(self) -> CrossValidation | None:
        """With too few random labels for a promise, the folds can still find wrong labels."""
        model = self._collection.model
        table = self.table
        if self.labels_needed:
            table = replace(table, chosen=frozenset())
        if labels_needed(table) or not self.can_suggest:
            return None
        shots = find_shots(model, table)
        return cross_validate([model.settings], table, model.device, shots, seed=self._seed, pair_folds=None)

    def _random_count(self, count: int) -> int:
        """A batch that is too small for a fifth has one random picture whenever the labels have too few."""
        labels = len(self.table)
        has_too_few = labels - len(self.table.chosen) < round(RANDOM_SHARE * (labels + count))
        return round(RANDOM_SHARE * count) or int(has_too_few)

    def _open_rows(self, skip: Iterable[int]) -> tuple[list[int], list[int]]:
        """The rows that are neither labelled nor skipped: those reserved for random draws, and the others.

        Both are in a random order that depends only on the seed and the pictures' bytes. Of identical files, only the
        first is listed.
        """
        odd_factor = int.from_bytes(hashlib.sha256(str(self._seed).encode()).digest()[:8]) | 1
        numbers = digest_numbers(self._collection.pictures.digests).numpy().astype(np.uint64)
        key_of_row = numbers * np.uint64(odd_factor)  # it wraps around, which spreads the keys over all 64 bits
        keys, rows = np.unique(key_of_row, return_index=True)
        is_open = ~np.isin(keys, key_of_row[[*self.rows, *skip]])
        is_reserved = keys < RANDOM_SHARE * 2**64
        return rows[is_open & is_reserved].tolist(), rows[is_open & ~is_reserved].tolist()

    def _choose(self, rows: list[int], count: int) -> list[int]:
        """The rows that the model doubts most, and that are least like each other and like the labelled ones."""
        if len(rows) <= count:
            return rows
        sample_size = max(MOST_WEIGHED, 2 * count)
        if len(rows) > sample_size:
            random = np.random.default_rng([self._seed, len(self.rows)])
            rows = sorted(random.choice(rows, sample_size, replace=False).tolist())
        answers = zip(self.table.columns, self.probabilities(rows).columns, strict=True)
        doubt = torch.stack([_doubt(column, of_column) for column, of_column in answers]).mean(0)
        appearances = self._collection.appearances
        centre = appearances[rows].mean(0)
        unlabelled = F.normalize(appearances[rows] - centre)
        labelled = F.normalize(appearances[self.rows] - centre)
        return [rows[place] for place in herd(unlabelled, doubt.float(), labelled, count)]


def herd(points: Tensor, weights: Tensor, taken: Tensor, count: int) -> list[int]:
    """Greedily take the points that best cover the weight which is not covered yet (Bae et al., ICLR 2025).

    Args:
        points: Unit vectors [points, width].
        weights: [points]
        taken: Unit vectors that cover their neighbours already.
        count: How many positions are returned.
    """

    def kernel(others: Tensor) -> Tensor:
        return (others @ points.T).sub_(1).div_(KERNEL_WIDTH).exp_()

    covers = kernel(points)  # [points that cover, points that are covered]
    covered = kernel(taken).amax(0) if len(taken) else torch.zeros(len(points))
    gains = (covers - covered).relu_() @ weights
    chosen = []
    for _ in range(count):
        best = int(gains.argmax())
        chosen.append(best)
        gains[best] = -torch.inf
        nearer = (covers[best] > covered).nonzero()[:, 0]  # only these points change any gain
        before = covered[nearer, None]
        after = covers[best, nearer, None]
        gains -= weights[nearer] @ (covers[nearer].clamp_(before, after) - before)  # the kernel is symmetric
        covered[nearer] = after[:, 0]
    return chosen


def _doubt(column: ColumnInfo, answers: ColumnAnswers) -> Tensor:
    """[pictures]: from 0 to 1, how close the two best answers are."""
    probabilities = answers.probabilities
    if column.kind == "set":
        return (1 - (2 * probabilities - 1).abs().amin(1)) * (answers.confidence > 0)
    best, second = F.pad(probabilities, (0, 1)).topk(2).values.T
    doubt: Tensor = (1 - (best - second)) * (answers.confidence > 0)
    return doubt


def _suggested(column: ColumnInfo, answers: ColumnAnswers, place: int) -> Suggested:
    probabilities = dict(zip(column.names, answers.probabilities[place].tolist(), strict=True))
    return Suggested(_named(column, answers.chosen[place].numpy()), answers.confidence[place].item(), probabilities)


def _named(column: ColumnInfo, has_name: np.ndarray) -> tuple[str, ...]:
    return tuple(column.names[name] for name in np.flatnonzero(has_name))
