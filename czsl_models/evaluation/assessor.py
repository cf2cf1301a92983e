"""Evaluating one trained model: tuning its inference on validation, and then scoring a test split."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from czsl_models.core.model import Primitives
from czsl_models.core.results import DEFAULT_METRIC, Bin, Scale, SelectionMetric
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset, Pair, Split, Vocabulary, World
from czsl_models.data.findings import first_few
from czsl_models.data.spellings import KnownSpellings
from czsl_models.evaluation.calibration import reliability
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.measuring import ScoredSplit, WorldFigures
from czsl_models.evaluation.ranking import Flips, Ranking
from czsl_models.evaluation.scoring import (
    KEPT,
    Candidates,
    Features,
    Scorer,
    Validator,
    embed_candidates,
)
from czsl_models.saved.model import Filter, SavedModel

SHOWN = 3  # predictions of a picture in a report's gallery
NAMED = 20  # pairs or names in a warning


class _OpenTest(NamedTuple):
    ranking: Ranking
    reliability: dict[str, list[Bin]]  # of `all` pictures, in the default world


class Assessor:
    """Tunes and tests one model. It embeds each candidate once, and each picture too if memory allows."""

    def __init__(self, saved: SavedModel, dataset: Dataset) -> None:
        self.saved = saved
        self.dataset = dataset

    def tune(
        self, variants: Sequence[Settings], names: Primitives | None, metric: SelectionMetric = DEFAULT_METRIC
    ) -> ScoredSplit:
        """Choose the inference settings, the filter, the biases, the default world and the temperature on validation.

        `saved` is replaced by a copy that has them.

        Args:
            variants: The inference settings to choose among. With none, the model keeps its own.
            names: Replace the model's own name features in the feasibility filter.
            metric: The variant for which it is highest is taken, the first on a tie.
        """
        saved = self.saved
        model = saved.model
        validator = Validator(model, self.dataset.splits["val"], names, self._open_world)
        attempts = ((settings, validator.score(metric.world, settings)) for settings in variants or [model.settings])
        chosen, best = max(attempts, key=lambda attempt: metric.of(attempt[1].metrics[metric.world]))

        if metric.world == "closed":
            closed, opened = best, validator.score("open", chosen)
        else:
            closed, opened = validator.score("closed", chosen), best
        flips = closed.flips | opened.flips
        if not saved.filter:  # a model that was tuned before keeps its default world and temperature
            temperature = validator.temperature(opened.metrics["open"].bias, chosen)
            saved = replace(saved, default_world=_default_world(flips), temperature=temperature)
        self.saved = replace(
            saved,
            model=model.with_settings(chosen),
            bias={world: metrics.bias for world, metrics in (closed.metrics | opened.metrics).items()},
            filter=opened.filter,
            data_fingerprint=self.dataset.fingerprint,
            closed_pairs=tuple(sorted(set(self.dataset.splits["test"].pairs) - set(model.vocabulary.seen))),
        )
        return ScoredSplit.of("val", flips, self.saved)

    def test(self, scale: Scale = "log") -> ScoredSplit:
        scored = ScoredSplit.of("test", self.test_flips(scale), self.saved, scale)
        return replace(scored, reliability=self._open_test.reliability)

    def ruled_out(self) -> list[Pair]:
        """The pairs that have pictures, and that the model would never predict by default."""
        return ruled_out(self.saved, self.dataset.photographed)

    def test_flips(self, scale: Scale = "log") -> dict[World, Flips]:
        closed = self.closed_ranking
        opened = self._open_test.ranking
        return {
            "closed": closed.flips(1, scale),
            "open": opened.flips(1, scale),
            "feasible": opened.flips(1, scale, KEPT),
        }

    def forget_open_world(self) -> None:
        """Free the open world's embedded candidates. They are computed again if they are needed."""
        vars(self).pop("_open_world", None)

    @cached_property
    def test_features(self) -> Features:
        return Features(self.saved.model, self.dataset.splits["test"])

    @cached_property
    def closed_ranking(self) -> Ranking:
        candidates = embed_candidates(self.saved.model, self.dataset.splits["test"], "closed")
        return self._test_scorer(candidates).rank(topk=min(SHOWN, len(candidates.pairs)))

    @cached_property
    def _open_test(self) -> _OpenTest:
        saved = self.saved
        scorer = self._test_scorer(self._open_world)
        sample = scorer.sample(saved.bias[saved.default_world], _default_filter(saved))
        bins = {"all": reliability(sample, saved.temperature)}
        self.forget_open_world()
        return _OpenTest(scorer.rank(only=saved.filter), bins)

    @cached_property
    def _open_world(self) -> Candidates:
        return embed_candidates(self.saved.model, self.dataset.splits["val"], "open")

    def _test_scorer(self, candidates: Candidates) -> Scorer:
        return Scorer(self.saved.model, self.test_features, self.dataset.splits["test"].labels, candidates)


