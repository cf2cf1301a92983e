"""From the scores of a model's folds to a model to ship: its rules, its promise, and its training on every picture."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from czsl_models.core.results import Difference
from czsl_models.core.settings import Settings
from czsl_models.data.label_table import LabelTable
from czsl_models.evaluation.calibration import reliability_bins
from czsl_models.io.progress import progress
from czsl_models.saved.model import SavedModel
from czsl_models.saved.probabilities import LabelCounts, offsets
from czsl_models.saved.tagger import Tagger, blank_appearances, digest_numbers
from czsl_models.saved.tagging_results import (
    NO_SHOTS,
    UNFAMILIAR_PERCENT,
    Accuracies,
    Advice,
    GrowthPoint,
    Roles,
    Rules,
    Shots,
)
from czsl_models.tagging import advice
from czsl_models.tagging.calibration import Calibrated, calibrate, for_each_fold, weights_for_share
from czsl_models.tagging.folds import ScoredFold, labels_needed, plan_folds, score_fold
from czsl_models.tagging.measuring import Measures, Outcomes
from czsl_models.tagging.rates import Hits, thresholds
from czsl_models.tagging.shots import with_shots_grouped
from czsl_models.tagging.training import Trained, count_labels

SUSPECTS = 8  # that the advice lists


class CrossValidation:
    """What a model's folds say of it, once they are calibrated.

    Pictures that a model chose to have labelled are harder than the rest, so no figure or threshold rests on them.

    Args:
        variants: The model's settings, for each variant of the folds' scores.
        folds: They are of one table, whose groups include the shots of one thing.
        new_share: The share of later pictures that will show a new pair. None estimates it.
    """

    def __init__(self, variants: Sequence[Settings], folds: Sequence[ScoredFold], new_share: float | None) -> None:
        self.table = folds[0].table
        self._folds = folds
        self.calibrated = calibrate(folds, len(variants), new_share)
        self.settings = variants[self.calibrated.variant]

        calibrations = for_each_fold(folds, self.calibrated)
        outcomes = Outcomes.joined(list(map(outcomes_of, folds, calibrations)))
        self._in_picture_folds = ~outcomes.is_of_pairs
        self.held_out = outcomes.take(self._in_picture_folds)  # no picture is there twice

        self._is_measured = ~np.isin(outcomes.rows, list(self.table.chosen))
        measured = outcomes.take(self._is_measured)
        is_counted = ~measured.is_of_pairs
        if new_share is None:
            weights = is_counted.astype(float)
        else:
            weights = weights_for_share(torch.tensor(measured.is_new_pair), torch.tensor(is_counted), new_share).numpy()
        self.measures = Measures(self.table, measured, weights)

    @cached_property
    def expected(self) -> Accuracies:
        """The promise: the accuracies that later pictures should get."""
        accuracies = self.measures.accuracies().model_copy(update={"chosen": len(self.table.chosen) or None})
        if not Roles.of(self.table.columns).attributes:
            return accuracies
        new_share = self.calibrated.attributes[0].share_among(self._counts.pairs[0].lacking_share)
        return accuracies.model_copy(update={"new_share": 100 * new_share})

    @cached_property
    def rules(self) -> Rules:
        """The calibrations, the thresholds and the limit for a familiar picture."""
        cosines = self._of_each_picture("cosines")
        usual_cosines = cosines[self._in_picture_folds & self._is_measured]
        least_cosine = float(np.percentile(usual_cosines, UNFAMILIAR_PERCENT, method="lower"))
        is_familiar = cosines[self._is_measured] >= least_cosine
        acceptable = self.measures.acceptable(self._counts)
        sets = Roles.of(self.table.columns).sets
        return Rules(
            columns=[column.info for column in self.table.columns],
            calibrations=self.calibrated.attributes,
            sets=self.calibrated.sets,
            thresholds=[
                thresholds(hits, confidence, is_familiar & (confidence > 0)) for hits, confidence in acceptable
            ],
            name_thresholds=[self.measures.name_thresholds(column, is_familiar) for column in sets],
            least_cosine=least_cosine,
            expected=self.expected,
        )

    @cached_property
    def advice(self) -> Advice:
        table = self.table
        outcomes = self.held_out
        confidence, is_labelled, is_right = map(torch.tensor, outcomes.overall)
        return Advice(
            labels=self.measures.label_results(self.expected),
            photograph_next=advice.photograph_next(table, outcomes, self.expected, self.calibrated.attributes[0]),
            suspects=advice.suspects(table, outcomes)[:SUSPECTS],
            mistakes=advice.surest_mistakes(table, outcomes, self._of_each_picture("nearest")[self._in_picture_folds]),
            reliability=reliability_bins(confidence[is_labelled], is_right[is_labelled]),
        )

    def growth(self, folds: Sequence[ScoredFold]) -> list[GrowthPoint]:
        """The accuracy with the labels of each fold from `plan_growth`, and last the promise with all of them."""
        rates = []
        for fold in folds:
            outcomes = outcomes_of(fold, self.calibrated)
            measures = Measures(self.table, outcomes, np.ones(len(outcomes.rows)))
            rates.append((len(fold.rows.train), measures.hits(outcomes.overall).rate()))
        rates.append((len(self.table), self.measures.hits(self.measures.outcomes.overall).rate()))
        return [GrowthPoint(labels=count, accuracy=rate.value, interval=rate.interval) for count, rate in rates if rate]

    def lead_over(self, other: "CrossValidation") -> Difference:
        """How far the overall accuracy is ahead of another model's, on the pictures that the folds of both held out."""
        _, ours, theirs = np.intersect1d(self._keys(), other._keys(), return_indices=True)
        hits = self.measures.hits(self.measures.outcomes.overall)
        shared = Hits(hits.right[ours], hits.weights[ours], hits.groups[ours])
        return shared.lead_over(other.measures.outcomes.overall.is_right[theirs])

    @cached_property
    def _counts(self) -> LabelCounts:
        return count_labels(self.table)

    def _keys(self) -> np.ndarray:
        """A number for each measured outcome, by which it is matched with another model's.

        It is the picture's row. In the n-th fold of pairs, n times the table's length is added.
        """
        of_pairs = np.cumsum([fold.rows.is_of_pairs for fold in self._folds])
        starts = np.repeat(len(self.table) * of_pairs, [len(fold.rows.held_out) for fold in self._folds])
        keys: np.ndarray = starts[self._is_measured] + self.measures.outcomes.rows
        return keys

    def _of_each_picture(self, name: str) -> np.ndarray:
        return torch.cat([fold.tensors[name] for fold in self._folds]).numpy()


