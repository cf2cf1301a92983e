"""A tagger's answers beside the labels of the same pictures, whether those were held out or came later."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F

from czsl_models.core.probabilities import LabelCounts, Probabilities, is_complete
from czsl_models.core.tagging_results import Roles
from czsl_models.data.label_table import LabelTable
from czsl_models.tagging.training import name_matrix, pair_labels


class Verdicts(NamedTuple):
    """Of one answer for each picture."""

    confidence: np.ndarray  # zero where there is no answer
    is_labelled: np.ndarray
    is_right: np.ndarray


class Names(NamedTuple):
    """Of one column, each [pictures, names]."""

    probabilities: np.ndarray
    chosen: np.ndarray
    truth: np.ndarray


class Outcomes(NamedTuple):
    """Every array has a row for each picture."""

    rows: np.ndarray  # in the table. A picture can be held out twice: by a fold of pictures, and by one of pairs
    is_of_pairs: np.ndarray
    has_new_name: np.ndarray
    is_new_pair: np.ndarray
    is_seen_pair: np.ndarray
    overall: Verdicts
    columns: list[Verdicts]
    names: list[Names]  # for each column

    @classmethod
    def of(
        cls,
        probabilities: Probabilities,
        candidates: torch.Tensor,
        counts: LabelCounts,
        table: LabelTable,
        rows: Sequence[int],
        is_of_pairs: bool = False,
    ) -> Self:
        """Judge a tagger's answers.

        Args:
            probabilities: What it says of some pictures.
            candidates: The pairs [candidates, 2] of `probabilities.log_of_pairs`.
            counts: What its training pictures showed.
            table: It has the tagger's columns. Names that the tagger lacks come after its own.
            rows: Those pictures' rows in the table.
            is_of_pairs: Whether a fold of pairs held them out.
        """
        table, roles = table.take(rows), Roles.of(table.columns)
        trained_pictures = counts.by_column(roles)
        columns, names = [], []
        has_new_name = np.zeros(len(table), bool)
        for number, (column, answers) in enumerate(zip(table.columns, probabilities.columns, strict=True)):
            truth, is_labelled = (tensor.numpy() for tensor in name_matrix(column))
            padding = 0, len(column.names) - answers.chosen.shape[1]
            shares, chosen, pictures = (
                F.pad(tensor, padding).cpu().numpy()
                for tensor in (answers.probabilities.float(), answers.chosen, trained_pictures[number])
            )
            confidence = answers.confidence.double().cpu().numpy()
            columns.append(Verdicts(confidence, is_labelled, is_labelled & (confidence > 0) & (chosen == truth).all(1)))
            names.append(Names(shares, chosen, truth))
            has_new_name |= truth[:, pictures == 0].any(1)

        confidence = probabilities.overall.double().cpu().numpy()
        is_labelled = np.all([columns[number].is_labelled for number in roles.overall], axis=0)
        is_right = np.all([columns[number].is_right for number in roles.overall], axis=0)
        is_new_pair = is_seen_pair = np.zeros(len(table), bool)
        if roles.attributes:  # the likeliest pair need not be of each column's likeliest name
            labels, pairs = pair_labels(table, roles.attributes[0]), counts.pairs[0]
            best = candidates[probabilities.log_of_pairs.argmax(1)].cpu()
            is_right = (best == labels).all(1).numpy() & (confidence > 0)
            is_new_pair = pairs.is_new_pair(labels).numpy()
            is_seen_pair = (is_complete(labels) & ~pairs.unseen(labels)).numpy()
        overall = Verdicts(confidence, is_labelled, is_right)
        of_pairs = np.full(len(table), is_of_pairs)
        return cls(np.array(rows), of_pairs, has_new_name, is_new_pair, is_seen_pair, overall, columns, names)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        joined: Self = _map_arrays(np.concatenate, parts)
        return joined

    def take(self, rows: np.ndarray) -> Self:
        taken: Self = _map_arrays(lambda arrays: arrays[0][rows], [self])
        return taken


def _map_arrays(function: Callable[[Sequence[np.ndarray]], np.ndarray], parts: Sequence[Any]) -> Any:
    """Apply a function to the corresponding arrays of some named tuples and lists of the same shape."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return function(parts)
    mapped = [_map_arrays(function, fields) for fields in zip(*parts, strict=True)]
    return mapped if isinstance(first, list) else type(first)(*mapped)
