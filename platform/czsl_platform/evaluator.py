"""The evaluation actor. It keeps the backbone loaded while it tunes and scores one trial's model after another."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import ray
import torch
from ray.actor import ActorProxy

from czsl_models.data.dataset import WORLDS, Dataset, World
from czsl_models.evaluation.feasibility import Filter, feasibility
from czsl_models.evaluation.flips import Flips
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.scoring import Scale, Scorer, describe, embed_split
from czsl_models.model import Model, Primitives, best_device, build_model
from czsl_models.saving import load_model, save_model
from czsl_models.settings import Settings
from czsl_models.space import Choice, SearchSpace, Value
from czsl_platform.cluster.placement import Placement

Results = dict[World, dict[str, Any]]


@dataclass(frozen=True)
class Tuned:
    params: dict[str, Value]  # every searched setting, as the model is now saved
    val: Results


class Evaluator:
    def __init__(
        self, dataset: Dataset, space: SearchSpace, placement: Placement, names: Primitives | None = None
    ) -> None:
        """`names` are word vectors to judge feasibility by, in place of each model's own."""
        torch.set_num_threads(placement.cpus)
        self._dataset = dataset
        self._space = space
        self._names = names
        self._device = best_device() if placement.gpus else torch.device("cpu")
        self._latest: Model[Any] | None = None  # while it lives, the next model shares its backbone

    @ray.method
    def save_untrained(self, settings: Settings, folder: Path) -> None:
        """The model as it is before its first step."""
        self._latest = model = build_model(settings, self._dataset.vocabulary, self._device)
        model.prepare(self._dataset.splits["train"])
        save_model(model, folder, bias={})

    @ray.method
    def tune(self, folder: Path) -> Tuned:
        """Fix a saved model's inference settings, threshold and biases on validation, and save it again with them."""
        return self._tune(folder)

    @ray.method
    def test(self, folder: Path) -> Results:
        """Score the model just as it is saved."""
        return self._test(folder, ["log"])[0]

    @ray.method
    def assess(self, folder: Path) -> dict[str, Results]:
        """Both of those, for a model that competes with no other; and the test again on the probability scale."""
        val = self._tune(folder).val
        test, on_probabilities = self._test(folder, ["log", "probability"])
        return {"val": val, "test": test, "test_probability": on_probabilities}

    def _tune(self, folder: Path) -> Tuned:
        self._latest = model = load_model(folder, self._device).model
        val = self._dataset.splits["val"]
        features = embed_split(model, val)
        closed, opened = Scorer(model, val, "closed", features), Scorer(model, val, "open", features)

        def area(settings: Settings) -> float:
            model.settings = settings
            return compute_metrics(closed.flips(), topk=1).auc_exact

        model.settings = max(inference_variants(model.settings, self._space), key=area)
        only = opened.best_filter(feasibility(self._names or model.name_features(), model.vocabulary.seen))
        flips = _in_each_world(closed, opened, only)
        bias = {world: compute_metrics(flips[world], topk=1).bias for world in WORLDS}
        save_model(model, folder, bias, only, self._dataset.fingerprint)
        chosen = model.settings.flat()
        results = {world: describe(flips[world], "val", world, bias[world]) for world in WORLDS}
        return Tuned({name: chosen[name] for name in self._space}, results)

    def _test(self, folder: Path, scales: list[Scale]) -> list[Results]:
        saved = load_model(folder, self._device)
        self._latest = model = saved.model
        test = self._dataset.splits["test"]
        features = embed_split(model, test)
        closed, opened = Scorer(model, test, "closed", features), Scorer(model, test, "open", features)

        def results(scale: Scale) -> Results:
            flips = _in_each_world(closed, opened, saved.filter, scale)
            return {world: describe(flips[world], "test", world, saved.bias[world], scale=scale) for world in WORLDS}

        return list(map(results, scales))


def _in_each_world(closed: Scorer, opened: Scorer, only: Filter | None, scale: Scale = "log") -> dict[World, Flips]:
    return {"closed": closed.flips(1, scale), "open": opened.flips(1, scale), "feasible": opened.flips(1, scale, only)}


def start_evaluator(
    dataset: Dataset, space: SearchSpace, placement: Placement, names: Primitives | None
) -> ActorProxy[Evaluator]:
    """It takes one worker's place, so it starts when the trials have ended."""
    actor = ray.remote(Evaluator).options(num_cpus=placement.cpus, num_gpus=placement.gpus)
    return actor.remote(dataset, space, placement, names)


def inference_variants(settings: Settings, space: SearchSpace) -> list[Settings]:
    """The settings themselves first, so that they win a tie; then the model's grid, as far as the search allows."""
    grid = {}
    for name, values in settings.model.inference_grid().items():
        if domain := space.get(name):
            grid[name] = domain.values if isinstance(domain, Choice) else [value for value in values if value in domain]
    return [settings, *(settings.replace(dict(zip(grid, point, strict=True))) for point in product(*grid.values()))]
