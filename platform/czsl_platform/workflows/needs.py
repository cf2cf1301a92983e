"""Finding out, before a run begins, which outputs of which pictures its models will read."""

from contextlib import suppress
from typing import Any

from czsl_models.backbones.load import load_towers
from czsl_models.core.devices import CPU
from czsl_models.core.model import Model, build_model
from czsl_models.data.dataset import Dataset
from czsl_models.errors import InputError
from czsl_models.registry import BASELINES, NEEDS_ALIGNED_TEXT
from czsl_platform.execution.pool import Need, Needs
from czsl_platform.runs.space import first_params
from czsl_platform.runs.spec import RunSpec


def baselines_of(model: Model[Any]) -> list[str]:
    """The baselines that can run on this model's backbone."""
    if not model.backbone_info.is_loaded_by_czsl:
        return []
    towers = load_towers(model.settings.backbone, model.settings.pictures.size, CPU)
    has_aligned_text = towers is not None and towers.aligned
    return [name for name in BASELINES if has_aligned_text or name not in NEEDS_ALIGNED_TEXT]


def needs_by_row(spec: RunSpec, data: Dataset) -> Needs:
    """What each row's model reads; in a search, its first trial. What the baselines read is added to the first row."""
    needs: Needs = {}
    first = {name: domain.corners[0] for name, domain in spec.space.items()} | first_params(spec.settings, spec.space)
    for label, params in spec.rows.items():
        settings = spec.settings.replace(params | first)
        model = build_model(settings, data.vocabulary, CPU)
        needs[label] = _needs(model, data, spec)
        is_first_row = len(needs) == 1
        if is_first_row and not spec.is_comparison:
            for name in baselines_of(model):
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
