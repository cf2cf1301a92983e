"""Tuning and testing trained models. They come and go as files, so that this can run in an actor on any node."""

import time
from dataclasses import dataclass
from typing import Any

from czsl_models.backbones.hub import retrying
from czsl_models.core.settings import Settings, inference_variants
from czsl_models.data.dataset import Dataset
from czsl_models.errors import DamagedModelError, DivergedError
from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.insights import details, overview
from czsl_models.io.checksums import digest
from czsl_models.io.files import Files, unpacked
from czsl_models.saved.model import SavedModel, load_model
from czsl_platform.execution.job import Job
from czsl_platform.execution.pool import PoolWorker, model_as_files
from czsl_platform.logs import warning_on_failure
from czsl_platform.runs.predictions import predictions_table
from czsl_platform.runs.records import Jackknives, StoredResult, TrialSpec


@dataclass(frozen=True)
class Evaluated:
    """What the evaluation of a trial's model sends back to the driver."""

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


class Evaluator(PoolWorker):
    _work: Job

    def evaluate(self, trial: TrialSpec, model: Files | None, with_insights: bool = False) -> Evaluated | Rejected:
        """Tune a model on validation, and only then score the test split. With no `model`, an untrained one is made."""
        settings = self._work.settings.replace(trial.params)
        dataset = self._work.datasets[trial.fold]
        try:
            saved = self._load(model, settings) if model else self._untrained(settings, dataset)
            return self._tune_and_test(Assessor(saved, dataset), trial, settings, with_insights)
        except (DamagedModelError, DivergedError) as error:
            return Rejected(trial.id, str(error))

    def _untrained(self, settings: Settings, dataset: Dataset) -> SavedModel:
        model = self.build(settings, dataset.vocabulary)
        model.prepare(dataset.splits["train"])
        return SavedModel(model, bias={})

    def _load(self, model: Files, settings: Settings) -> SavedModel:
        with unpacked(model) as folder:  # the backbone is named, since its path may differ where the model was trained
            saved = retrying(
                lambda: load_model(folder, self._device, settings.backbone, settings.model.registered_class)
            )
        self._last_model = saved.model
        return saved

    def _tune_and_test(self, assessor: Assessor, trial: TrialSpec, asked: Settings, with_insights: bool) -> Evaluated:
        """`asked` has the trial's settings as they were before validation tuned any of them."""
        job = self._work
        dataset = assessor.dataset
        started = time.monotonic()
        space = job.space if asked.model.name == job.settings.model.name else {}  # a baseline is not searched
        val = assessor.tune(inference_variants(assessor.saved.model.settings, space), job.names, job.metric)
        saved = assessor.saved
        test = assessor.test()
        on_probabilities = assessor.test("probability")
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
        return Evaluated(trial.id, model_as_files(saved), result, jackknives, predictions, insights)
