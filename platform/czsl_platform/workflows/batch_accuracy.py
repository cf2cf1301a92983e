"""How often the answers of `czsl predict` are right on a labelled batch, counted as a fit's promise is."""

from collections.abc import Iterator

import numpy as np
import torch

from czsl_models.core.devices import send
from czsl_models.core.inputs import ROWS_AT_ONCE, as_tensor
from czsl_models.core.model import embed_inputs
from czsl_models.core.precision import without_tf32
from czsl_models.core.results import Record
from czsl_models.core.saving import SavedModel
from czsl_models.core.tagging_results import Rate
from czsl_models.data.dataset import Dataset, Split
from czsl_models.data.readers.spellings import KnownSpellings
from czsl_models.data.splits.components import component_numbers
from czsl_models.evaluation.scoring import row_chunks
from czsl_models.inference.answers import Answer, warn_of_unfamiliar_batch
from czsl_models.inference.candidates import Among, Chooser
from czsl_models.inference.prediction import answers_of
from czsl_models.io.progress import progress
from czsl_models.tagging.rates import Hits


class BatchAccuracy(Record):
    """A picture with a name that the model lacks counts as wrong. A figure is None if no picture tells it."""

    all: Rate | None  # of the best pair
    seen: Rate | None
    unseen: Rate | None  # on the pictures whose names the model knows, and whose pair training did not show
    state: Rate | None
    object: Rate | None
    unfamiliar: int | None  # pictures; None if the model cannot tell


def batch_accuracy(saved: SavedModel, among: Among, batch: Dataset) -> BatchAccuracy:
    """`batch` has every picture in train, with its own names. `saved` has one attribute."""
    pictures, known = batch.splits["train"], saved.model.vocabulary
    state_for, object_for = KnownSpellings(known.states), KnownSpellings(known.objects)
    states, objects = batch.vocabulary.states, batch.vocabulary.objects
    labels = [(state_for[states[state]], object_for[objects[obj]]) for state, obj in pictures.labels]
    seen_pairs = {(known.states[state], known.objects[obj]) for state, obj in known.seen}
    is_seen = np.array([label in seen_pairs for label in labels])
    is_known = np.array([state in known.states and obj in known.objects for state, obj in labels])

    answers = list(_answers(Chooser(saved, among), pictures))
    best_pairs = [(answer.predictions[0].state, answer.predictions[0].object) for answer in answers]
    best_names = [[label.name for label in answer.labels.values()] for answer in answers]
    truth = np.array(labels, object)
    pair_is_right = (np.array(best_pairs, object) == truth).all(1)
    state_is_right, object_is_right = (np.array(best_names, object) == truth).T
    unfamiliar = sum(bool(answer.unfamiliar) for answer in answers)
    warn_of_unfamiliar_batch(unfamiliar, len(answers))

    groups = component_numbers(pictures)
    weights = np.ones(len(pictures))
    pairs = Hits(pair_is_right, weights, groups)
    return BatchAccuracy(
        all=pairs.rate(),
        seen=pairs.among(is_seen).rate(),
        unseen=pairs.among(is_known & ~is_seen).rate(),
        state=Hits(state_is_right, weights, groups).rate(),
        object=Hits(object_is_right, weights, groups).rate(),
        unfamiliar=None if answers[0].unfamiliar is None else unfamiliar,
    )


def _answers(chooser: Chooser, pictures: Split) -> Iterator[Answer]:
    model = chooser.first.model
    stored = model.inputs(pictures)
    with progress("Labelling pictures", len(pictures)) as advance:
        for rows in row_chunks(len(pictures), len(chooser.first.pairs), min(ROWS_AT_ONCE, model.pictures_at_once)):
            inputs = send(as_tensor(stored[rows]), model.device)
            with torch.no_grad(), without_tf32():
                features = embed_inputs(model, inputs)
            yield from answers_of(chooser, inputs, features, top=1, thresholds=None)
            advance(len(inputs))
