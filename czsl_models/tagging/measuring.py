"""A tagger's answers beside the labels of the same pictures, and the figures that follow from them.

A fit's promise and a later check of it are both measured here.
"""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F

from czsl_models.data.findings import printable
from czsl_models.data.label_table import Column, ColumnInfo, LabelTable, Values
from czsl_models.data.splits.components import component_numbers
from czsl_models.data.tables.writing import escape
from czsl_models.io.archive_paths import lasting_path
from czsl_models.saved.probabilities import ColumnAnswers, LabelCounts, Probabilities, is_complete
from czsl_models.saved.tagging_results import (
    Accuracies,
    Confusion,
    LabelResult,
    NameResult,
    Rate,
    Roles,
    ScaleErrors,
    Threshold,
)
from czsl_models.tagging.rates import Hits, thresholds
from czsl_models.tagging.training import name_matrix, pair_labels

CONFUSIONS = 10
FEWEST_ANSWERS = 10  # that give a set's name, to seek a threshold for it
NO_NAMES = "(none)"  # how the empty set is shown


class Verdicts(NamedTuple):
    """For each picture: how sure its answer is, and whether it is right."""

    confidence: np.ndarray  # zero where there is no answer
    is_labelled: np.ndarray
    is_right: np.ndarray


class NameMatrices(NamedTuple):
    """One column's answers and labels, each [pictures, names]."""

    probabilities: np.ndarray
    chosen: np.ndarray
    truth: np.ndarray


