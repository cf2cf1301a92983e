"""Tuning and testing trained models. They come and go as files, so that this can run in an actor on any node."""

import hashlib
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch

from czsl_models.backbones.hub import retrying
from czsl_models.core.devices import placed_device
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.memory import is_out_of_memory
from czsl_models.core.model import Model, build_model
from czsl_models.core.results import Refit
from czsl_models.core.saving import SavedModel, load_model, save_model
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, SearchSpace
from czsl_models.data.dataset import Dataset, Pair, World
from czsl_models.errors import DamagedModelError, DivergedError, RunError
from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.measuring import ScoredSplit
from czsl_models.evaluation.wrong_labels import wrong_labels
from czsl_models.io.files import Files, pack, unpacked
from czsl_models.training.halves import accuracy_in_halves
from czsl_models.training.refit import refit
from czsl_platform.execution.job import Job
from czsl_platform.runs.audit import Suspect, as_suspects
from czsl_platform.runs.estimates import Jackknives
from czsl_platform.runs.records import Accuracy, Params, Result

OPEN_WORLDS_CACHED = 2  # from a model's tuning to its test. C-GQA's takes 0.9 GB; the best trials are tuned first


@dataclass(frozen=True)
class Tuned:
    model: Files
    params: Params  # every setting that is searched or left to validation, as the model now has it
    backbone: BackboneInfo
    val: ScoredSplit
    default_world: World
    ruled_out: list[Pair]  # pairs that have pictures, and that its default world lacks
    temperature: float
    seen_temperature: float | None


@dataclass(frozen=True)
class Assessed:
    trial: int
    tuned: Tuned
    test: ScoredSplit
    test_probability: ScoredSplit | None = None
    seconds: float = 0

    @property
    def result(self) -> Result:
        tuned = self.tuned
        return Result(
            params=tuned.params,
            val=tuned.val.results,
            test=self.test.results,
            default_world=tuned.default_world,
            temperature=tuned.temperature,
            seen_temperature=tuned.seen_temperature,
        )

    @property
    def jackknives(self) -> Jackknives:
        return Jackknives(
            val=self.tuned.val.jackknives,
            test=self.test.jackknives,
            test_probability=self.test_probability.jackknives if self.test_probability else {},
            default_world=self.tuned.default_world,
            reliability=self.test.reliability,
            refit={"open": self.test.refit} if self.test.refit else {},
        )


@dataclass(frozen=True)
class Rejected:
    """A model that is itself at fault, as with damaged weights."""

    trial: int
    error: str


