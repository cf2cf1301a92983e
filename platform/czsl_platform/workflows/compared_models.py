"""The settings of each model in a comparison: its own defaults or recipe, but for what the user has set for all."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from czsl_models.core.model_config import model_config_class
from czsl_models.core.papers import Recipe
from czsl_models.errors import InputError, suggest
from czsl_platform.runs.config import ComparisonConfig


def check_comparable(names: str, recipes: Sequence[Recipe], has_data: bool) -> None:
    """One table has one row for each model, on one data set."""
    by_data: dict[object, list[str]] = defaultdict(list)
    for name, recipe in zip(names.split(" "), recipes, strict=False):
        by_data[recipe.settings["data"]].append(name)
    if len(by_data) > 1 and not has_data:
        commands = "; ".join(f"czsl reproduce {' '.join(own)}" for own in by_data.values())
        raise InputError(f"these recipes are for different benchmarks, and a table is of one. Run: {commands}")
    if len({recipe.model for recipe in recipes}) < len(recipes):
        raise InputError(f"a table has one row for each model, and two of these recipes are of the same: {names}")


def with_models(
    defaults: ComparisonConfig, names: list[str], changes: Mapping[str, Any], given: set[str], recipes: Sequence[Recipe]
) -> ComparisonConfig:
    """Give each model its own settings. One that the user has `given` holds for every model that has it."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{repeated[0]} is named twice. To compare its settings, use `czsl ablate {repeated[0]} --vary`."
        )
    config = defaults.replace({key: value for key, value in changes.items() if not key.startswith("model.")})
    if others := sorted(config.models.keys() - set(names)):
        raise InputError(f"there are settings for {others[0]}, which is not among the models: {', '.join(names)}")
    models, known = {}, set()
    for name in names:
        kind = model_config_class(name)
        fields = {f"model.{field}" for field in kind.model_fields}
        recipe = next((each.settings for each in recipes if each.model == name), {})
        own = {key: value for key, value in {**kind.defaults, **recipe}.items() if key not in {*given, "data"}}
        if config.backbone == "auto":
            own["backbone"] = recipe.get("backbone") or kind().default_backbone(demo=config.data == "demo")
        own |= {key: value for key, value in config.models.get(name, {}).items() if key not in changes}
        models[name] = own | {key: value for key, value in changes.items() if key in fields}
        known |= fields
    if unknown := [key for key in changes if key.startswith("model.") and key not in known]:
        raise InputError(f"none of these models has the setting {unknown[0]}. {suggest(unknown[0], sorted(known))}")
    return config.replace({"models": models})
