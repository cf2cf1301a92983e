"""Evaluating one trained model: tuning its inference on validation, and then scoring the test split."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.core.results import DEFAULT_METRIC, Results, Scale, SelectionMetric
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import WORLDS, Dataset, World
from czsl_models.evaluation.flips import Flips, Ranking
from czsl_models.evaluation.scoring import KEPT, Candidates, Scorer, describe, embed_candidates, embed_split
from czsl_models.evaluation.validation import ValidationScores, Validator

SHOWN = 3  # predictions of a picture in a report's gallery


class Assessor:
    """Each picture and candidate is embedded once, and the open world is scored once for each split."""

    def __init__(self, saved: SavedModel, dataset: Dataset) -> None:
        self.saved = saved
        self.dataset = dataset

    def tune(
        self, variants: Sequence[Settings], names: Primitives | None, metric: SelectionMetric = DEFAULT_METRIC
    ) -> Results:
        """Fix the inference settings, the threshold and the biases on validation.

        The variant with the highest `metric` is taken, the first on a tie. With none, the settings stay as they are.
        `names` replace the model's own name features.
        """
        model = self.saved.model
        validator = Validator(model, self.dataset.splits["val"], names, self._open_world)

        def attempt(settings: Settings) -> tuple[float, Settings, ValidationScores]:
            model.settings = settings
            scores = validator.score(metric.world)
            return metric.of(scores.metrics[metric.world]), settings, scores

        _, model.settings, best = max(map(attempt, variants or [model.settings]), key=itemgetter(0))
        closed = best if metric.world == "closed" else validator.score("closed")
        opened = validator.score("open") if metric.world == "closed" else best
        results = closed.results() | opened.results()
        self.saved = replace(
            self.saved,
            bias={world: result.bias for world, result in results.items()},
            filter=opened.filter,
            data_fingerprint=self.dataset.fingerprint,
            closed_pairs=tuple(sorted(set(self.dataset.splits["test"].pairs) - set(model.vocabulary.seen))),
        )
        return results

    def test(self, scale: Scale = "log") -> Results:
        flips = self.test_flips(scale)
        return {world: describe(flips[world], "test", world, self.saved.bias[world], scale=scale) for world in WORLDS}

    def test_flips(self, scale: Scale = "log") -> dict[World, Flips]:
        closed, opened = self.closed_ranking, self._open_ranking
        return {
            "closed": closed.flips(1, scale),
            "open": opened.flips(1, scale),
            "feasible": opened.flips(1, scale, KEPT),
        }

    def forget_open_world(self) -> None:
        """Free its embedded candidates, to be made again if they are needed."""
        vars(self).pop("_open_world", None)

    @cached_property
    def test_features(self) -> Tensor:
        return embed_split(self.saved.model, self.dataset.splits["test"])

    @cached_property
    def closed_ranking(self) -> Ranking:
        candidates = embed_candidates(self.saved.model, self.dataset.splits["test"], "closed")
        return self._test_scorer(candidates).rank(topk=min(SHOWN, len(candidates.pairs)))

    @cached_property
    def _open_ranking(self) -> Ranking:
        ranking = self._test_scorer(self._open_world).rank(only=self.saved.filter)
        self.forget_open_world()
        return ranking

    @cached_property
    def _open_world(self) -> Candidates:
        return embed_candidates(self.saved.model, self.dataset.splits["val"], "open")

    def _test_scorer(self, candidates: Candidates) -> Scorer:
        return Scorer(self.saved.model, self.test_features, self.dataset.splits["test"].labels, candidates)
