"""What a user asks for, in a shell or in Python, and the config that follows from it.

From weakest to strongest: the defaults, a recipe, a config file, and flags or keywords.
"""

import json
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import yaml

from czsl_models import upgrade
from czsl_models.config import flatten
from czsl_models.core.model_config import CLIP, SIGLIP, model_config_class
from czsl_models.core.papers import Changes, Recipe
from czsl_models.core.space import Range, SearchSpace
from czsl_models.errors import InputError, suggest
from czsl_models.registry import FIT_MODELS, GPU_FIT_MODELS, find_recipe, find_study
from czsl_platform.runs.config import (
    CONFIGS,
    PYTHON_SAMPLER,
    AblationConfig,
    ComparisonConfig,
    ModelsConfig,
    RecordedConfig,
    RunConfig,
    StudyConfig,
    SweepConfig,
)
from czsl_platform.runs.folder import FORMAT_VERSION, RUN_FILE, RunFolder
from czsl_platform.runs.paths import persistent_path
from czsl_platform.runs.records import INPUTS, Kind, Params
from czsl_platform.runs.search_space import as_texts, cross, exact_text, name_of, resolve_space
from czsl_platform.runs.spec import FitSpec, RunSpec
from czsl_platform.search.progress import TrialProgress

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler


AnyConfig = TypeVar("AnyConfig", bound=RecordedConfig)

LEARNING_RATE = "train.learning_rate"
DEMO_SIZE = 96  # that of its pictures. CLIP then reads 10 tokens of each in place of 50


WithModels = TypeVar("WithModels", bound=ModelsConfig)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BaseRequest(ABC):
    """What the request for an experiment shares with that for a fit."""

    config_file: Path | None = None
    dry_run: bool = False
    call: str = ""  # how the user put it, for the run's records
    earlier: RunFolder | None = None  # the run to carry on, which this process has locked
    changes: Mapping[str, Any] = field(default_factory=dict)  # the flags or keywords, by dotted name

    @property
    @abstractmethod
    def models(self) -> list[str]:
        """The names of the models to train."""

    @abstractmethod
    def defaults(self) -> RecordedConfig:
        """The config before the `changes`."""

    @property
    def model(self) -> str:
        return self.models[0]

    @property
    def given(self) -> set[str]:
        """The settings that the user has chosen, by a flag, a keyword or a config file."""
        return {*flatten(self._file_values), *self.changes}

    def _parse_file(self, config_class: type[AnyConfig]) -> AnyConfig:
        try:
            return config_class.parse(self._file_values)
        except InputError as error:
            raise InputError(f"{self.config_file or self.model}: {error}") from None

    def _changes_to(self, defaults: RecordedConfig) -> dict[str, Any]:
        """The `changes`, with the settings that --in-process implies, and with the MLflow store to use."""
        changes = _with_domains_as_texts(self.changes)
        if changes.get("in_process"):
            changes = {"workers": 1, "address": None, "dashboard": False} | changes  # whatever a file says
        if not changes.get("tracking_uri", defaults.tracking_uri):
            earlier_store = self.earlier.info().tracking_uri if self.earlier else None
            changes["tracking_uri"] = os.environ.get("MLFLOW_TRACKING_URI") or earlier_store
        return changes

    @cached_property
    def _file_values(self) -> dict[str, Any]:
        """The settings in the config file, or in a resume those that the run has stored."""
        if self.earlier and self.config_file:
            raise InputError("a resume takes the run's own config, so leave out --config")
        if self.earlier:
            return self.earlier.spec().config
        return _with_domains_as_texts(_without(self._config_file, {"format_version"}))

    @cached_property
    def _config_file(self) -> dict[str, Any]:
        return read_config(self.config_file, self.model) if self.config_file else {"model": {"name": self.model}}

    def _with_original_defaults(self, config: AnyConfig, given: set[str]) -> AnyConfig:
        """A run that is carried on, or repeated from its config.json, keeps settings whose defaults have changed."""
        run = self.earlier or study_in(config)
        if run:
            stored = run.spec().config
        elif "format_version" in self._config_file:
            # Only the models have gained settings. Any other that the file lacks was deleted, and keeps its default.
            model_settings = {key: value for key, value in self._file_values.items() if key in ("model", "models")}
            stored = config.model_dump(exclude={"models"}) | model_settings
        else:
            return config
        original = upgrade.earlier_defaults(flatten(stored), config.flat(), given)
        if isinstance(config, ModelsConfig):
            original["models"] = upgrade.without_later_defaults(config.models, stored.get("models", {}), given)
        return config.replace(original)