class Evaluator:
    def __init__(self, job: Job, space: SearchSpace) -> None:
        torch.set_num_threads(job.placement.cpus)
        self._job = job
        self._space = space
        self._device = placed_device(job.placement.gpus)
        self._cache: dict[bytes, Assessor] = {}  # with what they have embedded
        self._backbone_holder: object = None  # the last model; while it lives, the next shares its backbone

    def tune(self, model: Files) -> Tuned:
        """Fix a model's inference settings, threshold, biases and default world on validation."""
        return self._cached(self._load(model))

    def tune_untrained(self, params: Params) -> Tuned:
        """The same for a model as it is before its first step."""
        return self._cached(self._untrained(self._job.settings.replace(params), self._job.dataset))

    def baseline(self, trial: int, params: Params) -> Assessed:
        """Fit, tune and test `gda` on the backbone and pictures of a trial, which has these settings."""
        own, dataset = self._job.settings.replace(params), self._job.dataset_of(trial)
        model = self._build(own, dataset)
        for split in dataset.splits.values():
            model.cache_features(split)
        settings = own.replace({"model.name": "gda"})
        assessor = self._untrained(settings, dataset)
        tuned = self._tune(assessor, settings, {})
        return Assessed(trial, replace(tuned, params={"backbone": settings.backbone, **tuned.params}), assessor.test())

    def test(self, model: Files) -> ScoredSplit:
        """Score a model just as it is."""
        return self._load(model).test()

    def assess(self, trial: int, model: Files) -> Assessed | Rejected:
        """Tune and test a model that competes with no other, on both scales."""
        try:
            assessor, started = self._load(model, trial), time.monotonic()
            self._backbone_holder = assessor.saved.model
            tuned = self._tune(assessor, self._job.settings_of(trial), self._space)
            return Assessed(trial, tuned, assessor.test(), assessor.test("probability"), time.monotonic() - started)
        except (DamagedModelError, DivergedError) as error:
            return Rejected(trial, str(error))

    def refit(self, params: Params, dataset: Dataset, choices: Refit) -> Files:
        """Train a model with these settings on every picture of data that has no split."""
        settings = self._job.settings.replace(params)
        self._build(settings, dataset)
        return _as_files(refit(settings, dataset, choices, self._device))

    def seen_in_halves(self, params: Params, dataset: Dataset, choices: Refit) -> Accuracy | None:
        found = accuracy_in_halves(self._job.settings.replace(params), dataset, choices, self._device)
        return Accuracy(value=found.value, interval=found.interval()) if found else None

    def suspects(self, params: Params, dataset: Dataset, count: int) -> list[Suspect]:
        """The likeliest wrong labels, by the backbone and pictures of a model with these settings."""
        model = self._build(self._job.settings.replace(params).replace({"model.name": "gda"}), dataset)
        return as_suspects(wrong_labels(model, dataset.splits["train"])[:count], dataset)

    def insights(self, winner: Files, untrained: Files) -> dict[str, Any]:
        from czsl_models.evaluation.insights import details, overview  # it imports scikit-learn

        best = self._load(winner)
        return {**details(best), "winner": overview(best), "untrained": overview(self._load(untrained))}

    def _build(self, settings: Settings, dataset: Dataset) -> Model[Any]:
        model = self._backbone_holder = retrying(lambda: build_model(settings, dataset.vocabulary, self._device))
        self._job.fetch_pictures(model.resize)
        return model

    def _untrained(self, settings: Settings, dataset: Dataset) -> Assessor:
        model = self._build(settings, dataset)
        model.prepare(dataset.splits["train"])
        return Assessor(SavedModel(model, bias={}), dataset)

    def _tune(self, assessor: Assessor, asked: Settings, space: SearchSpace) -> Tuned:
        model = assessor.saved.model
        chosen = (*space, *_left_to_validation(asked))
        val = assessor.tune(inference_variants(model.settings, space), self._job.names, self._job.metric)
        saved = assessor.saved
        params = {name: model.settings.flat()[name] for name in chosen}
        return Tuned(
            _as_files(saved),
            params,
            model.backbone_info,
            val,
            saved.default_world,
            assessor.ruled_out(),
            saved.temperature,
            saved.seen_temperature,
        )

    def _cached(self, assessor: Assessor) -> Tuned:
        """Tune a model, and keep what it has embedded for its test."""
        tuned = self._tune(assessor, self._job.settings, self._space)
        if len(self._cache) >= OPEN_WORLDS_CACHED:
            assessor.forget_open_world()
        self._cache[_digest(tuned.model)] = assessor
        return tuned

    def _load(self, model: Files, trial: int = 0) -> Assessor:
        if assessor := self._cache.get(_digest(model)):
            return assessor
        network = self._job.settings_of(trial).model.registered_class
        with unpacked(model) as folder:
            saved = retrying(lambda: load_model(folder, self._device, network=network))
        self._job.fetch_pictures(saved.model.resize)
        return Assessor(saved, self._job.dataset_of(trial))


def inference_variants(settings: Settings, space: SearchSpace) -> list[Settings]:
    """The model's grid, for each setting that is None or searched. Complete settings come first, to win a tie."""
    grid, unset = {}, _left_to_validation(settings)
    for name, values in settings.model.inference_grid().items():
        if domain := space.get(name):
            grid[name] = domain.values if isinstance(domain, Choice) else [value for value in values if value in domain]
        elif name in unset:
            grid[name] = values
    points = [settings.replace(dict(zip(grid, point, strict=True))) for point in product(*grid.values())]
    return points if unset else [settings, *points]


def _left_to_validation(settings: Settings) -> list[str]:
    return [name for name in settings.model.inference_grid() if settings.flat()[name] is None]


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Around calls of an evaluator, in this process or an actor."""
    try:
        yield
    except BdbQuit:
        raise KeyboardInterrupt from None
    except DamagedModelError as error:
        raise RunError(str(error)) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(
                "the evaluation ran out of memory; the trained models are kept. Resume with a lower --top (for a "
                "sweep) or --concurrent-trials (for a study), a larger --gpus-per-worker, or a larger node."
            ) from None
        cause = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
        raise RunError(f"the evaluation failed; the trained models are kept.\n{cause}") from error


def _as_files(saved: SavedModel) -> Files:
    with unpacked({}) as folder:
        save_model(saved, folder)
        return pack(folder)


def _digest(model: Files) -> bytes:
    return hashlib.sha256(b"".join(content for _, content in sorted(model.items()))).digest()