class Outcomes(NamedTuple):
    """A tagger's answers beside the labels, for held-out pictures or later ones. Each array has a row for each."""

    rows: np.ndarray  # in the table. A picture can be held out twice: by a fold of pictures, and by one of pairs
    is_of_pairs: np.ndarray
    has_new_name: np.ndarray
    is_new_pair: np.ndarray
    is_seen_pair: np.ndarray
    overall: Verdicts
    columns: list[Verdicts]
    names: list[NameMatrices]  # for each column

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
        table = table.take(rows)
        roles = Roles.of(table.columns)
        trained_pictures = counts.by_column(roles)
        columns = []
        names = []
        has_new_name = np.zeros(len(table), bool)
        for number, (column, answers) in enumerate(zip(table.columns, probabilities.columns, strict=True)):
            verdicts, matrices = _judge(column, answers)
            columns.append(verdicts)
            names.append(matrices)
            is_new_name = _for_all_names(trained_pictures[number], column) == 0
            has_new_name |= matrices.truth[:, is_new_name].any(1)

        confidence = probabilities.overall.double().cpu().numpy()
        is_labelled = np.all([columns[number].is_labelled for number in roles.overall], axis=0)
        is_right = np.all([columns[number].is_right for number in roles.overall], axis=0)
        is_new_pair = is_seen_pair = np.zeros(len(table), bool)
        if roles.attributes:  # the likeliest pair need not be of each column's likeliest name
            labels = pair_labels(table, roles.attributes[0])
            pairs = counts.pairs[0]
            best = candidates[probabilities.log_of_pairs.argmax(1)].cpu()
            is_right = (best == labels).all(1).numpy() & (confidence > 0)
            is_new_pair = pairs.is_new_pair(labels).numpy()
            is_seen_pair = (is_complete(labels) & ~pairs.unseen(labels)).numpy()
        return cls(
            rows=np.array(rows),
            is_of_pairs=np.full(len(table), is_of_pairs),
            has_new_name=has_new_name,
            is_new_pair=is_new_pair,
            is_seen_pair=is_seen_pair,
            overall=Verdicts(confidence, is_labelled, is_right),
            columns=columns,
            names=names,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        joined: Self = _map_arrays(np.concatenate, parts)
        return joined

    def take(self, rows: np.ndarray) -> Self:
        taken: Self = _map_arrays(lambda arrays: arrays[0][rows], [self])
        return taken


def _judge(column: Column, answers: ColumnAnswers) -> tuple[Verdicts, NameMatrices]:
    """Compare the answers in one column with its labels."""
    truth, is_labelled = (tensor.numpy() for tensor in name_matrix(column))
    chosen = _for_all_names(answers.chosen, column)
    confidence = answers.confidence.double().cpu().numpy()
    is_right = is_labelled & (confidence > 0) & (chosen == truth).all(1)
    probabilities = _for_all_names(answers.probabilities.float(), column)
    return Verdicts(confidence, is_labelled, is_right), NameMatrices(probabilities, chosen, truth)


def _for_all_names(values: torch.Tensor, column: Column) -> np.ndarray:
    """Append a zero for each of the column's names that the tagger lacks."""
    return F.pad(values, (0, len(column.names) - values.shape[-1])).cpu().numpy()


def _map_arrays(function: Callable[[Sequence[np.ndarray]], np.ndarray], parts: Sequence[Any]) -> Any:
    """Apply a function to the corresponding arrays of some named tuples and lists of the same shape."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return function(parts)
    mapped = [_map_arrays(function, fields) for fields in zip(*parts, strict=True)]
    return mapped if isinstance(first, list) else type(first)(*mapped)


@dataclass(frozen=True)
class Measures:
    """The outcomes of some of a table's pictures, and how much each counts in the figures."""

    table: LabelTable
    outcomes: Outcomes
    weights: np.ndarray

    @cached_property
    def groups(self) -> np.ndarray:
        return component_numbers(self.table.pictures).take(self.outcomes.rows)

    def hits(self, verdicts: Verdicts) -> Hits:
        return Hits(verdicts.is_right, self.weights * verdicts.is_labelled, self.groups)

    def accuracies(self) -> Accuracies:
        """A fold of pairs holds out more new pairs than a user will meet, so its pictures count only for `unseen`."""
        outcomes = self.outcomes
        roles = Roles.of(self.table.columns)
        in_picture_folds = ~outcomes.is_of_pairs
        with_overall = in_picture_folds & outcomes.overall.is_labelled

        def among(pictures: np.ndarray) -> Hits:
            return Hits(outcomes.overall.is_right, pictures.astype(float), self.groups)

        overall = self._rate(self.hits(outcomes.overall), roles.overall)
        seen = self._rate(among(outcomes.is_seen_pair & in_picture_folds), roles.overall)
        unseen = among(outcomes.is_new_pair).rate()
        has_pairs = bool(roles.attributes) and with_overall.any()
        rates = {"all": overall, "seen": seen, "unseen": unseen}
        return Accuracies(
            overall=[self.table.columns[column].header for column in roles.overall],
            all=overall.value if overall else None,
            seen=seen.value if seen else None,
            unseen=unseen.value if unseen else None,
            interval={key: rate.interval if rate else None for key, rate in rates.items()},
            commonest={"all": overall.commonest if overall else None, "seen": seen.commonest if seen else None},
            beats_commonest=overall.beats_commonest if overall else None,
            labels={
                column.header: self._rate(self.hits(outcomes.columns[number]), [number])
                for number, column in enumerate(self.table.columns)
            },
            with_pair=100 * with_overall.sum() / in_picture_folds.sum(),
            new_pairs=100 * outcomes.is_new_pair[with_overall].mean() if has_pairs else None,
            new_names=100 * outcomes.has_new_name[in_picture_folds].mean(),
            pairs_held_out=bool(outcomes.is_of_pairs.any()),
        )

    def label_results(self, accuracies: Accuracies) -> list[LabelResult]:
        """For each column: each name's results, the commonest confusions, and in a scale how far the errors go."""
        results = []
        for column, verdicts, names in zip(self.table.columns, self.outcomes.columns, self.outcomes.names, strict=True):
            is_counted = verdicts.is_labelled & (self.weights > 0) & ~self.outcomes.is_of_pairs
            is_answered = is_counted & (verdicts.confidence > 0)
            is_wrong = is_answered & ~verdicts.is_right
            confused = Counter(
                (answer_text(column, truth), answer_text(column, chosen))
                for truth, chosen in zip(names.truth[is_wrong], names.chosen[is_wrong], strict=True)
            )
            has_scale = column.kind == "ordered" and is_answered.any()
            result = LabelResult(
                header=column.header,
                kind=column.kind,
                accuracy=accuracies.labels[column.header],
                names=_by_name(column, names.truth[is_counted], names.chosen[is_counted]),
                confusions=[
                    Confusion(label=label, answer=answer, pictures=pictures)
                    for (label, answer), pictures in confused.most_common(CONFUSIONS)
                ],
                scale=_scale_errors(names.truth[is_answered], names.chosen[is_answered]) if has_scale else None,
            )
            results.append(result)
        return results

    def acceptable(self, counts: LabelCounts) -> list[tuple[Hits, np.ndarray]]:
        """For each column, and last for the overall answer: the hits by which precision is judged, and the confidence.

        A picture with no label usually does not count. But if its object lacks that column in all the pictures that
        `counts` are of, any answer is wrong.
        """
        roles = Roles.of(self.table.columns)
        objects = pair_labels(self.table, None)[self.outcomes.rows, 1].numpy()
        applies = counts.applies(roles)
        judged = []
        for column, verdicts in [*enumerate(self.outcomes.columns), (roles.states[0], self.outcomes.overall)]:
            if column in applies:
                lacks_column = np.isin(objects, np.flatnonzero(~applies[column].numpy()))
                is_invented = lacks_column & (verdicts.confidence > 0)
                verdicts = verdicts._replace(is_labelled=verdicts.is_labelled | is_invented)
            judged.append((self.hits(verdicts), verdicts.confidence))
        return judged

    def name_thresholds(self, column: int, is_familiar: np.ndarray) -> list[list[Threshold]]:
        """For each name of a set: from which probability it is accepted. Coverage is of the answers that give it."""
        names = self.outcomes.names[column]
        weights = self.weights * self.outcomes.columns[column].is_labelled
        of_names: list[list[Threshold]] = []
        for probabilities, chosen, truth in zip(names.probabilities.T, names.chosen.T, names.truth.T, strict=True):
            rows = np.flatnonzero(chosen & (weights > 0))
            if len(rows) < FEWEST_ANSWERS:
                of_names.append([])
                continue
            _, groups = np.unique(self.groups[rows], return_inverse=True)
            hits = Hits(truth[rows], weights[rows], groups)
            of_names.append(thresholds(hits, probabilities[rows], is_familiar[rows]))
        return of_names

    def _rate(self, hits: Hits, columns: Sequence[int]) -> Rate | None:
        """The accuracy, beside that of always giving the commonest label in these columns."""
        chosen = [self.table.columns[column] for column in columns]
        labels = [tuple(column.values[row] for column in chosen) for row in self.outcomes.rows]
        totals = defaultdict[tuple[Values, ...], float](float)
        for label, weight in zip(labels, hits.weights, strict=True):
            if None not in label:
                totals[label] += weight
        if not totals:
            return None
        commonest = max(sorted(totals), key=totals.__getitem__)
        name = " ".join(column.text(values) or NO_NAMES for column, values in zip(chosen, commonest, strict=True))
        return hits.rate_beside(name, np.array([label == commonest for label in labels]))


def answer_text(column: ColumnInfo, has_name: np.ndarray) -> str:
    """One picture's row of names, [names], as it is shown."""
    return column.text(np.flatnonzero(has_name).tolist()) or NO_NAMES


def answers_table(table: LabelTable, outcomes: Outcomes) -> bytes:
    """A CSV file with each picture's label and answer in every column. A spreadsheet opens it, and runs nothing."""

    def texts(column: Column, has_name: np.ndarray, is_given: np.ndarray) -> list[str]:
        rows = zip(has_name, is_given, strict=True)
        return [escape(answer_text(column, names)) if given else "" for names, given in rows]

    outcomes = outcomes.take(np.argsort(outcomes.rows, kind="stable"))
    paths = [lasting_path(table.pictures.paths[row]) for row in outcomes.rows]
    header = ["path"]
    cells = [[escape(printable(str(path))) for path in paths]]  # column by column
    for column, verdicts, names in zip(table.columns, outcomes.columns, outcomes.names, strict=True):
        header += [escape(column.header + ending) for ending in ("", "_answer", "_probability", "_right")]
        cells.append(texts(column, names.truth, verdicts.is_labelled))
        cells.append(texts(column, names.chosen, verdicts.confidence > 0))
        cells.append([f"{confidence:.6g}" for confidence in verdicts.confidence])
        cells.append(np.where(verdicts.is_labelled, np.where(verdicts.is_right, "true", "false"), "").tolist())
    text = io.StringIO()
    csv.writer(text).writerows([header, *zip(*cells, strict=True)])
    return text.getvalue().encode("utf-8-sig")


def _by_name(column: ColumnInfo, truth: np.ndarray, chosen: np.ndarray) -> list[NameResult]:
    """Those with the most errors first."""
    labels = truth.sum(0)
    answers = chosen.sum(0)
    hits = (truth & chosen).sum(0)
    return [
        NameResult(
            name=column.names[name],
            pictures=labels[name],
            accuracy=100 * hits[name] / labels[name],
            precision=100 * hits[name] / answers[name] if answers[name] else None,
        )
        for name in sorted(np.flatnonzero(labels), key=lambda name: (hits[name] - labels[name], -labels[name], name))
    ]


def _scale_errors(truth: np.ndarray, chosen: np.ndarray) -> ScaleErrors:
    steps = chosen.argmax(1) - truth.argmax(1)
    return ScaleErrors(
        too_low=100 * (steps < 0).mean(),
        too_high=100 * (steps > 0).mean(),
        within_one_step=100 * (abs(steps) <= 1).mean(),
        mean_steps=abs(steps).mean(),
    )
