"""Features of the states' and objects' names from a text file of word vectors, as GloVe and fastText publish them."""

import math
import re
from pathlib import Path

import torch

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Vocabulary
from czsl_models.errors import InputError


def read_word_vectors(path: Path, vocabulary: Vocabulary) -> Primitives:
    """Use a name's own vector if the file has one, or else the mean of its words' vectors."""
    names = (*vocabulary.states, *vocabulary.objects)
    vectors = _read(path, {key for name in names for key in (name.lower(), *_words(name))})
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


def _read(path: Path, wanted: set[str]) -> dict[str, list[float]]:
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