@dataclass(frozen=True)
class FitRequest(BaseRequest):
    """The request for a fit."""

    named_models: tuple[str, ...] = ()  # with none, it has the default ones
    started: float = field(default_factory=time.monotonic)  # --time-budget counts from here

    @property
    def models(self) -> list[str]:
        return list(self.named_models or (*FIT_MODELS, *GPU_FIT_MODELS))

    def defaults(self) -> FitSpec:
        return self._parse_file(FitSpec)

    def resolve(self) -> FitSpec:
        """The spec, with all that can be settled without looking at the data or the cluster."""
        defaults = self.defaults()
        changes = self._changes_to(defaults)
        given = self.given | changes.keys()
        spec = with_models(defaults, self.models, changes, given, recipes=())
        spec = self._with_original_defaults(spec, given)
        return _with_demo_size(spec, given)

    @cached_property
    def _config_file(self) -> dict[str, Any]:
        return upgrade.fit_config_file(super()._config_file)


@dataclass(frozen=True)
class Request(BaseRequest):
    """The request for an experiment."""

    kind: Kind
    subject: str  # a model, a study or a recipe, as the command takes; or models or recipes, with spaces between them
    recipe: str | None = None
    search_space: Callable[[Any], SearchSpace] | None = None  # from the model's config, in place of its own space
    sampler: "BaseSampler | None" = None
    progress: type[TrialProgress] = TrialProgress  # how the trials are shown

    @property
    def models(self) -> list[str]:
        if self.kind == "ablate":
            return [find_study(self.subject).model]
        if self.recipes:
            return [recipe.model for recipe in self.recipes]
        return self.subject.split(" ") if self.has_many_models else [self.subject]

    @property
    def recipes(self) -> list[Recipe]:
        """The recipes to reproduce. Any other kind of experiment has none."""
        return list(map(find_recipe, self.subject.split(" "))) if self.kind == "reproduce" else []

    @property
    def has_many_models(self) -> bool:
        return issubclass(self._config_class, ComparisonConfig)

    @property
    def _config_class(self) -> type[RunConfig]:
        return ComparisonConfig if len(self.recipes) > 1 else CONFIGS[self.kind]

    def defaults(self) -> RunConfig:
        """The config before the `changes`. An earlier run takes no default that its model has gained since."""
        model_defaults = {} if self.has_many_models or self.earlier else model_config_class(self.model).defaults
        weaker = {**model_defaults, **self._recipe_settings()}
        in_file = flatten(self._file_values)
        config = self._parse_file(self._config_class)
        return config.replace({name: value for name, value in weaker.items() if name not in in_file})

    def resolve(self) -> RunConfig:
        """The config, with all that can be settled without looking at the data or the cluster."""
        config = self.defaults()
        changes = self._changes_to(config)
        if self.sampler:
            changes["sampler"] = PYTHON_SAMPLER + type(self.sampler).__name__
        given = self.given | changes.keys()
        has_folds = changes.get("folds") or self._file_values.get("folds")
        if has_folds and "seeds" not in given:
            changes["seeds"] = 1
        if isinstance(config, ComparisonConfig):
            if self.recipes and changes.get("folds", config.folds):
                raise InputError("a recipe keeps its benchmark's split. For folds, use `czsl compare`.")
            check_comparable(self.subject, self.recipes, "data" in given)
            config = with_models(config, self.models, changes, given, self.recipes)
            config = self._with_original_defaults(config, given)
            return _with_demo_size(config, given)
        config = self._with_original_defaults(config.replace(changes), given)
        if config.backbone == "auto":
            config = config.replace({"backbone": config.model.default_backbone(demo=config.data == "demo")})
        config = _with_demo_size(config, given)
        return self._resolve_search(config) if isinstance(config, SweepConfig) else config

    def spec(self, config: RunConfig) -> RunSpec:
        """The resolved `config`, with the rows of the experiment's table of results."""
        rows: dict[str, Params] = {config.model.name: {}}
        if isinstance(config, AblationConfig):
            rows = cross(find_study(self.subject), config.vary, config.settings)
        elif isinstance(config, ComparisonConfig):
            rows = {model: {"model.name": model, **settings} for model, settings in config.models.items()}
        subject = " ".join(rows) if self.has_many_models and not self.recipes else self.subject
        return RunSpec(kind=self.kind, subject=subject, rows=rows, **dict(config))

    def _recipe_settings(self) -> Changes:
        if self.kind == "reproduce" and self.recipe:
            raise InputError(f"{self.subject} is the recipe already, so leave out --recipe")
        if self.has_many_models and self.recipe:
            raise InputError("a recipe is for one model, so leave out --recipe. A --config file sets each model apart.")
        if len(self.recipes) > 1:  # they share only the data; `with_models` applies the rest of each
            return {"data": self.recipes[0].settings["data"]}
        name = self.subject if self.kind == "reproduce" else self.recipe
        if not name:
            return find_study(self.subject).settings if self.kind == "ablate" else {}
        recipe = find_recipe(name)
        if recipe.model != self.model:
            raise InputError(f"the recipe {name} is for the model {recipe.model}, not {self.model}")
        return recipe.settings

    def _resolve_search(self, config: SweepConfig) -> SweepConfig:
        """Write into `search` every setting that is searched, with those of the model's default space."""
        model = config.model
        given = self.given
        default_space = model.search_space()
        base = self.search_space(model) if self.search_space else default_space
        if self.recipe and base.get(LEARNING_RATE) == default_space.get(LEARNING_RATE):
            given.add(LEARNING_RATE)  # the model's range suits its default schedule, and not the recipe's

        texts = config.search
        if "search" not in self.changes:  # flags beat a file's search: they fix a setting, or switch its effect off
            without_effect = type(model)().search_space().keys() - default_space.keys()
            texts = tuple(text for text in texts if name_of(text) not in {*self.changes, *without_effect})
        space = resolve_space(config.settings, base, given, texts)

        if config.sampler == "grid":
            space = _as_grid(space, set(map(name_of, texts)))
            trials = _trials_in_grid(space, config.trials if "trials" in given else None)
            config = config.replace({"trials": trials})
        if config.trials > 1 and not space:
            raise InputError(
                "nothing is left to search, so all trials would be alike. Add --search, or use `czsl train`."
            )
        return config.replace({"search": as_texts(space, config.settings)})


