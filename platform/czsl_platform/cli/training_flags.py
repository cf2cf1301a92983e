"""Reading the flags of the commands that train into a request."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import tyro

from czsl_models.config import Config, flatten
from czsl_models.core.model_config import ModelConfig, model_config_class
from czsl_models.data.config import REPEATABLE
from czsl_models.data.findings import printable
from czsl_models.errors import InputError
from czsl_models.io.uris import without_credentials
from czsl_platform.cli.words import early_value, parse_words, values_of, wants_help
from czsl_platform.workflows.request import BaseRequest, FitRequest, Request

ConfigFlags = TypeVar("ConfigFlags")
AnyRequest = TypeVar("AnyRequest", bound=BaseRequest)

FIRST_IN_HELP = (
    *("data", "label", "names", "separator", "empty", "unlabelled", "ordered"),
    *("state_column", "object_column", "pair_column"),
    *("path_column", "split_column", "group_column", "pictures_in", "folder_order", "skip_bad_pictures"),
    *("skip_bad_rows", "backbone", "out", "time_budget", "new_share", "folds", "split_seed", "seed"),
)
NOT_IN_FIT_HELP = ("data", "split_column")  # the data is an argument, and a fit sets any split aside
MODELS_SETTINGS = ("model", "train", "epochs", "flip", "rotation", "perspective")


@dataclass(frozen=True)
class Options(Generic[ConfigFlags]):
    run: Annotated[ConfigFlags, tyro.conf.arg(name="")]
    config: Path | None = None
    """A YAML or JSON file of settings, such as a run's config.json. Flags beat it."""
    dry_run: bool = False
    """Check the settings, data, weights and cluster, print the resolved config, and train nothing."""
    json: bool = False
    """Print the summary as JSON."""


@dataclass(frozen=True)
class ExperimentOptions(Options[ConfigFlags]):
    recipe: str | None = None
    """A paper's settings for a benchmark, such as eva-mit-states. `czsl reproduce --help` lists them."""


def parse_flags(request: Request, flags: list[str]) -> tuple[Request, bool]:
    """The request with what the flags say, and whether they ask for JSON."""
    for name in ("--search", "--vary"):
        if sum(flag.partition("=")[0] == name for flag in flags) > 1:  # tyro would keep only the last
            raise InputError(f"{name} is given more than once. Put all its settings after one: {name} A=1,2 B=3,4")
    if len(values_of("--state-column", flags)) > 1:
        raise InputError("an experiment has one --state-column. `czsl fit` takes several attributes.")
    request = replace(request, recipe=early_value("--recipe", flags))
    return _parse(request, flags, ExperimentOptions[Any], f"czsl {request.kind} {request.subject}")


def parse_fit_flags(request: FitRequest, flags: list[str]) -> tuple[FitRequest, bool]:
    """As `parse_flags`. The help has the models' settings only if models are named."""
    hidden = NOT_IN_FIT_HELP if request.named_models else (*NOT_IN_FIT_HELP, *MODELS_SETTINGS)
    request, as_json = _parse(request, flags, Options[Any], "czsl fit DATA [MODEL...]", hidden)
    repeated = {name: values_of("--" + name.replace("_", "-"), flags) for name in REPEATABLE}
    changes = {**request.changes, **{name: values for name, values in repeated.items() if values}}
    return replace(request, changes=changes), as_json


def _parse(
    request: AnyRequest, flags: list[str], options: Any, program: str, hidden: Sequence[str] = ()
) -> tuple[AnyRequest, bool]:
    """Let tyro parse the flags over the request's defaults, and add to the request those that were given.

    Args:
        request: It knows the models, which decide what flags there are.
        flags: The words to parse.
        options: The class of the flags that are not settings, such as --dry-run.
        program: The command, as the help names it.
        hidden: The settings that the help leaves out.

    Returns:
        The request, and whether the flags ask for JSON.
    """
    path = early_value("--config", flags)
    request = replace(request, config_file=Path(path) if path else None)
    other_models = [model_config_class(name)() for name in request.models[1:]]
    defaults = _as_dataclass(request.defaults(), other_models, hidden if wants_help(flags) else ())
    parsed = parse_words(options, flags, prog=program, description="", default=options(defaults))

    # A flag that repeats its default still counts as given, so that no recipe or search overrides it.
    named = {_setting_of(flag) for flag in flags if flag.startswith("--")}
    default_values = flatten(asdict(defaults))
    changes = dict(request.changes)
    for name, value in flatten(asdict(parsed.run)).items():
        if name in named or value != default_values[name]:
            changes[name] = value
    return replace(request, changes=changes, dry_run=parsed.dry_run, call=_command_line()), parsed.json


def _command_line() -> str:
    """This process's command, as the run records it."""
    arguments = [printable(without_credentials(word)) for word in sys.argv[1:]]
    return shlex.join([Path(sys.argv[0]).name, *arguments])


def _as_dataclass(config: Config, other_models: Sequence[Config] = (), hidden: Sequence[str] = ()) -> Any:
    """The config as plain dataclasses for tyro to fill, so that czsl and not pydantic reports a wrong value.

    The model's section also gets the settings of `other_models`, which a comparison has. The fields that
    have a `hidden` name are left out.
    """
    fields = {}
    owners = [*reversed(other_models), config] if isinstance(config, ModelConfig) else [config]
    for owner in owners:
        for name, info in sorted(type(owner).model_fields.items(), key=lambda item: _place_in_help(item[0])):
            value = getattr(owner, name)
            kind = info.annotation
            if isinstance(value, Config):
                value = _as_dataclass(value, other_models, hidden)
                kind = type(value)
            if name in REPEATABLE and isinstance(value, tuple):  # each flag takes one value; `values_of` reads them all
                value = None
                kind = str | None
            if name not in hidden and not isinstance(value, dict):  # only a file can give a dictionary
                fields[name] = name, Annotated[kind, tyro.conf.arg(help=info.description)], value
    namespace = {"__doc__": type(config).__doc__ or " "}
    return make_dataclass("Flags", fields.values(), namespace=namespace, frozen=True)()


def _place_in_help(name: str) -> int:
    return FIRST_IN_HELP.index(name) if name in FIRST_IN_HELP else len(FIRST_IN_HELP)


def _setting_of(flag: str) -> str:
    """`--model.no-adapters` sets `model.adapters`."""
    parts = flag.removeprefix("--").partition("=")[0].replace("-", "_").split(".")
    return ".".join([*parts[:-1], parts[-1].removeprefix("no_")])
