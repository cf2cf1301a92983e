"""Evaluating one trained model: tuning its inference on validation, and then scoring the test split."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.core.results import DEFAULT_METRIC, Scale, SelectionMetric
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset, Pair, Vocabulary, World
from czsl_models.evaluation.flips import Flips, Ranking
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.measuring import Measurement, ScoredSplit
from czsl_models.evaluation.scoring import KEPT, Candidates, Scorer, embed_candidates, embed_split
from czsl_models.evaluation.validation import ValidationScores, Validator

SHOWN = 3  # predictions of a picture in a report's gallery
NAMED = 20  # pairs in a warning


class Assessor:
    """Each picture and candidate is embedded once, and the open world is scored once for each split."""

    def __init__(self, saved: SavedModel, dataset: Dataset) -> None:
        self.saved = saved
        self.dataset = dataset

    def tune(
        self, variants: Sequence[Settings], names: Primitives | None, metric: SelectionMetric = DEFAULT_METRIC
    ) -> ScoredSplit:
        """Fix the inference settings, the threshold, the biases and the default world on validation.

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
        flips, saved = closed.flips | opened.flips, self.saved
        self.saved = replace(
            saved,
            bias={world: metrics.bias for world, metrics in (closed.metrics | opened.metrics).items()},
            filter=opened.filter,
            data_fingerprint=self.dataset.fingerprint,
            closed_pairs=tuple(sorted(set(self.dataset.splits["test"].pairs) - set(model.vocabulary.seen))),
            default_world=saved.default_world if saved.filter else _default_world(flips),  # once chosen, it stays
        )
        return ScoredSplit.of("val", flips, self.saved)

    def test(self, scale: Scale = "log") -> ScoredSplit:
        return ScoredSplit.of("test", self.test_flips(scale), self.saved, scale)

    def ruled_out(self) -> list[Pair]:
        """The pairs that have pictures, and that the model would never predict by default."""
        return ruled_out(self.saved, {label for split in self.dataset.splits.values() for label in split.labels})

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


def ruled_out(saved: SavedModel, pairs: Iterable[Pair]) -> list[Pair]:
    """Those of the pairs that the model's filter drops, if that is on by default."""
    only = saved.filter if saved.default_world == "feasible" else None
    return sorted(pair for pair in pairs if only and only.feasibility[pair] < only.threshold)


def warn_of_ruled_out(pairs: Sequence[Pair], vocabulary: Vocabulary) -> None:
    if names := [f"{vocabulary.states[state]} {vocabulary.objects[obj]}" for state, obj in pairs]:
        more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
        logging.getLogger(__name__).warning(
            f"the model's feasibility filter rules out pairs that the data has pictures of: {', '.join(names[:NAMED])}"
            f"{more}. `czsl predict` gives them only with --world open."
        )


def _default_world(val: Mapping[World, Flips]) -> World:
    """The filter is fitted to keep validation's few unseen pairs, and can drop real ones. So it must clearly gain."""
    areas = {world: Estimate.of(Measurement.of(flips).jackknife, "auc_exact") for world, flips in val.items()}
    return "feasible" if areas["feasible"].lead_over(areas["open"]).is_clear else "open"
