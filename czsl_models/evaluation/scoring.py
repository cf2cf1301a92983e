"""Scoring a split with a model, never holding the whole score matrix."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from czsl_models.data.dataset import Dataset, Pair, Split, SplitName, Vocabulary, World, candidates
from czsl_models.errors import DivergedError, InputError
from czsl_models.evaluation.feasibility import Filter, best_threshold, thresholds
from czsl_models.evaluation.flips import Flips, find_filtered_flips, find_flips
from czsl_models.evaluation.metrics import accuracy_at, compute_metrics
from czsl_models.inputs import chunks
from czsl_models.model import Model
from czsl_models.training.batches import positions_among

Scale = Literal["log", "probability"]

SCORES_AT_ONCE = 1 << 23


@torch.no_grad()
def embed_inputs(model: Model[Any], inputs: np.ndarray) -> Tensor:
    features = [model.embed(chunk.to(model.device)) for _, chunk in chunks(inputs)]
    return torch.cat(features) if features else torch.empty(0, device=model.device)


def embed_split(model: Model[Any], split: Split) -> Tensor:
    return embed_inputs(model, model.inputs(split))


class Scorer:
    """A split's pictures against one world's candidates. Both are embedded once, however often they are scored."""

    @torch.no_grad()
    def __init__(self, model: Model[Any], split: Split, world: World, features: Tensor) -> None:
        pairs = candidates(model.vocabulary, split, world)
        self._model = model
        self._features = features
        self._candidates = model.embed_pairs(pairs)
        self._pairs = torch.tensor(pairs, device=model.device)
        self._seen = torch.arange(len(pairs), device=model.device) < len(model.vocabulary.seen)
        self._labels = positions_among(pairs, split.labels).to(model.device)

    def flips(self, topk: int = 1, scale: Scale = "log", only: Filter | None = None) -> Flips:
        """A filter drops its columns after scoring, so it does not change the others' scores."""
        check_topk(topk, len(self._pairs))
        dropped = None if only is None else self._of_columns(only.feasibility) < only.threshold
        parts = []
        for scores, labels in self._chunks():
            scaled = scores if scale == "log" else scores.double().exp()
            kept = scaled if dropped is None else scaled.masked_fill(dropped, -math.inf)
            parts.append(find_flips(kept, labels, self._pairs, self._seen, topk))
        return Flips.join(parts)

    def best_filter(self, feasibility: Tensor) -> Filter:
        """The threshold that serves this split best."""
        columns = self._of_columns(feasibility)
        levels = thresholds(columns[~self._seen])
        parts = [find_filtered_flips(scores, labels, self._pairs, columns, levels) for scores, labels in self._chunks()]
        return Filter(feasibility, best_threshold(levels, [Flips.join(level) for level in zip(*parts, strict=True)]))

    @torch.no_grad()
    def _chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in row_chunks(len(self._labels), len(self._pairs)):
            scores = self._model.score(self._features[rows], self._candidates)
            if scores.isnan().any():
                raise DivergedError("the model's scores are not numbers")
            yield scores, self._labels[rows]

    def _of_columns(self, table: Tensor) -> Tensor:
        return table.to(self._pairs.device)[self._pairs.unbind(1)]


def describe(
    flips: Flips, split: SplitName, world: World, saved_bias: float | None, topk: int = 1, scale: Scale = "log"
) -> dict[str, Any]:
    """Every metric, with what it was measured on. A saved bias holds only for top-1 on the log scale."""
    result = asdict(compute_metrics(flips, topk)) | {"split": split, "world": world, "scale": scale}
    if saved_bias is not None and (topk, scale) == (1, "log"):
        result["at_saved_bias"] = asdict(accuracy_at(flips, saved_bias))
    return result


def in_vocabulary(dataset: Dataset, name: SplitName, vocabulary: Vocabulary) -> Split:
    """A split, numbered by a model's vocabulary. What is seen is then what that model was trained on."""
    split, own = dataset.splits[name], dataset.vocabulary
    states = {state: number for number, state in enumerate(vocabulary.states)}
    objects = {obj: number for number, obj in enumerate(vocabulary.objects)}
    unknown = {own.states[state] for state, _ in split.pairs} - states.keys()
    unknown |= {own.objects[obj] for _, obj in split.pairs} - objects.keys()
    if unknown:
        raise InputError(
            f"the model does not know {', '.join(map(repr, sorted(unknown)[:10]))} of {dataset.title}. "
            "Give --data with the states and objects that it was trained on."
        )

    def renumber(pair: Pair) -> Pair:
        return states[own.states[pair[0]]], objects[own.objects[pair[1]]]

    return replace(split, labels=tuple(map(renumber, split.labels)), pairs=tuple(sorted(map(renumber, split.pairs))))


def row_chunks(rows: int, columns: int) -> Iterator[slice]:
    step = max(SCORES_AT_ONCE // columns, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def check_topk(topk: int, pairs: int) -> None:
    if not 1 <= topk <= pairs:
        raise InputError(f"--topk must be from 1 to the number of candidates, {pairs}, not {topk}")
