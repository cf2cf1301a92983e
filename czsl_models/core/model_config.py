"""A model's config, and finding it by name: built in, imported, or registered. Importing this imports no torch."""

import logging
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from czsl_models.config import Config
from czsl_models.core.model_code import Code, read_code
from czsl_models.core.space import SearchSpace, Value
from czsl_models.errors import InputError, suggest

MODEL_CLASS = "czsl_models.core.model:Model"  # by name, since that module imports this one, and torch
CLIP = "ViT-B-32-quickgelu/openai"
SIGLIP = "hf-hub:google/siglip-base-patch16-224"
MODELS = {
    "eva": "czsl_models.eva.config:EvaConfig",
    "scen": "czsl_models.scen.config:ScenConfig",
    "troika": "czsl_models.troika.config:TroikaConfig",
    "dfsp": "czsl_models.dfsp.config:DfspConfig",
    "cams": "czsl_models.cams.config:CamsConfig",
    "stack": "czsl_models.stack.config:StackConfig",
    "gda": "czsl_models.baselines.config:GdaConfig",
    "zero-shot": "czsl_models.baselines.config:ZeroShotConfig",
    "csp": "czsl_models.baselines.config:CspConfig",
    "probe": "czsl_models.baselines.config:ProbeConfig",
}


class ModelConfig(Config):
    """A model's own settings, and all that the platform knows of it before torch is loaded.

    A subclass declares each setting as a typed field with a default. The field becomes a flag, such as
    `--model.width`, and its docstring is the flag's help.

    Attributes:
        defaults: The model's own defaults for other settings, by dotted name, such as "train.learning_rate".
    """

    name: ClassVar[str]
    network: ClassVar[str]  # "module:Class" of its `Model`
    defaults: ClassVar[dict[str, Value]] = {}
    registered_class: ClassVar[Any] = None  # the network itself, if it was passed as a class
    # Whether `prepare` takes a label with an `UNLABELLED` side. Its `embed` must not depend on what it has learned.
    takes_partial_labels: ClassVar[bool] = False

    def default_backbone(self, demo: bool) -> str:
        """The backbone that is used if the user names none.

        Args:
            demo: Whether the data is the built-in demo.
        """
        return CLIP if demo else SIGLIP

    def search_space(self) -> SearchSpace:
        """What a sweep varies unless it is told otherwise."""
        return {}

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        """Values to try for the settings that act only in `Model.score`, and so can be tuned without training.

        Validation chooses among them for a setting that is searched, or that is None.
        """
        return {}

    def defaults_in_fit(self, pictures: int) -> dict[str, Value]:
        """Its settings in a `czsl fit` on so many pictures, unless the user gives them."""
        return {}

    def network_class(self) -> Any:
        """Its subclass of `Model`."""
        return self.registered_class or resolve_name(self.network)


class _UserConfig(ModelConfig):
    """Mixed into the config of a user's model. The result is made at run time, so pickle cannot import it."""

    def __reduce__(self) -> tuple[Any, ...]:
        code = model_code(self) if self.registered_class else {}  # only a notebook's own process has its cells
        return _unpickle, (self.name, self.registered_class, dict(self), code)


_registered: dict[str, type[ModelConfig]] = {}
_definitions: defaultdict[str, set[type]] = defaultdict(set)  # every class that has had the name
_code: dict[type, Code] = {}  # each class's source when it was first used, since its files may be edited later


def register_model(network: type, name: str | None = None) -> str:
    """Make a model class known to this process, as `name` or else "module:qualname", and return that name.

    It replaces any class that was registered under the name before. A built-in class has its built-in name.
    """
    _check_is_model(network)
    built_in = _built_in_name(network)
    name = name or built_in or _qualified_name(network)
    if name not in MODELS:
        _registered[name] = _user_config_class(name, _declared_config_class(network), network)
        _definitions[name].add(network)
    elif name != built_in:
        raise InputError(f"{name} is a built-in model, and {_qualified_name(network)} cannot stand in for it")
    return name


def use_model(name: str, network: type | None) -> None:
    """Prepare to read stored settings of the model `name`, with the class `network` if the user has passed one.

    Without one, it warns if the name has had several classes, as when a notebook has redefined it.
    """
    if network is not None:
        register_model(network, name)
    elif len(_definitions[name]) > 1:
        logging.getLogger(__name__).warning(
            f"this process has used several classes named {name}, and takes the one that it used last. "
            "If this model was trained with another, pass that as `model=`."
        )


def model_config_class(name: str) -> type[ModelConfig]:
    if name in _registered:
        return _registered[name]
    if ":" in name:
        return _imported_config_class(name)
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}. {suggest(name, MODELS)} Name your own as MODULE:CLASS.")
    config: type[ModelConfig] = resolve_name(MODELS[name])
    return config


def model_code(config: ModelConfig | type[ModelConfig]) -> Code:
    """The source of a user's model, as this process has it. A built-in model has none."""
    if config.name in MODELS:
        return {}
    network = config.registered_class or resolve_name(config.network)
    if network not in _code:
        _code[network] = read_code(network, _declared_config_class(network))
    return _code[network]


def _imported_config_class(name: str) -> type[ModelConfig]:
    if name.startswith("__main__:") or "<locals>" in name:
        raise InputError(
            f"the model {name} was defined in a notebook or script, so it cannot be imported. "
            "Pass that class as `model=` to `czsl.load` or `czsl.resume`."
        )
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    try:
        network = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the model {name} ({error}). Run czsl in its folder, or install it.") from None
    _check_is_model(network, name)
    return _user_config_class(name, _declared_config_class(network), None)


@cache  # configs are equal only if their classes are the same
def _user_config_class(name: str, config: type[ModelConfig], registered_class: type | None) -> type[ModelConfig]:
    members = {"name": name, "network": name, "registered_class": registered_class}
    return type(config.__name__, (_UserConfig, config), members | {"__module__": __name__, "__doc__": config.__doc__})


def _unpickle(name: str, registered_class: type | None, values: dict[str, Any], code: Code) -> ModelConfig:
    if registered_class:
        _code.setdefault(registered_class, code)
        return model_config_class(register_model(registered_class, name)).model_construct(**values)
    return _imported_config_class(name).model_construct(**values)


def _check_is_model(network: object, name: str | None = None) -> None:
    if not (isinstance(network, type) and MODEL_CLASS in map(_qualified_name, network.__mro__)):
        shown = name or (_qualified_name(network) if isinstance(network, type) else f"a {type(network).__name__}")
        raise InputError(f"{shown} is not a czsl model: give a class that is a subclass of czsl_models.extend.Model")


def _declared_config_class(network: type) -> type[ModelConfig]:
    """Its `config_class`, or else that of the built-in model that it extends."""
    config = getattr(network, "config_class", None)
    if config is None:
        for base in network.__mro__:
            built_in = _built_in_name(base)
            if built_in:
                return model_config_class(built_in)
    if not (isinstance(config, type) and issubclass(config, ModelConfig)):
        raise InputError(
            f"{_qualified_name(network)} is not a czsl model: its `config_class` must be a subclass of ModelConfig"
        )
    return config


def _built_in_name(network: type) -> str | None:
    return next((name for name in MODELS if model_config_class(name).network == _qualified_name(network)), None)


def _qualified_name(network: type) -> str:
    return f"{network.__module__}:{network.__qualname__}"
