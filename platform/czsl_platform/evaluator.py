"""The evaluation actor. It gets and gives models as files, so it can run on any node, and start again on another."""

import hashlib
import pickle
import uuid
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, cast

import ray
import torch
from ray.actor import ActorProxy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.core.model import Model, Primitives, best_device, build_model
from czsl_models.core.saving import SavedModel, load_model, save_model
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, SearchSpace, Value
from czsl_models.data.dataset import Dataset
from czsl_models.evaluation.assessor import Assessor, Results
from czsl_models.io.files import Files, pack, unpacked
from czsl_platform.cluster.nodes import on_this_node
from czsl_platform.cluster.placement import Placement
from czsl_platform.cluster.supply import Supply

OPEN_WORLDS_HELD = 2  # from a model's tuning to its test. C-GQA's takes 0.9 GB; the best trials are tuned first
RESTARTS = 3


@dataclass(frozen=True)
class Tuned:
    model: Files
    params: dict[str, Value]  # every searched setting, as the model now has it
    val: Results


class Evaluator:
    def __init__(
        self,
        dataset: Dataset,
        supplies: list[Supply],
        space: SearchSpace,
        placement: Placement,
        names: Primitives | None = None,
    ) -> None:
        """`names` are word vectors to judge feasibility by, in place of each model's own."""
        torch.set_num_threads(placement.cpus)
        self._dataset = dataset
        self._supplies = supplies
        self._space = space
        self._names = names
        self._device = best_device() if placement.gpus else torch.device("cpu")
        self._held: dict[bytes, Assessor] = {}  # with what they have embedded, and the backbone that they share

    @ray.method
    def tune(self, model: Files) -> Tuned:
        """Fix a model's inference settings, threshold and biases on validation."""
        return self._tune(self._load(model))

    @ray.method
    def tune_untrained(self, settings: Settings) -> Tuned:
        """The same for a model as it is before its first step."""
        model = build_model(settings, self._dataset.vocabulary, self._device)
        self._fetch_pictures(model)
        model.prepare(self._dataset.splits["train"])
        return self._tune(Assessor(SavedModel(model, bias={}), self._dataset))

    @ray.method
    def test(self, model: Files) -> Results:
        """Score a model just as it is."""
        return self._load(model).test()

    @ray.method
    def assess(self, model: Files) -> tuple[Files, dict[str, Results]]:
        """Tune and test a model that competes with no other, on both scales."""
        assessor = self._load(model)
        self._held.clear()
        tuned = self._tune(assessor)
        return tuned.model, {
            "val": tuned.val,
            "test": assessor.test(),
            "test_probability": assessor.test("probability"),
        }

    @ray.method
    def insights(self, winner: Files, untrained: Files) -> dict[str, Any]:
        from czsl_models.evaluation.insights import details, overview  # it imports scikit-learn

        best = self._load(winner)
        return {**details(best), "winner": overview(best), "untrained": overview(self._load(untrained))}

    def _tune(self, assessor: Assessor) -> Tuned:
        model = assessor.saved.model
        val = assessor.tune(inference_variants(model.settings, self._space), self._names)
        with unpacked({}) as folder:
            save_model(assessor.saved, folder)
            files = pack(folder)
        if len(self._held) >= OPEN_WORLDS_HELD:
            assessor.forget_open_world()
        self._held[_digest(files)] = assessor
        return Tuned(files, {name: model.settings.flat()[name] for name in self._space}, val)

    def _load(self, model: Files) -> Assessor:
        if assessor := self._held.get(_digest(model)):
            return assessor
        with unpacked(model) as folder:
            saved = load_model(folder, self._device)
        self._fetch_pictures(saved.model)
        return Assessor(saved, self._dataset)

    def _fetch_pictures(self, model: Model[Any]) -> None:
        for supply in self._supplies:
            supply.deliver(model.resize)


def _digest(model: Files) -> bytes:
    return hashlib.sha256(b"".join(content for _, content in sorted(model.items()))).digest()


class _RestartableEvaluator(Evaluator):
    """Ray does not keep an actor's large arguments for its restart. So this one reads them from a file on `node`."""

    def __init__(self, file: Path, node: NodeAffinitySchedulingStrategy) -> None:
        read = ray.remote(lambda: file.read_bytes()).options(num_cpus=0, scheduling_strategy=node)
        super().__init__(*pickle.loads(ray.get(read.remote())))


def start_evaluator(
    dataset: Dataset,
    supplies: list[Supply],
    space: SearchSpace,
    placement: Placement,
    names: Primitives | None,
    scratch: Path,
) -> ActorProxy[Evaluator]:
    """It takes one worker's place, so it starts when the trials have ended."""
    file = scratch / f"{uuid.uuid4().hex}.evaluator"
    file.write_bytes(pickle.dumps((dataset, supplies, space, placement, names)))
    actor: Any = ray.remote(_RestartableEvaluator).options(
        num_cpus=placement.cpus, num_gpus=placement.gpus, max_restarts=RESTARTS, max_task_retries=RESTARTS
    )
    return cast(ActorProxy[Evaluator], actor.remote(file, on_this_node()))


def inference_variants(settings: Settings, space: SearchSpace) -> list[Settings]:
    """The settings themselves first, so that they win a tie; then the model's grid, as far as the search allows."""
    grid = {}
    for name, values in settings.model.inference_grid().items():
        if domain := space.get(name):
            grid[name] = domain.values if isinstance(domain, Choice) else [value for value in values if value in domain]
    return [settings, *(settings.replace(dict(zip(grid, point, strict=True))) for point in product(*grid.values()))]
