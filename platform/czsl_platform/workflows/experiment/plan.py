"""What an experiment checks and decides before it writes anything: the data, the folds, the models and the workers."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from czsl_models.backbones.load import keeping_backbones, load_towers
from czsl_models.core.devices import CPU
from czsl_models.core.inputs import BackboneInfo, fingerprint
from czsl_models.core.model import Model, build_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.load import load_dataset, load_pictures
from czsl_models.data.splits.folds import make_folds
from czsl_models.data.store import leasing
from czsl_models.errors import InputError
from czsl_models.evaluation.feasibility import read_word_vectors
from czsl_models.io.remote import Remote
from czsl_models.registry import BASELINES, NEEDS_ALIGNED_TEXT
from czsl_models.training.update import effect_of_passes
from czsl_platform.cluster.environment import check_ray_runs_here
from czsl_platform.execution.evaluator import Evaluator
from czsl_platform.execution.executor import Executor, InProcessExecutor
from czsl_platform.execution.job import Job
from czsl_platform.execution.pool import Need, Needs
from czsl_platform.execution.trainer import same_torch_state
from czsl_platform.runs.config import RunConfig
from czsl_platform.runs.data import data_changes, find_data
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.opening import earlier_run, open_root
from czsl_platform.runs.paths import check_free
from czsl_platform.runs.records import Fingerprints
from czsl_platform.runs.search_space import starting_point
from czsl_platform.runs.spec import RunSpec
from czsl_platform.search.optuna_search import check_search
from czsl_platform.tracking.client import check_server
from czsl_platform.workflows.recording import backbone_fingerprints, refuse_changes
from czsl_platform.workflows.request import Request

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentPlan:
    """An experiment that has passed its checks. Nothing has been written yet."""

    request: Request
    spec: RunSpec
    variants: list[Settings]  # as `spec.variants` gives them
    dataset: Dataset  # with folds, every picture is in its train split
    folds: list[Dataset]
    backbones: dict[str, BackboneInfo]
    baselines: dict[str, list[str]]  # by backbone, the names of the baselines that can run on it
    needs: Needs  # what the models will read of the pictures, which is encoded before any trial starts
    fingerprints: Fingerprints
    executor: Executor
    storage: Remote | None


class TriedModels(NamedTuple):
    """What building an experiment's models has shown. The fields are those of `ExperimentPlan`."""

    backbones: dict[str, BackboneInfo]
    baselines: dict[str, list[str]]
    needs: Needs


@contextmanager
def plan_experiment(
    request: Request, spec: RunSpec, variants: list[Settings], study: RunFolder | None
) -> Iterator[ExperimentPlan]:
    """Check an experiment, and hold its workers until the block ends.

    The storage, MLflow and the cluster are tried first, since checking the data and the weights can take minutes.

    Args:
        request: What the user has asked for.
        spec: The experiment that follows from it.
        variants: The spec's.
        study: An earlier study in `--out`. It is carried on, as `czsl resume` would do.
    """
    with same_torch_state(), leasing(), ExitStack() as stack:
        if study and not request.earlier:
            earlier = stack.enter_context(earlier_run(str(study.path), spec.storage))
            request = replace(request, earlier=earlier)
        if spec.out and not request.earlier:
            check_free(spec.out)
        storage = open_root(spec.storage)
        if spec.tracking_uri:
            check_server(spec.tracking_uri)
        executor = stack.enter_context(_executor(spec))
        if spec.in_process:
            stack.enter_context(keeping_backbones())

        dataset = _load_data(spec, request.earlier)
        folds = _make_folds(dataset, spec)
        check_search(spec, request.sampler, request.earlier)
        word_vectors = read_word_vectors(spec.word_vectors, dataset.vocabulary) if spec.word_vectors else None
        models = _try_models(spec, variants, dataset)

        datasets_by_fold = dict([(None, dataset), *enumerate(folds)])
        job = Job(spec.settings, spec.selection_metric, spec.space, datasets_by_fold, word_vectors, variants)
        executor.prepare(spec, job, Evaluator, request.dry_run)

        fingerprints: Fingerprints = {
            "data_fingerprint": dataset.fingerprint,
            "fold_fingerprints": [fold.fingerprint for fold in folds],
            **backbone_fingerprints(models.backbones),
            "word_vectors_fingerprint": fingerprint(vars(word_vectors)) if word_vectors else None,
        }
        if request.earlier:
            _check_same(request.earlier, spec, fingerprints, dataset)
        yield ExperimentPlan(
            request=request,
            spec=spec,
            variants=variants,
            dataset=dataset,
            folds=folds,
            backbones=models.backbones,
            baselines=models.baselines,
            needs=models.needs,
            fingerprints=fingerprints,
            executor=executor,
            storage=storage,
        )


def _executor(config: RunConfig) -> Executor:
    if config.in_process:
        return InProcessExecutor(config)
    check_ray_runs_here()
    from czsl_platform.execution.on_ray.executor import RayExecutor  # a run in this process must work without Ray

    return RayExecutor(config)


def _load_data(spec: RunSpec, earlier: RunFolder | None) -> Dataset:
    keeps_split = not spec.folds
    if earlier:
        dataset = find_data(spec, earlier, keeps_split)
    elif keeps_split:
        dataset = load_dataset(spec)
    else:
        dataset = load_pictures(spec)
    names = f"{len(dataset.vocabulary.states)} states x {len(dataset.vocabulary.objects)} objects"
    if keeps_split:
        pictures = _counts(dataset)
    else:
        pictures = f"{len(dataset.splits['train']):,}; any split of theirs is set aside"
    logger.info(f"Data: {dataset.title}, {names}; pictures: {pictures}")
    return dataset


