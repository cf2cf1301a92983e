"""Finding labels that are likely wrong: those that a model, fitted to the other pictures, scores far below its best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from czsl_models.core.inputs import positions_among
from czsl_models.core.model import Model
from czsl_models.data.dataset import Pair, Split
from czsl_models.data.splits.folds import subset
from czsl_models.evaluation.scoring import Candidates, Features, Scorer

PARTS = 5


@dataclass(frozen=True)
class WrongLabel:
    position: int  # of the picture
    suggested: Pair
    margin: float  # how far that pair's score is above the label's


@torch.no_grad()
def wrong_labels(model: Model[Any], pictures: Split) -> list[WrongLabel]:
    """The suspect labels, likeliest first. `prepare` must fit `model` fully, as with `gda`; it runs once a part."""
    order = np.argsort(pictures.digests).tolist()  # at random, but repeatably
    pairs = list(pictures.pairs)
    found: list[WrongLabel] = []
    for part in range(min(PARTS, len(order)) if len(order) > 1 else 0):
        rows = order[part::PARTS]
        model.prepare(subset(pictures, [row for place, row in enumerate(order) if place % PARTS != part]))
        held_out = subset(pictures, rows)
        scorer = Scorer(model, Features(model, held_out), held_out.labels, Candidates(pairs, model.embed_pairs(pairs)))
        scores = torch.cat([chunk.cpu() for chunk in scorer.scores()])
        best, columns = scores.max(1)
        margins = best - scores[torch.arange(len(rows)), positions_among(pairs, held_out.labels)]
        found += map(WrongLabel, rows, (pairs[column] for column in columns), margins.tolist())
    return sorted((each for each in found if each.margin > 0), key=lambda each: -each.margin)
