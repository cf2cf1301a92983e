"""How plausible each unseen pair is, so that the open world can leave out those that make no sense.

The names' features are the model's own, or come from a file of word vectors as GloVe and fastText publish them.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.errors import InputError
from czsl_models.evaluation.metrics import sampled_auc
from czsl_models.evaluation.ranking import Flips

THRESHOLDS = 50  # that validation tries


def feasibility(names: Primitives, seen: Sequence[Pair]) -> Tensor:
    """Each pair's feasibility [states, objects], which is infinite for a seen pair.

    It is the mean of two cosines: that of the pair's object with the nearest object that was seen in its state, and
    that of its state with the nearest state that was seen on its object.
    """
    is_seen = torch.zeros(len(names.states), len(names.objects), dtype=torch.bool)
    is_seen[torch.tensor(seen).unbind(1)] = True
    scores = (_nearest(names.objects, is_seen) + _nearest(names.states, is_seen.T).T) / 2
    return scores.masked_fill(is_seen, math.inf)


def thresholds(unseen_feasibility: Tensor) -> Tensor:
    """Thresholds in rising order, from one that keeps every pair to one that keeps only the most feasible."""
    lowest, highest = unseen_feasibility.aminmax()
    return torch.linspace(lowest, highest, THRESHOLDS, dtype=torch.float64, device=unseen_feasibility.device)


def best_level(flips: Sequence[Flips]) -> int:
    """The position of the first threshold with the highest `auc`, as in earlier work."""
    areas = [sampled_auc(at_threshold) for at_threshold in flips]
    return areas.index(max(areas))


def _nearest(features: Tensor, is_seen: Tensor) -> Tensor:
    """[partners, names]: each name's highest cosine with those seen with a partner, or -1 if there are none."""
    units = F.normalize(features.detach().cpu().double(), dim=1)
    cosines = units @ units.T
    return torch.stack([cosines.masked_fill(~known, -1).amax(1) for known in is_seen])


def read_word_vectors(path: Path, vocabulary: Vocabulary) -> Primitives:
    """Use a name's own vector if the file has one, or else the mean of its words' vectors."""
    names = (*vocabulary.states, *vocabulary.objects)
    vectors = _read_vectors(path, {key for name in names for key in (name.lower(), *_words(name))})
    parts = {name: [name.lower()] if name.lower() in vectors else _words(name) for name in names}
    missing = sorted({word for words in parts.values() for word in words} - vectors.keys())
    if missing:
        raise InputError(
            f"--word-vectors {path} lacks {', '.join(map(repr, missing[:20]))}. "
            "Add a line for each, or leave out the flag to use the model's own features."
        )
    features = torch.stack([torch.tensor([vectors[word] for word in parts[name]]).mean(0) for name in names])
    return Primitives(*features.tensor_split([len(vocabulary.states)]))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\s._-]+", name.lower()) or [name]


def _read_vectors(path: Path, wanted: set[str]) -> dict[str, list[float]]:
    vectors: dict[str, list[float]] = {}
    width = 0
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                # fastText's first line holds two counts.
                if word in wanted and not (number == 1 and re.fullmatch(r"\d+ \d+", line.strip())):
                    vector = _numbers("".join(rest))
                    width = width or len(vector)
                    if not vector or len(vector) != width:
                        raise InputError(
                            f"--word-vectors {path}, line {number}: expected a word and {width or 'its'} numbers"
                        )
                    vectors.setdefault(word, vector)
    except OSError as error:
        raise InputError(f"cannot read --word-vectors {path}: {error.strerror}") from None
    return vectors


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split()]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