def study_in(config: RecordedConfig) -> RunFolder | None:
    """The earlier run in a study's `--out`, which the command then carries on."""
    folder = RunFolder(persistent_path(config.out)) if isinstance(config, StudyConfig) and config.out else None
    return folder if folder and folder.has(RUN_FILE) else None


def _with_demo_size(config: AnyConfig, given: set[str]) -> AnyConfig:
    """On CLIP, read the demo's pictures at their own size, unless the user has chosen a backbone or a size."""
    rows = config.models.values() if isinstance(config, ModelsConfig) else [{}]
    is_on_clip = all(row.get("backbone", config.backbone) == CLIP for row in rows)
    varied = config.search if isinstance(config, SweepConfig) else getattr(config, "vary", ())
    chosen = given | set(map(name_of, varied))
    if config.data == "demo" and is_on_clip and not chosen & {"backbone", "pictures.size"}:
        return config.replace({"pictures.size": DEMO_SIZE})
    return config


def _with_domains_as_texts(values: Mapping[str, Any]) -> dict[str, Any]:
    """`search` and `vary` as the flags give them. Python and files may also give a mapping, one text, or nothing."""
    texts = {}
    for key in values.keys() & {"search", "vary"}:
        given = values[key] or ()
        if isinstance(given, Mapping):
            given = tuple(starmap(exact_text, given.items()))
        texts[key] = (given,) if isinstance(given, str) else given
    return {**values, **texts}


