"""The settings of each model in a comparison: its own defaults or recipe, on one backbone and preprocessing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from czsl_models.core.model_config import CLIP, SIGLIP, model_config_class
from czsl_models.core.papers import Recipe
from czsl_models.errors import InputError, suggest
from czsl_platform.runs.config import ModelsConfig
from czsl_platform.runs.records import INPUTS, Params

WithModels = TypeVar("WithModels", bound=ModelsConfig)


def check_comparable(names: str, recipes: Sequence[Recipe], has_data: bool) -> None:
    """One table has one row for each model, on one data set."""
    by_data: dict[object, list[str]] = defaultdict(list)
    for name, recipe in zip(names.split(" "), recipes, strict=False):
        by_data[recipe.settings["data"]].append(name)
    if len(by_data) > 1 and not has_data:
        commands = "; ".join(f"czsl reproduce {' '.join(recipe_names)}" for recipe_names in by_data.values())
        raise InputError(f"these recipes are for different benchmarks, and a table is of one. Run: {commands}")
    if len({recipe.model for recipe in recipes}) < len(recipes):
        raise InputError(f"a table has one row for each model, and two of these recipes are of the same: {names}")


def with_models(
    defaults: WithModels, names: list[str], changes: Mapping[str, Any], given: set[str], recipes: Sequence[Recipe]
) -> WithModels:
    """The command's config, with each model's own settings under `models`.

    Args:
        defaults: The config to start from.
        names: The models to compare.
        changes: The values to set, by dotted name. A `model.` setting goes to every model that has it.
        given: The names of the settings that the user has given. No model's default or recipe overrides them.
        recipes: The papers' settings for any of these models. They override the models' defaults.
    """
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(
            f"{repeated[0]} is named twice. To compare its settings, use `czsl ablate {repeated[0]} --vary`."
        )
    config = defaults.replace({key: value for key, value in changes.items() if not key.startswith("model.")})
    others = sorted(config.models.keys() - set(names))
    if others:
        raise InputError(f"there are settings for {others[0]}, which is not among the models: {', '.join(names)}")
    backbone, preprocessing = _shared_inputs(names, demo=config.data == "demo")
    models = {}
    known = set()
    for name in names:
        config_class = model_config_class(name)
        fields = {f"model.{field}" for field in config_class.model_fields}
        paper = next((recipe.settings for recipe in recipes if recipe.model == name), {})
        usual = {key: value for key, value in config_class.defaults.items() if key not in INPUTS} | preprocessing
        params = {key: value for key, value in {**usual, **paper}.items() if key not in {*given, "data", "backbone"}}
        if config.backbone == "auto":
            params["backbone"] = paper.get("backbone") or backbone
        params |= {key: value for key, value in config.models.get(name, {}).items() if key not in changes}
        models[name] = params | {key: value for key, value in changes.items() if key in fields}
        known |= fields
    unknown = [key for key in changes if key.startswith("model.") and key not in known]
    if unknown:
        raise InputError(f"none of these models has the setting {unknown[0]}. {suggest(unknown[0], sorted(known))}")
    return config.replace({"models": models})


def _shared_inputs(names: list[str], demo: bool) -> tuple[str, Params]:
    """One backbone for all these models, and the preprocessing that all their defaults agree on.

    Every built-in model runs on CLIP, all but dfsp on SigLIP, and few on a network without text.
    """
    config_classes = [model_config_class(name) for name in names]
    first, *others = config_classes
    backbones = [config_class().default_backbone(demo) for config_class in config_classes]
    backbone = next((name for name in (CLIP, SIGLIP) if name in backbones), backbones[0])
    agreed = {
        key: value
        for key, value in first.defaults.items()
        if key in INPUTS and all(other.defaults.get(key) == value for other in others)
    }
    return backbone, agreed
