"""What a user asks for, in a shell or in Python, and the config that follows from it.

From weakest to strongest: the defaults, a recipe, a config file, and flags or keywords.
"""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from czsl_models.config import flatten
from czsl_models.core.model_config import model_config_class
from czsl_models.core.papers import Changes, Recipe
from czsl_models.core.space import Range, SearchSpace
from czsl_models.errors import InputError
from czsl_models.registry import find_recipe, find_study
from czsl_platform.runs.config import (
    PYTHON_SAMPLER,
    AblationConfig,
    ComparisonConfig,
    FitConfig,
    RunConfig,
    StudyConfig,
    SweepConfig,
)
from czsl_platform.runs.folder import CONFIG_FILE, STUDY_FILE, RunFolder
from czsl_platform.runs.places import persistent_path
from czsl_platform.search.space import as_texts, exact_text, name_of, resolve_space
from czsl_platform.workflows.compared_models import check_comparable, with_models
from czsl_platform.workflows.config_file import read_config

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

Command = Literal["sweep", "train", "ablate", "reproduce", "compare", "fit"]

CONFIGS: dict[Command, type[RunConfig]] = {
    "sweep": SweepConfig,
    "train": RunConfig,
    "ablate": AblationConfig,
    "reproduce": StudyConfig,
    "compare": ComparisonConfig,
    "fit": FitConfig,
}
SHORT_LIST = ("gda", "probe", "eva")  # of `czsl fit`, the cheapest first

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    command: Command
    subject: str  # a model, a study or a recipe, as the command takes; or models or recipes, with spaces between them
    changes: Mapping[str, Any] = field(default_factory=dict)  # the flags or keywords, by dotted name
    recipe: str | None = None
    config_file: Path | None = None
    dry_run: bool = False
    call: str = ""  # how the user put it, for the run's records
    earlier: RunFolder | None = None  # the run to carry on, which this process has locked
    search_space: Callable[[Any], SearchSpace] | None = None  # from the model's config, in place of its own space
    sampler: "BaseSampler | None" = None

    @property
    def model(self) -> str:
        return self.models[0]

    @property
    def models(self) -> list[str]:
        if self.command == "reproduce":
            return [recipe.model for recipe in self.recipes]
        if self.command == "ablate":
            return [find_study(self.subject).model]
        return self.subject.split(" ") if self.has_many_models else [self.subject]

    @property
    def recipes(self) -> list[Recipe]:
        """Those that are to be reproduced."""
        return list(map(find_recipe, self.subject.split(" "))) if self.command == "reproduce" else []

    @property
    def is_comparison(self) -> bool:
        return self.command in ("compare", "fit")

    @property
    def has_many_models(self) -> bool:
        return issubclass(self._config_class, ComparisonConfig)

    @property
    def _config_class(self) -> type[RunConfig]:
        return ComparisonConfig if len(self.recipes) > 1 else CONFIGS[self.command]

    def defaults(self) -> RunConfig:
        """The config before the `changes`."""
        own = {} if self.has_many_models else model_config_class(self.model).defaults
        weaker = {**own, **self._recipe_settings()}
        in_file = flatten(self._file_values)
        try:
            config = self._config_class.parse(self._file_values)
        except InputError as error:
            raise InputError(f"{self.config_file or self.model}: {error}") from None
        return config.replace({name: value for name, value in weaker.items() if name not in in_file})

    def resolve(self) -> RunConfig:
        changes = _with_texts(self.changes)
        if changes.get("in_process"):
            changes = {"workers": 1, "address": None, "dashboard": False} | changes  # whatever a file says
        if self.sampler:
            changes["sampler"] = PYTHON_SAMPLER + type(self.sampler).__name__
        given = {*flatten(self._file_values), *changes}
        if (changes.get("folds") or self._file_values.get("folds")) and "seeds" not in given:
            changes["seeds"] = 1
        config = self.defaults()
        if isinstance(config, ComparisonConfig):
            if self.recipes and changes.get("folds", config.folds):
                raise InputError("a recipe keeps its benchmark's split. For folds, use `czsl compare`.")
            check_comparable(self.subject, self.recipes, "data" in given)
            return with_models(config, self.models, changes, given, self.recipes)
        config = config.replace(changes)
        if config.backbone == "auto":
            default = config.model.default_backbone(demo=config.data == "demo")
            config = config.replace({"backbone": _earlier_study(config).get("backbone", default)})
        if self.recipes and "pictures.crop" not in given and _earlier_study(config).get("pictures.crop") == "center":
            config = config.replace({"pictures.crop": "center"})  # as in the first release's recipes for SCEN
        return self._resolve_search(config) if isinstance(config, SweepConfig) else config

    @cached_property
    def _file_values(self) -> dict[str, Any]:
        if self.earlier and self.config_file:
            raise InputError("a resume takes the run's own config, so leave out --config")
        path = self.earlier.path / CONFIG_FILE if self.earlier else self.config_file
        return _with_texts(read_config(path, self.model)) if path else {"model": {"name": self.model}}

    def _recipe_settings(self) -> Changes:
        if self.command == "reproduce" and self.recipe:
            raise InputError(f"{self.subject} is the recipe already, so leave out --recipe")
        if self.has_many_models and self.recipe:
            raise InputError("a recipe is for one model, so leave out --recipe. A --config file sets each model apart.")
        if len(self.recipes) > 1:  # each model gets the rest of its own
            return {"data": self.recipes[0].settings["data"]}
        if not (name := self.subject if self.command == "reproduce" else self.recipe):
            return {}
        if (recipe := find_recipe(name)).model != self.model:
            raise InputError(f"the recipe {name} is for the model {recipe.model}, not {self.model}")
        return recipe.settings

    def _resolve_search(self, config: SweepConfig) -> SweepConfig:
        """Its `search` then names every setting that is searched, the model's own too."""
        model, given, texts = config.model, {*flatten(self._file_values), *self.changes}, config.search
        base = self.search_space(model) if self.search_space else model.search_space()
        if "search" not in self.changes:  # flags beat a file's search: they fix a setting, or switch its effect off
            no_effect = type(model)().search_space().keys() - model.search_space().keys()
            texts = tuple(text for text in texts if name_of(text) not in {*self.changes, *no_effect})
        space = resolve_space(config.settings, base, given, texts)
        if config.sampler == "grid":
            space = _as_grid(space, set(map(name_of, texts)))
            size = math.prod(len(domain.corners) for domain in space.values())
            if "trials" in given and config.trials > size:
                logger.warning(f"the grid has only {size} combinations, so there are {size} trials")
            config = config.replace({"trials": min(config.trials, size) if "trials" in given else size})
        if config.trials > 1 and not space:
            raise InputError(
                "nothing is left to search, so all trials would be alike. Add --search, or use `czsl train`."
            )
        return config.replace({"search": as_texts(space, config.settings)})


