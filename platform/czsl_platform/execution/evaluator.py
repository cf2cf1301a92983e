"""Tuning and testing trained models. They come and go as files, so that this can run in an actor on any node."""

import time
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, Self, TypeVar

import torch

from czsl_models.backbones.hub import retrying
from czsl_models.core.devices import placed_device
from czsl_models.core.encoding import PictureShard
from czsl_models.core.memory import is_out_of_memory
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.saving import SavedModel, load_model, save_model
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, SearchSpace
from czsl_models.core.tagging_results import CrossValidation, Rules, Shots
from czsl_models.data.dataset import Dataset
from czsl_models.errors import DamagedModelError, DivergedError, InputError, RunError
from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.insights import details, overview
from czsl_models.io.budget import Budget, OutOfTimeError
from czsl_models.io.checksums import digest
from czsl_models.io.disk import as_full_disk
from czsl_models.io.files import Files, pack, unpacked
from czsl_models.tagging.shipping import cross_validate, ship
from czsl_models.tagging.shots import find_shots
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.job import Job
from czsl_platform.logs import warning_on_failure
from czsl_platform.runs.predictions import predictions_table
from czsl_platform.runs.records import Jackknives, Params, StoredResult, TrialSpec

Result = TypeVar("Result")


@dataclass(frozen=True)
class Evaluated:
    trial: int
    model: Files  # as validation has tuned it
    result: StoredResult
    jackknives: Jackknives
    predictions: bytes  # a table of each picture's result
    insights: dict[str, Any] | None  # what a report shows of the test


@dataclass(frozen=True)
class Rejected:
    """A model that could not be evaluated through a fault of its own, such as damaged weights."""

    trial: int
    error: str


