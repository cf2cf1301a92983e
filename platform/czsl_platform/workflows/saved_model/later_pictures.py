"""Checking a saved model on later pictures: reading them by its rules, and setting the results beside its promise."""

import csv
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from czsl_models.core.devices import named_device
from czsl_models.core.results import Interval, Record
from czsl_models.data.config import TableConfig
from czsl_models.data.findings import Findings, first_few
from czsl_models.data.label_table import LabelTable
from czsl_models.data.load import load_table
from czsl_models.data.readers.sources import read_source
from czsl_models.data.tables.columns import names_labels
from czsl_models.data.tables.writing import DIGEST_COLUMN
from czsl_models.errors import InputError
from czsl_models.inference.answers import warn_of_unfamiliar_batch
from czsl_models.inference.candidates import columns_of
from czsl_models.inference.observing import Observation, counts_of
from czsl_models.saved.model import SavedModel, load_model
from czsl_models.saved.tagging_results import PRECISIONS, Accuracies, LabelResult, Rate, Rules, threshold_for
from czsl_models.tagging.measuring import Measures
from czsl_models.tagging.shots import find_shots, with_shots_grouped
from czsl_platform.runs.folder import SPLIT_FILE, RunFolder

# The flags of its fit that a model repeats. Where the pictures lie, and what may be skipped, is said anew each time.
CELL_FLAGS = ("separator", "unlabelled", "folder_order")
LABEL_FLAGS = ("label", "state_column", "object_column", "pair_column")
COLUMN_FLAGS = (("path_column",), ("group_column",), LABEL_FLAGS)  # a later table may lack the columns of each
MODELS_OF_A_RUN = ("best", "refit")