@contextmanager
def resuming(run: str, storage: str | None, out: Path | None) -> Iterator[Request]:
    """The request that began a run, which is locked until the block ends."""
    from czsl_platform.runs.opening import earlier_run  # it imports pyarrow

    with earlier_run(run, storage, out) as folder:
        config = folder.read(CONFIG_FILE)  # each command's has keys of its own
        study = folder.read(STUDY_FILE)["study"] if folder.has(STUDY_FILE) else None
        if "models" in config and study in (None, "fit", "compare"):
            request = Request("fit" if "time_budget" in config else "compare", " ".join(config["models"]))
        elif study:
            request = Request("ablate" if "vary" in config else "reproduce", study)
        else:
            request = Request("sweep" if "trials" in config else "train", config["model"]["name"])
        uri = None if os.environ.get("MLFLOW_TRACKING_URI") else folder.info().tracking_uri
        yield replace(request, earlier=folder, changes={"tracking_uri": uri} if uri else {})


def _earlier_study(config: RunConfig) -> dict[str, Any]:
    """The settings of a study that a repeated command carries on. Some may have been an earlier release's defaults."""
    if isinstance(config, StudyConfig) and config.out:
        folder = RunFolder(persistent_path(config.out))
        if folder.has(STUDY_FILE) and folder.has(CONFIG_FILE):
            return flatten(folder.read(CONFIG_FILE))
    return {}


def _with_texts(values: Mapping[str, Any]) -> dict[str, Any]:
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
    if refused := [name for name in ranges if name in named]:
        raise InputError(f"--sampler grid needs lists of values, as in KEY=A,B,C, but {refused[0]} has a range")
    if ranges:
        logger.warning(f"a grid cannot search ranges, so these keep their values: {', '.join(ranges)}")
    return {name: domain for name, domain in space.items() if name not in ranges}
