"""What `czsl fit` checks and decides before it writes anything: the table, the models, the size and the workers."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from czsl_models.backbones.load import keeping_backbones
from czsl_models.core.devices import CPU
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings
from czsl_models.data.findings import first_few
from czsl_models.data.label_table import LabelTable
from czsl_models.data.store import leasing
from czsl_models.data.unlabelled import load_labelled
from czsl_models.errors import InputError
from czsl_models.io.remote import Remote
from czsl_models.io.uris import is_uri
from czsl_models.registry import GPU_FIT_MODELS
from czsl_models.tagging.collection import NAMES_MODEL
from czsl_models.tagging.folds import plan_folds
from czsl_models.tagging.picture_size import build_at_default_size
from czsl_models.tagging.shots import describing_outputs
from czsl_models.tagging.training import first_pairs, has_partial_labels
from czsl_platform.cluster.environment import check_ray_runs_here, cluster_address
from czsl_platform.cluster.placement import this_machine
from czsl_platform.execution.fitter import Fitter, FitWork
from czsl_platform.execution.pool import LocalPool, Need, Pool
from czsl_platform.execution.trainer import same_torch_state
from czsl_platform.runs.data import find_table
from czsl_platform.runs.opening import open_root
from czsl_platform.runs.paths import check_free
from czsl_platform.runs.records import Fingerprints, Params
from czsl_platform.runs.spec import FitSpec
from czsl_platform.tracking.client import check_server
from czsl_platform.workflows.recording import backbone_fingerprints, refuse_changes
from czsl_platform.workflows.request import FitRequest

NEEDS_PLAIN_LABELS = "it takes no set, no second attribute, and no picture with only one of its two labels"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelPlan:
    """What building one of a fit's models has shown."""

    settings: Settings
    backbone: BackboneInfo
    needs: list[Need]  # what it reads of the pictures
    is_trained: bool  # whether it takes training steps


@dataclass(frozen=True)
class FitPlan:
    """A fit that has passed its checks. Nothing has been written yet."""

    request: FitRequest
    spec: FitSpec
    table: LabelTable
    models: dict[str, ModelPlan]  # in the order of preference
    left_out: dict[str, str]  # why, for each model that cannot be used
    pool: Pool
    storage: Remote | None

    @property
    def backbones(self) -> dict[str, BackboneInfo]:
        return {model.settings.backbone: model.backbone for model in self.models.values()}

    @property
    def fingerprints(self) -> Fingerprints:
        return {"data_fingerprint": self.table.fingerprint, **backbone_fingerprints(self.backbones)}


@contextmanager
def plan_fit(request: FitRequest, spec: FitSpec) -> Iterator[FitPlan]:
    """Check a fit, and hold its workers until the block ends.

    The storage, MLflow and the cluster are tried first, since checking the data and the weights can take minutes.
    """
    with same_torch_state(), leasing(), keeping_backbones(), ExitStack() as stack:
        earlier = request.earlier
        if "in_process" not in request.given:
            spec = spec.replace({"in_process": not _needs_ray(spec)})
        if spec.out and not earlier:
            check_free(spec.out)
        storage = open_root(spec.storage)
        if spec.tracking_uri:
            check_server(spec.tracking_uri)
        pool = stack.enter_context(_pool(spec))

        table = find_table(spec, earlier) if earlier else load_labelled(spec)
        columns = ", ".join(f"{len(column.names):,} names in {column.header!r}" for column in table.columns)
        logger.info(f"Data: {table.title}, {len(table):,} pictures; {columns}")

        left_out: dict[str, str] = {}
        if earlier:  # its models and the pictures' size are settled, and each model must still work
            models = {name: _plan_model(spec, table, _build(spec, table, name)) for name in spec.models}
        else:
            has_gpu = pool.has_gpu(spec)
            spec = _with_suitable_models(request, spec, table, has_gpu, left_out)
            spec, models = _try_models(spec, table, has_gpu, left_out)
        spec = _with_models(spec, {name: spec.models[name] for name in models})
        for name, reason in left_out.items():
            logger.warning(f"{name} is left out: {reason}")

        plan = FitPlan(request, spec, table, models, left_out, pool, storage)
        logger.info(f"Backbone: {', '.join(plan.backbones)}")
        if earlier:
            refuse_changes(earlier, spec.changes_since(earlier.spec(), plan.fingerprints))
        work = FitWork(table, [model.settings for model in models.values()])
        pool.prepare(spec, work, Fitter, request.dry_run)
        yield plan


def _needs_ray(spec: FitSpec) -> bool:
    """Whether there is a cluster or more than one GPU to use, or a flag that only Ray can serve."""
    is_asked_for = spec.workers > 1 or spec.dashboard or spec.address or cluster_address(None)
    is_started = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return bool(is_asked_for or is_started or this_machine()["GPU"] > 1)


