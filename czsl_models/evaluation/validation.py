"""Scoring the validation split: for the loop, which selects an epoch, and for the tuning of inference settings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from czsl_models.core.model import Model, Primitives
from czsl_models.core.results import Metrics
from czsl_models.core.saving import Filter
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Split, World
from czsl_models.evaluation.calibration import fit_temperature
from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.flips import Flips
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.scoring import Candidates, Features, Scorer, embed_candidates


@dataclass(frozen=True)
class ValidationScores:
    """What one pass over the scores gives: the closed world, or else both open worlds and the best filter."""

    flips: dict[World, Flips]
    filter: Filter | None = None

    @cached_property
    def metrics(self) -> dict[World, Metrics]:
        return {world: compute_metrics(flips, topk=1) for world, flips in self.flips.items()}


class Validator:
    """Scores a model on validation, at its present weights. Every worker must make each call."""

    def __init__(
        self,
        model: Model[Any],
        val: Split,
        names: Primitives | None = None,
        open_world: Candidates | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`names` replace the model's own name features. `open_world` is for a caller that has embedded it already.

        `dtype` is the towers' precision. The scores are float32.
        """
        self._model = model
        self._val = val
        self._names = names
        self._open_world = open_world
        self._dtype = dtype if model.embeds_under_autocast else torch.float32
        self._features = Features(model, val, self._dtype)

    def score(self, world: World, settings: Settings | None = None) -> ValidationScores:
        """Score with the given inference settings, or else with the model's own."""
        scorer = self._scorer_in(world, settings)
        if world == "closed":
            return ValidationScores({"closed": scorer.rank().flips()})
        only, unfiltered, filtered = scorer.search_filter(self._feasibility)
        return ValidationScores({"open": unfiltered, "feasible": filtered}, only)

    def temperature(self, bias: float, settings: Settings | None = None) -> float:
        """The best open-world temperature at this bias."""
        return fit_temperature(self._scorer_in("open", settings).sample(bias))

    @cached_property
    def _closed_scorer(self) -> Scorer:
        return self._scorer(embed_candidates(self._model, self._val, "closed", self._dtype))

    @cached_property
    def _open_scorer(self) -> Scorer:
        return self._scorer(self._open_world or embed_candidates(self._model, self._val, "open", self._dtype))

    @cached_property
    def _feasibility(self) -> Tensor:
        return feasibility(self._names or self._model.name_features(), self._model.vocabulary.seen)

    def _scorer_in(self, world: World, settings: Settings | None) -> Scorer:
        scorer = self._closed_scorer if world == "closed" else self._open_scorer
        return scorer.with_settings(settings) if settings else scorer

    def _scorer(self, candidates: Candidates) -> Scorer:
        return Scorer(self._model, self._features, self._val.labels, candidates)
