"""What the folds' models answer for each held-out picture, by the rules that the shipped model will follow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl_models.core.settings import Settings
from czsl_models.core.tagger import label_probabilities, merge_stateless_pairs, with_shared_object
from czsl_models.core.tagging_results import Calibration
from czsl_models.data.dataset import Dataset
from czsl_models.io.progress import progress
from czsl_models.tagging.folds import Fold, has_new_name, is_new_pair


class Outcomes(NamedTuple):
    """Each field is [pictures], or [pictures, columns], with the attributes first and then the object."""

    rows: np.ndarray  # in the data. A picture can be held out twice: by a fold of pictures, and by one of pairs
    is_of_pairs: np.ndarray
    cosine: np.ndarray  # with the nearest reference
    has_new_name: np.ndarray
    is_new_pair: np.ndarray
    is_seen_pair: np.ndarray
    pair_probability: np.ndarray  # of the best pair; zero if its object has no state
    pair_is_right: np.ndarray
    answers: np.ndarray  # for each column, the likeliest name
    probabilities: np.ndarray  # of those; zero where there is no answer
    label_probabilities: np.ndarray  # of the picture's own likeliest value
    is_labelled: np.ndarray
    is_right: np.ndarray

    @property
    def has_pair(self) -> np.ndarray:
        both: np.ndarray = self.is_labelled[:, 0] & self.is_labelled[:, -1]
        return both


def held_out_outcomes(folds: Sequence[Fold], settings: Settings, calibrations: Sequence[Calibration]) -> Outcomes:
    parts = []
    with progress("Labelling held-out pictures", sum(len(fold.part.held_out) for fold in folds)) as advance:
        for fold in folds:
            for part in _of_fold(fold, settings, calibrations):
                parts.append(part)
                advance(len(part["rows"]))
    return Outcomes(*(torch.cat([part[name] for part in parts]).numpy() for name in Outcomes._fields))


def commonest_answer(
    data: Dataset, rows: np.ndarray, weights: np.ndarray, columns: Sequence[int]
) -> tuple[str, np.ndarray]:
    """The answer in these columns that is right for the most weight, and whether it is right for each of the rows."""
    tags = data.splits["train"].all_tags()
    right_answers = [list(product(*(tags[row][column] for column in columns))) for row in rows]
    totals = defaultdict[tuple[int, ...], float](float)
    for answers, weight in zip(right_answers, weights, strict=True):
        for answer in answers:
            totals[answer] += weight
    commonest = max(sorted(totals), key=totals.__getitem__, default=(0,) * len(columns))
    name = " ".join(data.names[column][value] for column, value in zip(columns, commonest, strict=True))
    return name, np.array([commonest in answers for answers in right_answers])


def _of_fold(fold: Fold, settings: Settings, calibrations: Sequence[Calibration]) -> Iterator[dict[str, Tensor]]:
    rows, counts = torch.tensor(fold.part.held_out), fold.counts[0]
    has_attribute = [of_attribute.has_attribute for of_attribute in fold.counts]
    for chunk, own in fold.log_probabilities(settings, calibrations):
        labels = [each.take(chunk) for each in fold.labels]
        of_pairs = with_shared_object(own, int(counts.objects.count_nonzero()), [each.vote for each in calibrations])
        truths = [*(each.states.bool() for each in labels), labels[0].objects.bool()]
        of_labels = label_probabilities(of_pairs, fold.pairs, [truth.shape[1] for truth in truths], has_attribute)
        columns = list(zip(of_labels, truths, strict=True))
        best, column = merge_stateless_pairs(of_pairs[0], counts.has_attribute[counts.objects > 0]).max(1)
        (state, obj), at = fold.pairs[0][column].T, torch.arange(len(best))
        is_new = is_new_pair(labels[0], counts)
        yield {
            "rows": rows[chunk],
            "is_of_pairs": torch.full_like(is_new, fold.part.is_of_pairs),
            "cosine": fold.cosines[chunk],
            "has_new_name": torch.stack(list(map(has_new_name, labels, fold.counts))).any(0),
            "is_new_pair": is_new,
            "is_seen_pair": labels[0].is_complete & ~is_new & ~has_new_name(labels[0], counts),
            "pair_probability": best.exp() * counts.has_attribute[obj],
            "pair_is_right": truths[0][at, state] & truths[-1][at, obj] & counts.has_attribute[obj],
            "answers": torch.stack([each.argmax(1) for each, _ in columns], 1),
            "probabilities": torch.stack([each.amax(1) for each, _ in columns], 1),
            "label_probabilities": torch.stack([(each * truth).amax(1) for each, truth in columns], 1),
            "is_labelled": torch.stack([truth.any(1) for truth in truths], 1),
            "is_right": torch.stack([truth[at, each.argmax(1)] & each.any(1) for each, truth in columns], 1),
        }