def outcomes_of(fold: ScoredFold, calibrated: Calibrated) -> Outcomes:
    calibrator = calibrated.calibrator(fold.table.columns, fold.counts)
    parts = []
    for chunk in fold.chunks():
        probabilities = calibrator(calibrated.scores(fold, chunk))
        rows = fold.rows.held_out[chunk]
        candidates = calibrator.priors[0].pairs
        parts.append(Outcomes.of(probabilities, candidates, fold.counts, fold.table, rows, fold.rows.is_of_pairs))
    return Outcomes.joined(parts)


def cross_validate(
    variants: Sequence[Settings],
    table: LabelTable,
    device: torch.device,
    shots: Shots = NO_SHOTS,
    *,
    seed: int = 0,
    new_share: float | None = None,
    **planning: Any,
) -> CrossValidation | None:
    """Plan and score every fold in this process, and store none. Returns None if the table is too small.

    Args:
        variants: The model's settings. They differ only in inference.
        table: The pictures and their labels.
        device: Where the models run.
        shots: The pictures of one thing, which stay in one fold.
        seed: It decides the folds.
        new_share: The share of later pictures that will show a new pair. None estimates it.
        planning: Further keywords for `plan_folds`.
    """
    plan = plan_folds(table, seed, shots, variants=len(variants), **planning)
    grouped = with_shots_grouped(table, shots)
    folds = []
    with progress("Cross-validating", len(plan)) as advance:
        for rows in plan:
            folds.append(score_fold(variants, grouped, rows, device))
            advance(1)
    return CrossValidation(variants, folds, new_share) if folds else None


def final_rules(
    table: LabelTable, validation: CrossValidation | None, shots: Shots, table_options: dict[str, Any]
) -> Rules:
    """The rules that a model is shipped with. Without folds, nothing is calibrated and no precision is reached."""
    if validation:
        expected = validation.expected.model_copy(update={"shots": shots.pictures, "things": len(shots.things)})
        return validation.rules.model_copy(update={"expected": expected, "table_options": table_options})
    calibrated = Calibrated.without_folds(table)
    set_sizes = [len(table.columns[column].names) for column in Roles.of(table.columns).sets]
    return Rules(
        columns=[column.info for column in table.columns],
        calibrations=calibrated.attributes,
        sets=calibrated.sets,
        thresholds=[[] for _ in range(len(table.columns) + 1)],
        name_thresholds=[[[] for _ in range(size)] for size in set_sizes],
        expected=Accuracies(labels_needed=labels_needed(table) or None),
        table_options=table_options,
    )


def ship(settings: Settings, table: LabelTable, rules: Rules, device: torch.device) -> SavedModel:
    """Train the final model on every picture. The table's groups must include the shots of one thing."""
    trained = Trained.on(settings, table, device, [calibration.penalty for calibration in rules.sets])
    model, *others = trained.models
    references = trained.references
    if rules.least_cosine is None:  # nothing reads them, and the pictures may be too few to hide in a mean
        references = references[:0]
    tagger = Tagger(
        rules=rules,
        others=tuple(others),
        sets=tuple(head for (head,) in trained.sets),
        counts=count_labels(table),
        references=references,
        blanks=blank_appearances(model),
        trained_on=digest_numbers(table.pictures.digests).unique(),
    )
    bias = _mean_bias(tagger, torch.tensor(model.vocabulary.grid()))
    return SavedModel(
        model,
        {"closed": bias, "open": bias},
        closed_pairs=(),
        default_world="open",
        temperature=rules.calibrations[0].temperature,
        is_refit=True,
        tagger=tagger,
    )


def _mean_bias(tagger: Tagger, pairs: torch.Tensor) -> float:
    """How much more the first attribute's prior adds to an unseen pair than to a seen one, on average."""
    counts = tagger.counts.pairs[0]
    added = offsets(counts, pairs, tagger.rules.calibrations[0])
    unseen = counts.unseen(pairs)
    return (added[unseen].mean() - added[~unseen].mean()).nan_to_num().item()