# `unclear` lies outside the promise, but by no more than so few pictures could by chance.
Verdict = Literal["held", "unclear", "lower", "higher"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredModel:
    """A saved model, and what it records of its training. What it lacks is taken from the run in which it lies."""

    folder: Path
    saved: SavedModel

    @classmethod
    def load(cls, folder: Path, device: str | None, backbone: str | None = None) -> Self:
        return cls(folder, load_model(folder, named_device(device), backbone))

    def promise(self) -> Accuracies | None:
        """The accuracies that its fit expected. None if it had no fit, or the record is lost."""
        tagger = self.saved.tagger
        run = self._run()
        if tagger and tagger.rules.expected:
            return tagger.rules.expected
        if tagger and run and run.best == self.folder.resolve():
            with suppress(InputError):
                return run.fit_summary().expected
        return None

    def was_trained_on(self, digests: Sequence[str]) -> np.ndarray | None:
        """For each picture, whether training had these very bytes. None if that cannot be told."""
        tagger = self.saved.tagger
        run = self._run()
        if tagger and tagger.trained_on is not None:
            return tagger.was_trained_on(digests)
        if run:
            with suppress(OSError, ValueError, KeyError, csv.Error):
                with (run.path / SPLIT_FILE).open(encoding="utf-8-sig", newline="") as file:
                    rows = [row for row in csv.DictReader(file) if self.saved.is_refit or row["split"] == "train"]
                trained = {row[DIGEST_COLUMN] for row in rows}
                return np.array([digest in trained for digest in digests]) if trained else None
        return None

    def read(self, source: TableConfig) -> LabelTable:
        """Later pictures, under the model's columns. A flag of `source` wins over one that the model remembers."""
        columns = columns_of(self.saved)
        table = load_table(self._with_remembered_flags(source), columns)
        for known, column in zip(columns, table.columns, strict=True):
            if column.kind == "ordered" and len(column.names) > len(known.names):
                raise InputError(
                    f"the column {column.header!r} has values that the model's scale lacks: "
                    f"{first_few(column.names[len(known.names) :])}. Correct them, or give them to --unlabelled."
                )
        promise = self.promise()
        if promise and promise.shots:  # its own pictures had several shots of one thing, so these may too
            return with_shots_grouped(table, find_shots(self.saved.model, table))
        return table

    def _run(self) -> RunFolder | None:
        folder = self.folder.resolve()
        return RunFolder(folder.parent) if folder.name in MODELS_OF_A_RUN else None

    def _flags_of_fit(self) -> dict[str, Any]:
        tagger = self.saved.tagger
        run = self._run()
        if tagger and tagger.rules.expected is None and run:
            with suppress(InputError):
                return run.spec().config
        return tagger.rules.table_options if tagger else {}

    def _with_remembered_flags(self, source: TableConfig) -> TableConfig:
        """Add as many of the fit's flags as the source has the columns for."""
        given = source.model_dump(exclude_defaults=True)
        remembered = {name: value for name, value in self._flags_of_fit().items() if value and name not in given}
        if names_labels(source):
            remembered = {name: value for name, value in remembered.items() if name not in LABEL_FLAGS}

        def config(names: Sequence[str]) -> TableConfig:
            return TableConfig(**given, **{name: remembered[name] for name in names if name in remembered})

        headers = [column.header for column in columns_of(self.saved)]
        optional = [names for names in COLUMN_FLAGS if remembered.keys() & names]
        for count in range(len(optional), 0, -1):
            for kept in combinations(optional, count):
                candidate = config([*CELL_FLAGS, *chain(*kept)])
                with suppress(InputError):
                    read_source(candidate, Findings(), keep_split=False, known=headers)
                    return candidate
        return config(CELL_FLAGS)


def rows_to_count(is_trained_on: np.ndarray, model_name: str) -> np.ndarray:
    """The rows that were not trained on, or all of them if there are none. It warns of the others."""
    trained = int(is_trained_on.sum())
    if trained == len(is_trained_on):
        logger.warning(
            f"{model_name} was trained on each of these pictures, so the figures mean nothing. "
            "Give pictures that are new."
        )
        return np.arange(trained)
    if trained:
        logger.warning(
            f"{model_name} was trained on {trained:,} of these {len(is_trained_on):,} pictures. "
            "They are left out of the figures."
        )
    return np.flatnonzero(~is_trained_on)


def warn_of_unknown_training(folder: Path) -> None:
    logger.warning(
        f"czsl cannot tell whether {folder} was trained on any of these pictures: the model does not record that, "
        f"and no {SPLIT_FILE} of its run does. Such pictures would flatter it."
    )


class AtPrecision(Record):
    """The answers that `czsl predict --precision` accepts. Figures are in percent."""

    header: str | None  # None is the overall answer
    precision: int  # the one asked for
    expected_coverage: float
    expected_precision: float
    observed_coverage: float
    observed_precision: Rate | None  # None if no answer is accepted
    verdict: Verdict | None


class PromiseVerdicts(Record):
    """How each figure stands to its promise. None where either is lacking."""

    all: Verdict | None
    seen: Verdict | None
    unseen: Verdict | None
    labels: dict[str, Verdict | None]


class LaterResults(Record):
    """What a table of labelled pictures shows of a model, beside what the model promised."""

    expected: Accuracies | None
    observed: Accuracies
    verdicts: PromiseVerdicts
    thresholds: list[AtPrecision]  # only those that the fit reached
    labels: list[LabelResult]
    counted: int  # the pictures in the figures
    trained_on: int | None  # pictures; None if the model cannot tell
    all_trained_on: bool  # then none is left out, and the figures mean nothing
    unfamiliar: int | None  # of the pictures that are counted; None if the model cannot tell


def check_promise(
    model: StoredModel,
    table: LabelTable,
    observation: Observation,
    rows: np.ndarray,
    trained_on: int | None,
    has_every_pair: bool,
) -> LaterResults:
    """Measure a model's answers as its fit measured the held-out ones.

    Args:
        model: The model that answered.
        table: The pictures, as `model.read` gives them.
        observation: Its answers for all of them.
        rows: Those that count.
        trained_on: How many of the table's pictures it was trained on, if that is known.
        has_every_pair: Whether every pair competed. Only then does the promise apply.
    """
    tagger = model.saved.tagger
    measures = Measures(table, observation.outcomes.take(rows), np.ones(len(rows)))
    expected = model.promise() if has_every_pair else None
    observed = measures.accuracies().model_copy(update={"new_share": expected.new_share if expected else None})
    if tagger and has_every_pair and not expected:
        logger.warning(
            f"czsl cannot tell what accuracy {model.folder} promised: the model does not record that, "
            "and it is not beside the summary of its fit."
        )
    _warn_of_new_names(model.saved, table.take(rows.tolist()))
    unfamiliar = None
    is_familiar = np.ones(len(rows), bool)
    if observation.is_unfamiliar is not None:
        is_familiar = ~observation.is_unfamiliar[rows]
        unfamiliar = int((~is_familiar).sum())
        warn_of_unfamiliar_batch(unfamiliar, len(rows))
    thresholds = []
    if tagger and has_every_pair:
        thresholds = list(_at_precisions(model.saved, tagger.rules, measures, is_familiar))
    return LaterResults(
        expected=expected,
        observed=observed,
        verdicts=_verdicts(expected or Accuracies(), observed),
        thresholds=thresholds,
        labels=measures.label_results(observed),
        counted=len(rows),
        trained_on=trained_on,
        all_trained_on=trained_on == len(table),
        unfamiliar=unfamiliar,
    )


def _warn_of_new_names(saved: SavedModel, table: LabelTable) -> None:
    for known, column in zip(columns_of(saved), table.columns, strict=True):
        labels = [values for values in column.values if values and values[-1] >= len(known.names)]
        names = sorted({repr(column.names[name]) for values in labels for name in values if name >= len(known.names)})
        if names:
            logger.warning(
                f"the model does not know {first_few(names)} in the column {column.header!r}, "
                f"which {len(labels):,} pictures have. They count as wrong answers."
            )


def _at_precisions(
    saved: SavedModel, rules: Rules, measures: Measures, is_familiar: np.ndarray
) -> Iterator[AtPrecision]:
    headers = [*(column.header for column in measures.table.columns), None]
    verdicts = [*measures.outcomes.columns, measures.outcomes.overall]
    acceptable = measures.acceptable(counts_of(saved))
    answers = zip(headers, rules.thresholds, verdicts, acceptable, strict=True)
    for header, thresholds, labels, (hits, confidence) in answers:
        for precision in PRECISIONS:
            threshold = threshold_for(thresholds, precision)
            if not (threshold and labels.is_labelled.any()):
                continue
            accepted = hits.among(is_familiar & (confidence >= threshold.probability))
            rate = accepted.rate()
            yield AtPrecision(
                header=header,
                precision=precision,
                expected_coverage=threshold.coverage,
                expected_precision=threshold.precision,
                observed_coverage=100 * accepted.weights.sum() / hits.weights.sum(),
                observed_precision=rate,
                verdict=verdict_of(precision, (precision, 100), rate.value, rate.interval) if rate else None,
            )


def _verdicts(expected: Accuracies, observed: Accuracies) -> PromiseVerdicts:
    def overall(key: str) -> Verdict | None:
        allowed, interval = expected.interval.get(key), observed.interval[key]
        if not (allowed and interval):
            return None
        return verdict_of(getattr(expected, key), allowed, getattr(observed, key), interval)

    def of_label(header: str) -> Verdict | None:
        promised, rate = expected.labels.get(header), observed.labels[header]
        if not (promised and rate):
            return None
        return verdict_of(promised.value, promised.interval, rate.value, rate.interval)

    labels = {header: of_label(header) for header in observed.labels}
    return PromiseVerdicts(all=overall("all"), seen=overall("seen"), unseen=overall("unseen"), labels=labels)


def verdict_of(promised: float, allowed: Interval, observed: float, interval: Interval) -> Verdict:
    """How an observed figure stands to a promised one.

    Both are estimates, so a gap is clear only if it exceeds their combined margin (Newcombe, 1998).

    Args:
        promised: The figure that the fit expected.
        allowed: Its interval.
        observed: The figure on later pictures.
        interval: That one's interval.
    """
    if allowed[0] <= observed <= allowed[1]:
        return "held"
    if promised - observed > np.hypot(promised - allowed[0], interval[1] - observed):
        return "lower"
    if observed - promised > np.hypot(allowed[1] - promised, observed - interval[0]):
        return "higher"
    return "unclear"