def ruled_out(saved: SavedModel, pairs: Iterable[Pair]) -> list[Pair]:
    """Those of the pairs that the model's filter drops, if that is on by default."""
    pair_filter = _default_filter(saved)
    if not pair_filter:
        return []
    return sorted(pair for pair in pairs if pair_filter.feasibility[pair] < pair_filter.threshold)


def _default_filter(saved: SavedModel) -> Filter | None:
    return saved.filter if saved.default_world == "feasible" else None


def warn_of_ruled_out(pairs: Sequence[Pair], vocabulary: Vocabulary) -> None:
    names = [f"{vocabulary.states[state]} {vocabulary.objects[obj]}" for state, obj in pairs]
    if names:
        logging.getLogger(__name__).warning(
            f"the model's feasibility filter rules out pairs that the data has pictures of: {first_few(names, NAMED)}. "
            "`czsl predict` gives them only with --world open."
        )


def _default_world(val: Mapping[World, Flips]) -> World:
    """Use the filter only if it clearly gains: it is fitted to few unseen pairs, and can drop real ones."""
    areas = {world: Estimate.of(WorldFigures.of(flips).jackknife, "auc_exact") for world, flips in val.items()}
    return "feasible" if areas["feasible"].lead_over(areas["open"]).is_clear else "open"


class Unknown(NamedTuple):
    """The names that a model lacks, and how many pictures have one."""

    pictures: int
    states: list[str]
    objects: list[str]

    @property
    def names(self) -> str:
        return first_few([repr(name) for name in (*self.states, *self.objects)], NAMED)


def in_vocabulary(split: Split, vocabulary: Vocabulary, known: Vocabulary) -> tuple[Split, Unknown]:
    """Keep the pictures whose names are in `known`, renumbered by it, and report the unknown names."""
    states = _positions(vocabulary.states, known.states)
    objects = _positions(vocabulary.objects, known.objects)
    pairs = {
        (state, obj): (states[state], objects[obj]) for state, obj in split.pairs if state in states and obj in objects
    }
    rows = [row for row, label in enumerate(split.labels) if label in pairs]
    kept = Split(
        paths=tuple(split.paths[row] for row in rows),
        digests=tuple(split.digests[row] for row in rows),
        labels=tuple(pairs[split.labels[row]] for row in rows),
        pairs=tuple(sorted(set(pairs.values()))),
    )
    new_states = sorted({vocabulary.states[state] for state, _ in split.pairs if state not in states})
    new_objects = sorted({vocabulary.objects[obj] for _, obj in split.pairs if obj not in objects})
    return kept, Unknown(len(split) - len(rows), new_states, new_objects)


def _positions(names: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """From each name's own position to its position among the known ones, if it has one."""
    spellings = KnownSpellings(known)
    positions = {name: position for position, name in enumerate(known)}
    return {number: positions[spellings[name]] for number, name in enumerate(names) if spellings[name] in positions}