def _as_grid(space: SearchSpace, named: set[str]) -> SearchSpace:
    """A grid has no place for a range. The model's own ranges are left out, and the user's are refused."""
    ranges = [name for name, domain in space.items() if isinstance(domain, Range)]
    refused = [name for name in ranges if name in named]
    if refused:
        raise InputError(f"--sampler grid needs lists of values, as in KEY=A,B,C, but {refused[0]} has a range")
    if ranges:
        logger.warning(f"a grid cannot search ranges, so these keep their values: {', '.join(ranges)}")
    return {name: domain for name, domain in space.items() if name not in ranges}


def _trials_in_grid(grid: SearchSpace, asked: int | None) -> int:
    """As many as the user has `asked` for, and by default one for each combination."""
    size = math.prod(len(domain.corners) for domain in grid.values())
    if asked is None:
        return size
    if asked > size:
        logger.warning(f"the grid has only {size} combinations, so there are {size} trials")
    return min(asked, size)


def check_comparable(names: str, recipes: Sequence[Recipe], has_data: bool) -> None:
    """Refuse recipes that cannot share a table, which is of one data set and has one row for each model."""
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
        # From weakest to strongest: the model's defaults, its recipe, its section of a config file, and the flags.
        usual = _without(config_class.defaults, INPUTS) | preprocessing
        params = _without({**usual, **paper}, {*given, "data", "backbone"})
        if config.backbone == "auto":
            params["backbone"] = paper.get("backbone") or backbone
        params |= _without(config.models.get(name, {}), changes)
        models[name] = params | {key: value for key, value in changes.items() if key in fields}
        known |= fields
    unknown = [key for key in changes if key.startswith("model.") and key not in known]
    if unknown:
        raise InputError(f"none of these models has the setting {unknown[0]}. {suggest(unknown[0], sorted(known))}")
    return config.replace({"models": models})


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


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


def read_config(path: Path, model: str) -> dict[str, Any]:
    """The settings in a `--config` file, which must be for this `model` or name none."""
    try:
        values = _read_yaml_or_json(path.expanduser()) or {}
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"--config {path} cannot be read as YAML or JSON: {error}") from None
    if not isinstance(values, dict) or not isinstance(values.get("model", {}), dict):
        raise InputError(f"--config {path} must map keys to values, as in `epochs: 5` and `model: {{rank: 32}}`")
    if values.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
        raise InputError(f"--config {path} has a format that this czsl does not know. Upgrade czsl.")
    if values.setdefault("model", {}).setdefault("name", model) != model:
        raise InputError(f"--config {path} is for the model {values['model']['name']}, not {model}")
    return values


def _read_yaml_or_json(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes(), object_pairs_hook=_refusing_repeated_keys)
    return yaml.load(path.read_bytes(), _StrictLoader)


def _refusing_repeated_keys(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both parsers would let the last of two equal keys win without a word."""
    values = {}
    for key, value in items:
        if key in values:
            raise ValueError(f"the key {key!r} is given twice")
        values[key] = value
    return values


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _refusing_repeated_keys((str(key.value), value) for key, value in node.value)
        return super().construct_mapping(node, deep)
