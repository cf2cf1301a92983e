"""A saved model's answers for labelled pictures, as the outcomes from which a fit measures its promise."""

from typing import NamedTuple

import numpy as np
import torch

from czsl_models.core.devices import send
from czsl_models.core.inputs import ROWS_AT_ONCE, as_tensor
from czsl_models.core.model import embed_inputs
from czsl_models.core.precision import without_tf32
from czsl_models.data.label_table import LabelTable
from czsl_models.evaluation.scoring import row_chunks
from czsl_models.inference.candidates import Among, Chooser, checked_scores
from czsl_models.io.progress import progress
from czsl_models.saved.model import SavedModel
from czsl_models.saved.probabilities import LabelCounts, PairCounts
from czsl_models.tagging.measuring import Outcomes
from czsl_models.tagging.training import first_pairs


class Observation(NamedTuple):
    outcomes: Outcomes  # in the order of the table's rows
    is_unfamiliar: np.ndarray | None  # None if the model cannot tell


def counts_of(saved: SavedModel) -> LabelCounts:
    """What a model's training showed. One from an experiment records only its pairs, so each counts as one picture."""
    if saved.tagger:
        return saved.tagger.counts
    vocabulary = saved.model.vocabulary
    pairs = PairCounts.of(torch.tensor(vocabulary.seen), len(vocabulary.states), len(vocabulary.objects))
    return LabelCounts((pairs,), ())


@torch.no_grad()
@without_tf32()
def observe(saved: SavedModel, table: LabelTable, among: Among) -> Observation:
    """Answer every picture as `czsl predict` would, and judge the answers.

    Args:
        saved: The model.
        table: It has the model's `columns_of`. Names that the model lacks come after its own.
        among: The candidates: a world, or pairs of names that the model knows.
    """
    chooser = Chooser(saved, among)
    counts = counts_of(saved)
    model = chooser.first.model
    candidates = chooser.first.prior.pairs
    pictures, _ = first_pairs(table)
    stored = model.inputs(pictures)
    parts = []
    unfamiliar = []
    with progress("Labelling pictures", len(table)) as advance:
        for chunk in row_chunks(len(table), 8 * len(candidates), min(ROWS_AT_ONCE, model.pictures_at_once)):
            inputs = send(as_tensor(stored[chunk]), model.device)
            choices = chooser.of_inputs(inputs, embed_inputs(model, inputs))
            checked_scores(choices.probabilities.log_of_pairs)
            parts.append(Outcomes.of(choices.probabilities, candidates, counts, table, range(len(table))[chunk]))
            if choices.unfamiliar is not None:
                unfamiliar.append(choices.unfamiliar.cpu().numpy())
            advance(len(inputs))
    return Observation(Outcomes.joined(parts), np.concatenate(unfamiliar) if unfamiliar else None)
