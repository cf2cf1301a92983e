"""The options of the commands that train. From weakest to strongest: defaults, recipe, `--config` file, flags."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, make_dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import tyro

from czsl_models.config import Config, flatten
from czsl_models.core.papers import Changes
from czsl_models.core.settings import model_config_class
from czsl_models.errors import InputError
from czsl_models.registry import find_recipe
from czsl_platform.cli.config_file import read_config
from czsl_platform.config import RunConfig

Run = TypeVar("Run", bound=RunConfig)


@dataclass(frozen=True)
class Options(Generic[Run]):
    run: Annotated[Run, tyro.conf.arg(name="")]
    recipe: str | None = None
    """A paper's settings for a benchmark, such as eva-mit-states. `czsl reproduce --help` lists them."""
    config: Path | None = None
    """A YAML or JSON file of settings, such as a run's config.json. Flags beat it."""
    dry_run: bool = False
    """Check the settings, data, weights and cluster, print the resolved config, and train nothing."""
    json: bool = False
    """Print the summary as JSON."""


class Given(NamedTuple):
    """The dotted names of the settings that the user has set."""

    in_file: set[str]
    by_flag: set[str]


def first_word(command: str, role: str, known: Iterable[str], argv: list[str]) -> tuple[str, list[str]]:
    """The word that decides which options there are, and the flags after it."""
    if argv and not argv[0].startswith("-"):
        return argv[0], argv[1:]
    usage = f"czsl {command} {role} [OPTIONS], where {role} is one of {', '.join(known)}"
    if argv[:1] not in (["-h"], ["--help"]):
        raise InputError(f"name the {role.lower()} first: {usage}")
    print(f"usage: {usage}\n`czsl {command} {role} --help` lists the options.")
    raise SystemExit(0)


def parse_options(kind: type[Run], program: str, model: str, flags: list[str]) -> tuple[Options[Run], Given]:
    for name in ("--search", "--vary"):
        if sum(flag.partition("=")[0] == name for flag in flags) > 1:  # tyro would keep only the last
            raise InputError(f"{name} is given more than once. Put all its settings after one: {name} A=1,2 B=3,4")
    beneath = {**model_config_class(model).defaults, **_recipe_settings(early_value("--recipe", flags), model)}
    path = early_value("--config", flags)
    from_file = read_config(Path(path), model) if path else {"model": {"name": model}}
    try:
        defaults = kind.parse(from_file)
    except InputError as error:
        raise InputError(f"{path or model}: {error}") from None
    in_file = flatten(from_file)
    defaults = defaults.replace({name: value for name, value in beneath.items() if name not in in_file})

    parsed = tyro.cli(Options[Any], prog=program, description="", args=flags, default=Options[Any](_mirror(defaults)))
    run = defaults.replace(flatten(asdict(parsed.run)))
    if run.backbone == "auto":
        run = run.replace({"backbone": run.model.default_backbone(demo=run.data == "demo")})
    return replace(parsed, run=run), Given(set(in_file), {_setting_of(flag) for flag in flags if flag.startswith("--")})


def _recipe_settings(name: str | None, model: str) -> Changes:
    if name is None:
        return {}
    recipe = find_recipe(name)
    if recipe.model != model:
        raise InputError(f"the recipe {name} is for the model {recipe.model}, not {model}")
    return recipe.settings


def _mirror(config: Config) -> Any:
    """The same values in plain dataclasses. tyro fills them unchecked, so that faults are told in our words."""
    fields = []
    for name, info in sorted(type(config).model_fields.items(), key=lambda item: item[0] != "data"):
        value, kind = getattr(config, name), info.annotation
        if isinstance(value, Config):
            value = _mirror(value)
            kind = type(value)
        fields.append((name, Annotated[kind, tyro.conf.arg(help=info.description)], value))
    return make_dataclass("Flags", fields, namespace={"__doc__": type(config).__doc__ or " "}, frozen=True)()


def early_value(name: str, flags: list[str]) -> str | None:
    """The value of a flag that is read before the others, since it gives their defaults."""
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith(f"{name}=") else [flag])]
    values = [value for flag, value in pairwise(words) if flag == name]
    if len(values) > 1:
        raise InputError(f"{name} is given more than once, and only one can hold")
    return values[0] if values else None


def _setting_of(flag: str) -> str:
    """`--model.no-adapters` sets `model.adapters`."""
    parts = flag.removeprefix("--").partition("=")[0].replace("-", "_").split(".")
    return ".".join([*parts[:-1], parts[-1].removeprefix("no_")])
