"""What `czsl fit` decides for its user before anything is trained, and the caches that its models share."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from czsl_models.core.devices import best_device
from czsl_models.core.model import Model, build_model
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.folds import FEWEST_FOLDS, most_folds
from czsl_models.errors import InputError, RunError
from czsl_models.evaluation.jackknife import FEWEST_PAIRS
from czsl_models.io.deadline import TooLateError, ending_by
from czsl_models.training.batches import Batches
from czsl_platform.cluster.placement import place, this_machine
from czsl_platform.runs.config import FitConfig
from czsl_platform.workflows.services import Services

CPU_SIZE = 144
ENDING_SECONDS = 15  # for the audit, the report and MLflow
FEATURES_SHARE = 0.25  # of the time for the tokens, which the features and the first model's folds take after them

logger = logging.getLogger(__name__)


class FitSetup:
    """It holds a model of each kind, so that their backbone is loaded once."""

    def __init__(self, config: FitConfig, started: float, dataset: Dataset, services: Services, is_new: bool) -> None:
        """`started` is by `time.monotonic`. A resumed run keeps what was decided for it."""
        self.config, self._started, self._dataset = config, started, dataset
        self.left_out: dict[str, str] = {}  # why, by model
        has_gpu = _has_gpu(config, services)
        self._device = best_device() if config.in_process and has_gpu else torch.device("cpu")
        self._models: dict[str, Model[Any]] = {}
        if is_new:
            self._choose_folds()
            self._choose_size(has_gpu)
        self._build_models(may_fail=is_new)

    @property
    def deadline(self) -> float:
        """For all training, by `time.monotonic`."""
        return self._started + (self.config.time_budget or math.inf) - ENDING_SECONDS

    def fill_first_caches(self) -> None:
        """Those of the first model. Tokens come first, if another model needs them, since they give the features."""
        pictures, budget, begun = self._dataset.splits["train"], self.config.time_budget, time.monotonic()
        try:
            with ending_by(begun + (self.deadline - begun) / (1 + FEATURES_SHARE)):
                for model in self._models.values() if self.config.in_process else ():
                    with suppress(RunError), _own_faults():  # it fails again in its own turn
                        model.cache_features(pictures)
            with ending_by(self.deadline), suppress(RunError):
                self.fill_caches(next(iter(self.config.models)))
            end = time.monotonic()
        except TooLateError as late:
            end = max(late.end + FEATURES_SHARE * (late.end - begun), self.deadline + 1)
        if end > self.deadline:
            raise InputError(
                f"--time-budget {budget:g} is too short for any model. The least is about "
                f"{math.ceil((end - self._started + ENDING_SECONDS) / 10) * 10} seconds."
            )

    def fill_caches(self, name: str) -> None:
        """On a cluster, each node fills its own."""
        if self.config.in_process:
            model, pictures = self._models[name], self._dataset.splits["train"]
            with _own_faults():
                model.inputs(pictures)
                Batches(model, pictures)  # which caches any mirror images

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out[name] = reason
        logger.warning(f"{name} is left out: {reason}")

    def _choose_folds(self) -> None:
        asked = self.config.folds or 0
        limit = asked
        if asked == FitConfig.model_fields["folds"].default:  # fewer, if only then each fold has an interval
            roomy = len(self._dataset.vocabulary.seen) // FEWEST_PAIRS
            limit = min(asked, roomy) if roomy >= FEWEST_FOLDS else asked
        folds = most_folds(self._dataset, limit, self.config.split_seed)
        if asked and folds != asked:
            instead = f"there are {folds}" if folds else "no model can be tested, and the first is fitted as it is"
            logger.warning(f"the data has too few pairs, pictures or groups for {asked} folds, so {instead}")
        first = dict(list(self.config.models.items())[:1])
        self.config = self.config.replace({"folds": folds, "models": self.config.models if folds else first})

    def _choose_size(self, has_gpu: bool) -> None:
        config, first = self.config, next(iter(self.config.models))
        if config.pictures.size:
            return
        if not has_gpu:
            self.config = config.replace({"pictures.size": CPU_SIZE})
            try:
                self._models[first] = self._build(first)
                logger.info(f"Pictures: {CPU_SIZE} px, since there is no GPU; --pictures.size gives another size")
                return
            except InputError:  # as when its patches do not divide that size
                self.config = config
        logger.info("Pictures: at the backbone's own size; --pictures.size gives another")

    def _build_models(self, may_fail: bool) -> None:
        for name in self.config.models:
            try:
                self._models[name] = self._build(name)
            except Exception as error:  # a user's model may raise anything
                if not may_fail or len(self.left_out) + 1 == len(self.config.models):
                    raise
                self.leave_out(name, str(error))
        models = {name: own for name, own in self.config.models.items() if name not in self.left_out}
        self.config = self.config.replace({"model.name": next(iter(models)), "models": models})

    def _build(self, name: str) -> Model[Any]:
        settings = self.config.settings.replace({"model.name": name, **self.config.models[name]})
        return build_model(settings, self._dataset.vocabulary, self._device)


@contextmanager
def _own_faults() -> Iterator[None]:
    """Around a model's code, which may raise anything. Its faults cost only that model."""
    try:
        yield
    except (TooLateError, InputError, OSError):
        raise
    except Exception as error:
        raise RunError(f"{type(error).__name__}: {error}") from error


def _has_gpu(config: FitConfig, services: Services) -> bool:
    if services.joined:
        from czsl_platform.cluster.scaling import plan_placement

        return bool(plan_placement(config, local=False).gpus)
    placement = place(config, [this_machine()])
    torch.set_num_threads(placement.cpus)
    return bool(placement.gpus)