def _make_folds(dataset: Dataset, spec: RunSpec) -> list[Dataset]:
    if not spec.folds:
        return []
    folds = make_folds(dataset, spec.folds, spec.split_seed)
    pictures = dataset.splits["train"]
    for number, fold in enumerate(folds):
        left_out = len(pictures) - sum(map(len, fold.splits.values()))
        barred = f"; {left_out:,} left out, whose pair is barred from their group's split" if left_out else ""
        logger.info(f"Fold {number}: {_counts(fold)}{barred}")
    tested = {pair for fold in folds for pair in set(fold.splits["test"].pairs) - set(fold.vocabulary.seen)}
    logger.info(f"{len(tested):,} of the {len(pictures.pairs):,} pairs are held out for test, once each")
    return folds


def _counts(dataset: Dataset) -> str:
    return ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())


def _try_models(spec: RunSpec, variants: list[Settings], data: Dataset) -> TriedModels:
    """Build a model of each kind, backbone and preprocessing, which also downloads the weights once for all trials."""
    _log_backbones(variants, is_demo=spec.data == "demo")
    distinct = {
        (settings.model.name, settings.backbone, settings.pictures.size, settings.pictures.crop): settings
        for settings in reversed(variants)  # so that the first of each kind is kept
    }
    backbones: dict[str, BackboneInfo] = {}
    baselines: dict[str, list[str]] = {}
    for settings in distinct.values():
        model = build_model(settings, data.vocabulary, CPU)
        info = model.backbone_info
        defaults = _defaults_on_backbone(settings, model)
        if defaults:
            logger.info(f"Defaults on this backbone: {defaults}")
            info = replace(info, note=f"{info.note}; its defaults {defaults}".removeprefix("; "))
        if defaults or settings.backbone not in backbones:
            backbones[settings.backbone] = info
            baselines[settings.backbone] = _baselines_of(model)
        passes_per_batch = spec.workers * settings.train.accumulation
        effect = effect_of_passes(model) if passes_per_batch > 1 else None
        if effect:
            logger.warning(f"{settings.model.name}'s {effect} depend on how workers and accumulation divide a batch")
    needs = _needs_by_row(spec, data)  # here, since the backbone is not loaded again while `model` lives
    return TriedModels(backbones, baselines, needs)


def _log_backbones(variants: list[Settings], is_demo: bool) -> None:
    names = list(dict.fromkeys(settings.backbone for settings in variants))
    defaults = {settings.model.default_backbone(demo=is_demo) for settings in variants}
    is_default = len(names) == 1 and names[0] in defaults
    hint = " (the default; --backbone gives another)" if is_default else ""
    logger.info(f"Backbone: {', '.join(names)}{hint}")


def _defaults_on_backbone(settings: Settings, model: Model[Any]) -> str:
    """As text, the settings that a model has chosen for itself to suit its backbone."""
    given = settings.flat()
    return ", ".join(f"{name}={value}" for name, value in model.settings.flat().items() if value != given[name])


def _check_same(folder: RunFolder, spec: RunSpec, fingerprints: Fingerprints, dataset: Dataset) -> None:
    """Refuse to carry on a run with anything that would change its results."""
    earlier = folder.spec()
    try:
        changes = spec.changes_since(earlier, fingerprints)
    except InputError as error:
        raise InputError(f"the settings that {folder.path} has stored do not fit its model. {error}") from None
    refuse_changes(folder, changes, data_changes(folder, dataset) if "data_fingerprint" in changes else ())


def _baselines_of(model: Model[Any]) -> list[str]:
    """The baselines that can run on this model's backbone."""
    if not model.backbone_info.is_loaded_by_czsl:
        return []
    towers = load_towers(model.settings.backbone, model.settings.pictures.size, CPU)
    has_aligned_text = towers is not None and towers.aligned
    return [name for name in BASELINES if has_aligned_text or name not in NEEDS_ALIGNED_TEXT]


def _needs_by_row(spec: RunSpec, data: Dataset) -> Needs:
    """What each row's model reads; in a search, its first trial. What the baselines read is added to the first row."""
    needs: Needs = {}
    first_trial = starting_point(spec.settings, spec.space)
    for label, params in spec.rows.items():
        settings = spec.settings.replace(params | first_trial)
        model = build_model(settings, data.vocabulary, CPU)
        needs[label] = _needs(model, data, spec)
        is_first_row = len(needs) == 1
        if is_first_row and not spec.is_comparison:
            for name in _baselines_of(model):
                with suppress(InputError):  # the results will say that they lack it
                    baseline = build_model(settings.replace({"model.name": name}), data.vocabulary, CPU)
                    needs[label] += _needs(baseline, data, spec)
    return needs


def _needs(model: Model[Any], data: Dataset, spec: RunSpec) -> list[Need]:
    outputs = {
        name: model.stored_outputs(split, training=name == "train") for name, split in data.splits.items() if split
    }
    if spec.folds:  # every picture is in train, and is scored too
        outputs["train"] += model.stored_outputs(data.splits["train"])
    return [need for name in outputs for need in Need.of(model, data.splits[name], outputs[name])]