def _pool(spec: FitSpec) -> Pool:
    if spec.in_process:
        return LocalPool(spec)
    check_ray_runs_here()
    from czsl_platform.execution.on_ray.pool import RayPool  # a fit in this process must work without Ray

    return RayPool(spec)


def _with_models(spec: FitSpec, models: dict[str, Params]) -> FitSpec:
    """The spec with just these models. Its `model` must always be the first of them."""
    return spec.replace({"model.name": next(iter(models)), "models": models})


def _with_suitable_models(
    request: FitRequest, spec: FitSpec, table: LabelTable, has_gpu: bool, left_out: dict[str, str]
) -> FitSpec:
    """The spec with the models that suit the table and the machine, each with its defaults in a fit.

    A model that cannot take the table's labels is added to `left_out`.
    """
    if spec.names:
        spec = _starting_from_names(spec, request.named_models)
    names = [name for name in spec.models if has_gpu or request.named_models or name not in GPU_FIT_MODELS]
    if has_partial_labels(table):
        left_out |= {name: NEEDS_PLAIN_LABELS for name in names if not model_config_class(name).takes_partial_labels}
        names = [name for name in names if name not in left_out]
    if not names:
        raise InputError(f"{next(iter(left_out))} cannot be fitted to this table: {NEEDS_PLAIN_LABELS}. Use stack.")
    if not spec.names and not plan_folds(table, spec.split_seed, pair_folds=None):
        logger.warning("the data has too few pictures or groups to test a model, so the first is fitted as it is")
        names = names[:1]
    models = {name: spec.settings_of(name).model.defaults_in_fit(len(table)) | spec.models[name] for name in names}
    return _with_models(spec, models)


def _starting_from_names(spec: FitSpec, named_models: tuple[str, ...]) -> FitSpec:
    """The spec with the one model that takes --names. That path becomes absolute, so that any resume finds it."""
    assert spec.names
    if set(named_models) - {NAMES_MODEL}:
        raise InputError(f"only {NAMES_MODEL} can start from --names. Leave out the other models, or --names.")
    path = spec.names if is_uri(spec.names) else str(Path(spec.names).expanduser().absolute())
    models = {NAMES_MODEL: {"model.from_names": True, **spec.models[NAMES_MODEL]}}
    return _with_models(spec.replace({"names": path}), models)


def _try_models(
    spec: FitSpec, table: LabelTable, has_gpu: bool, left_out: dict[str, str]
) -> tuple[FitSpec, dict[str, ModelPlan]]:
    """Build each model once, which also downloads its weights for all workers. The first settles the pictures' size.

    A model that fails is added to `left_out`. If all of them fail, the last one's error is raised.

    Returns:
        The spec with the pictures' size, and the plan of each model that works.
    """
    names = list(spec.models)
    plans = {}
    for name in names:
        try:
            if name == names[0]:
                model = _build_at_default_size(spec, table, name, has_gpu)
                spec = spec.replace({"pictures.size": model.settings.pictures.size})
            else:
                model = _build(spec, table, name)
            plans[name] = _plan_model(spec, table, model)
        except Exception as error:  # a user's model may raise anything
            if name == names[-1] and not plans:
                raise
            left_out[name] = str(error)
    return spec, plans


def _build(spec: FitSpec, table: LabelTable, name: str) -> Model[Any]:
    _, vocabulary = first_pairs(table)
    return build_model(spec.settings_of(name), vocabulary, CPU)


def _build_at_default_size(spec: FitSpec, table: LabelTable, name: str, has_gpu: bool) -> Model[Any]:
    _, vocabulary = first_pairs(table)
    try:
        return build_at_default_size(spec.settings_of(name), table.pictures, vocabulary, has_gpu)
    except Exception:  # a user's model may work only at its backbone's own size
        return _build(spec, table, name)


def _plan_model(spec: FitSpec, table: LabelTable, model: Model[Any]) -> ModelPlan:
    if spec.names:
        _check_can_answer(model, table)
    pictures, _ = first_pairs(table)
    outputs = [
        *model.stored_outputs(pictures, training=True),
        *model.stored_outputs(pictures),
        *describing_outputs(model.network_for_store()),
    ]
    needs = Need.of(model, table.pictures, outputs)
    return ModelPlan(model.settings, model.backbone_info, needs, is_trained=bool(model.objectives()))


def _check_can_answer(model: Model[Any], table: LabelTable) -> None:
    """A column with no label at all can be answered only by a model that reads the names as text."""
    unlabelled = [column.header for column in table.columns if not any(column.values)]
    if unlabelled and model.prompt_features is None:
        raise InputError(
            f"{model.settings.backbone} gives the model no text, so it needs labels, and there are none for "
            f"{first_few(unlabelled)}. Label some pictures, or use a backbone that has a text tower, "
            "such as the default."
        )