class Evaluator:
    """A method that takes `params` builds the model that has those settings, and works on the run's whole data."""

    def __init__(self, job: Job, placement: Placement) -> None:
        torch.set_num_threads(placement.cpus)
        self._job, self._dataset = job, job.datasets[None]
        self._device = placed_device(placement.gpus)
        self._last_model: object = None  # while it lives, the next model shares its backbone

    def run(self, task: Callable[[Self], Result], budget: Budget) -> Result:
        with budget.enforced():
            return task(self)

    def evaluate(self, trial: TrialSpec, model: Files | None, with_insights: bool = False) -> Evaluated | Rejected:
        """Tune a model on validation, and only then score the test split. With no `model`, an untrained one is made."""
        settings, dataset = self._job.settings.replace(trial.params), self._job.datasets[trial.fold]
        try:
            saved = self._load(model, settings) if model else self._untrained(settings, dataset)
            return self._tune_and_test(Assessor(saved, dataset), trial, settings, with_insights)
        except (DamagedModelError, DivergedError) as error:
            return Rejected(trial.id, str(error))

    def encode(self, settings: Settings, shards: Sequence[PictureShard]) -> None:
        encoder_of(self._build(settings, self._dataset)).fill(shards)

    @torch.no_grad()
    def cache_prompts(self, params: Params) -> None:
        """Encode the prompts of every pair, if the model would, so that no fold's evaluation has to."""
        self._build(self._job.settings.replace(params), self._dataset).cache_prompts(self._dataset.vocabulary.grid())

    def find_shots(self, params: Params) -> Shots:
        return find_shots(self._build(self._job.settings.replace(params), self._dataset), self._dataset)

    def cross_validate(
        self, params: Params, shots: Shots, new_share: float | None, split_seed: int
    ) -> CrossValidation | None:
        variants = inference_variants(self._held(params), {})
        return cross_validate(variants, self._dataset, new_share, split_seed, self._device, shots)

    def ship(self, params: Params, shots: Shots, rules: Rules | None) -> Files:
        return _as_files(ship(self._held(params), self._dataset, rules, self._device, shots))

    def _held(self, params: Params) -> Settings:
        """A model's settings, with its backbone loaded."""
        self._build(settings := self._job.settings.replace(params), self._dataset)
        return settings

    def _build(self, settings: Settings, dataset: Dataset) -> Model[Any]:
        model = self._last_model = retrying(lambda: build_model(settings, dataset.vocabulary, self._device))
        return model

    def _untrained(self, settings: Settings, dataset: Dataset) -> SavedModel:
        model = self._build(settings, dataset)
        model.prepare(dataset.splits["train"])
        return SavedModel(model, bias={})

    def _load(self, model: Files, settings: Settings) -> SavedModel:
        with unpacked(model) as folder:  # the backbone is named, since the model's maker may have had another home
            saved = retrying(
                lambda: load_model(folder, self._device, settings.backbone, settings.model.registered_class)
            )
        self._last_model = saved.model
        return saved

    def _tune_and_test(self, assessor: Assessor, trial: TrialSpec, asked: Settings, with_insights: bool) -> Evaluated:
        job, dataset, started = self._job, assessor.dataset, time.monotonic()
        space = job.space if asked.model.name == job.settings.model.name else {}  # a baseline is not searched
        val = assessor.tune(inference_variants(assessor.saved.model.settings, space), job.names, job.metric)
        saved, test, on_probabilities = assessor.saved, assessor.test(), assessor.test("probability")
        tunable = [name for name in asked.model.inference_grid() if name in trial.params or asked.flat()[name] is None]
        objectives = saved.model.objectives()
        result = StoredResult(
            params={name: saved.model.settings.flat()[name] for name in (*space, *tunable)},
            val=val.results,
            test=test.results,
            test_probability=on_probabilities.results,
            default_world=saved.default_world,
            temperature=saved.temperature,
            trainable_parameters=sum(weight.numel() for weights in objectives.values() for weight in weights),
            ruled_out=assessor.ruled_out(),
            seconds=time.monotonic() - started,
        )
        splits = [("val", dataset.splits["val"], val.predictions), ("test", dataset.splits["test"], test.predictions)]
        predictions = predictions_table(dataset.vocabulary, splits)
        jackknives = Jackknives(
            val=val.jackknives,
            test=test.jackknives,
            test_probability=on_probabilities.jackknives,
            default_world=saved.default_world,
            reliability=test.reliability,
            predictions_sha256=digest(predictions),
        )
        insights = None
        if with_insights:
            with warning_on_failure("the report will lack the winner's figures"):
                insights = {"details": details(assessor), "overview": overview(assessor)}
        return Evaluated(trial.id, _as_files(saved), result, jackknives, predictions, insights)


def inference_variants(settings: Settings, space: SearchSpace) -> list[Settings]:
    """The settings among which validation chooses: the model's grid, for each setting that is None or searched.

    If no setting is None, the model's own values come first, so that they win a tie.
    """
    grid, own, has_unset = {}, settings.flat(), False
    for name, values in settings.model.inference_grid().items():
        has_unset |= own[name] is None
        if domain := space.get(name):
            grid[name] = domain.values if isinstance(domain, Choice) else [value for value in values if value in domain]
        elif own[name] is None:
            grid[name] = values
    points = [settings.replace(dict(zip(grid, point, strict=True))) for point in product(*grid.values())]
    return points if has_unset else [settings, *points]


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn a model's failure, in this process or in an actor, into a `RunError`. Bad input or a full disk is none."""
    try:
        yield
    except BdbQuit:
        raise KeyboardInterrupt from None
    except OutOfTimeError:
        raise
    except DamagedModelError as error:
        raise RunError(str(error)) from None
    except InputError as error:
        raise getattr(error, "cause", error) from None  # Ray wraps an actor's error, and adds its traceback
    except Exception as error:
        if full := as_full_disk(error, "the machine that evaluates"):
            raise full from None
        if is_out_of_memory(error):
            raise RunError(
                "the evaluation ran out of memory; the trained models are kept. "
                "Resume with a lower --concurrent-trials, a larger --gpus-per-worker, or a larger node."
            ) from None
        cause = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
        raise RunError(f"the evaluation failed; the trained models are kept.\n{cause}") from error


def _as_files(saved: SavedModel) -> Files:
    with unpacked({}) as folder:
        save_model(saved, folder)
        return pack(folder)
