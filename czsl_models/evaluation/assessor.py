"""One trained model against a data set: first its choices on validation, and then its test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import WORLDS, Dataset, World
from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.flips import Flips, Ranking, Scale
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.scoring import KEPT, Candidates, Scorer, describe, embed_candidates, embed_split

Results = dict[World, dict[str, Any]]

SHOWN = 3  # predictions of a picture in a report's gallery


class Assessor:
    """Each picture and candidate is embedded once, and the open world is scored once for each split."""

    def __init__(self, saved: SavedModel, dataset: Dataset) -> None:
        self.saved = saved
        self.dataset = dataset

    def tune(self, variants: Sequence[Settings], names: Primitives | None) -> Results:
        """Fix the inference settings, the threshold and the biases. `names` replace the model's own name features."""
        model, val = self.saved.model, self.dataset.splits["val"]
        features = embed_split(model, val)
        closed = Scorer(model, features, val.labels, embed_candidates(model, val, "closed"))

        def attempt(settings: Settings) -> tuple[Settings, Flips]:
            model.settings = settings
            return settings, closed.rank().flips()

        model.settings, best = max(map(attempt, variants), key=lambda tried: compute_metrics(tried[1], 1).auc_exact)
        opened = Scorer(model, features, val.labels, self._open_world)
        only, *others = opened.search_filter(feasibility(names or model.name_features(), model.vocabulary.seen))
        flips = dict(zip(WORLDS, (best, *others), strict=True))
        bias = {world: compute_metrics(flips[world], topk=1).bias for world in WORLDS}
        unseen = tuple(sorted(set(self.dataset.splits["test"].pairs) - set(model.vocabulary.seen)))
        self.saved = replace(
            self.saved, bias=bias, filter=only, data_fingerprint=self.dataset.fingerprint, closed_pairs=unseen
        )
        return {world: describe(flips[world], "val", world, bias[world]) for world in WORLDS}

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
