"""The options of `sweep` and `train`. Flags beat the `--config` file, which beats the defaults."""

from dataclasses import asdict, dataclass, make_dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import tyro

from czsl_models.config import Config, flatten
from czsl_models.errors import InputError
from czsl_models.settings import MODELS, model_config_class
from czsl_platform.cli.config_file import read_config
from czsl_platform.config import RunConfig

Run = TypeVar("Run", bound=RunConfig)


@dataclass(frozen=True)
class Options(Generic[Run]):
    run: Annotated[Run, tyro.conf.arg(name="")]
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


def parse_options(kind: type[Run], command: str, argv: list[str]) -> tuple[Options[Run], Given]:
    if not argv or argv[0].startswith("-"):
        usage = f"czsl {command} MODEL [OPTIONS], where MODEL is one of {', '.join(MODELS)}"
        if argv[:1] not in (["-h"], ["--help"]):
            raise InputError(f"name the model first: {usage}")
        print(f"usage: {usage}\n`czsl {command} MODEL --help` lists the options.")
        raise SystemExit(0)
    model, *flags = argv
    model_config_class(model)
    path = _config_path(flags)
    from_file = read_config(path, model) if path else {"model": {"name": model}}
    try:
        defaults = kind.parse(from_file)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    in_file = flatten(from_file)
    defaults = defaults.replace({name: value for name, value in defaults.model.defaults.items() if name not in in_file})
    mirror = Options[Any](_mirror(defaults))
    parsed = tyro.cli(Options[Any], prog=f"czsl {command} {model}", description="", args=flags, default=mirror)
    options = replace(parsed, run=defaults.replace(flatten(asdict(parsed.run))))
    return options, Given(set(in_file), {_setting_of(flag) for flag in flags if flag.startswith("--")})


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


def _config_path(flags: list[str]) -> Path | None:
    """The file is read before the other flags, since it gives their defaults."""
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith("--config=") else [flag])]
    paths = [Path(value) for flag, value in pairwise(words) if flag == "--config"]
    if len(paths) > 1:
        raise InputError("--config is given more than once. Merge the files into one.")
    return paths[0] if paths else None


def _setting_of(flag: str) -> str:
    """`--model.no-adapters` sets `model.adapters`."""
    parts = flag.removeprefix("--").partition("=")[0].replace("-", "_").split(".")
    return ".".join([*parts[:-1], parts[-1].removeprefix("no_")])
