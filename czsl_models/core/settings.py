"""Everything that decides what a training produces. Importing this does not import torch."""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny, field_serializer, field_validator

from czsl_models.config import Config
from czsl_models.core.space import SearchSpace, Value
from czsl_models.errors import InputError, suggest

if TYPE_CHECKING:
    from czsl_models.core.model import Model

MODELS = {
    "eva": "czsl_models.eva.config:EvaConfig",
    "scen": "czsl_models.scen.config:ScenConfig",
    "zero-shot": "czsl_models.baselines.config:ZeroShotConfig",
    "csp": "czsl_models.baselines.config:CspConfig",
    "probe": "czsl_models.baselines.config:ProbeConfig",
}

MEMORY_SETTINGS = ("train.accumulation", "train.prompt_memory", "train.recompute")  # they change no update


class ModelConfig(Config):
    """A model's own settings, and all that the platform knows of it before torch is loaded."""

    name: ClassVar[str]
    network: ClassVar[str]  # "module:Class" of its `Model`
    defaults: ClassVar[dict[str, Value]] = {}  # its own for the other settings, by dotted name

    def default_backbone(self, demo: bool) -> str:
        return "dinov2-gpt2" if demo else "ViT-B-32-quickgelu/openai"

    def search_space(self) -> SearchSpace:
        """What a sweep varies unless it is told otherwise."""
        return {}

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        """Values to try for the settings that act only in `Model.score`, and so can be tuned without training."""
        return {}

    def network_class(self) -> "type[Model[Any]]":
        network: type[Model[Any]] = resolve_name(self.network)
        return network


def model_config_class(name: str) -> type[ModelConfig]:
    if ":" in name:
        return _own_config_class(name)
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}. {suggest(name, MODELS)} Name your own as MODULE:CLASS.")
    config: type[ModelConfig] = resolve_name(MODELS[name])
    return config


@cache
def _own_config_class(name: str) -> type[ModelConfig]:
    """The config of a user's model, told what its model is called."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        config = getattr(resolve_name(name), "config_class", None)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the model {name} ({error}). Run czsl in its folder, or install it.") from None
    if not (isinstance(config, type) and issubclass(config, ModelConfig)):
        raise InputError(f"{name} is not a czsl model: its `config_class` must be a subclass of ModelConfig")
    return type(config.__name__, (config,), {"name": name, "network": name, "__module__": __name__})


class TrainConfig(Config):
    """Optimisation."""

    learning_rate: float = Field(default=3e-4, gt=0)
    """Adam's rate, reached after the warm-up and then lowered along a cosine."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """Adam's coupled decay."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of all steps over which the rate rises."""
    clip_norm: float = Field(default=1.0, gt=0)
    """Gradients are scaled down to at most this norm."""
    batch_size: int = Field(default=32, ge=1)
    """Pictures in one update, over all workers together."""
    accumulation: int = Field(default=1, ge=1)
    """Each worker takes its share of a batch in this many passes: less memory, the same update."""
    prompt_memory: Annotated[float, Field(gt=0)] | None = None
    """Gigabytes for the prompts' activations. What does not fit is computed twice, in chunks, for the same update.
    None is 3 on a CPU, and a third of the worker's memory on a GPU."""
    recompute: bool = False
    """Activation checkpointing in the image tower: far less memory, a second forward pass, the same update."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the towers in training; auto is bfloat16 where the hardware has it. Evaluation is always float32."""


class PictureConfig(Config):
    """Preprocessing, and augmentation for the models that train on pictures and not on cached features."""

    size: int | None = Field(default=None, ge=1, le=2048)
    """Side in pixels; None is the backbone's own."""
    crop: Literal["whole", "center"] = "whole"
    """Resize the whole picture, or keep its central square."""
    flip: bool = True
    """Mirror half of the training pictures."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Turn training pictures by up to this many degrees."""
    perspective: float = Field(default=0.0, ge=0, lt=1)
    """Move the corners of half of the training pictures inwards by up to this share of half a side."""


class Settings(Config):
    backbone: str = "auto"
    """dinov2-gpt2; open_clip's NAME/TAG, hf-hub:REPO or local-dir:FOLDER; for scen and probe, also a timm model."""
    epochs: int = Field(default=3, ge=1)
    """Passes over the training pictures."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Fixes the starting weights, the batches, the augmentation and the search."""
    model: SerializeAsAny[ModelConfig]
    train: TrainConfig = TrainConfig()
    pictures: PictureConfig = PictureConfig()

    @field_validator("backbone")
    @classmethod
    def _absolute_folder(cls, backbone: str) -> str:
        """Workers, and later readers of a saved model, have other working folders."""
        folder = backbone.removeprefix("local-dir:")
        return backbone if folder == backbone else f"local-dir:{Path(folder).expanduser().resolve()}"

    # Stored settings carry the model's name, which says what class reads the rest.
    @field_serializer("model")
    def _with_name(self, model: ModelConfig) -> dict[str, Any]:
        return {"name": model.name, **model.model_dump()}

    @field_validator("model", mode="before")
    @classmethod
    def _by_name(cls, model: object) -> object:
        if not isinstance(model, Mapping):
            return model
        fields = dict(model)
        return model_config_class(str(fields.pop("name", None))).model_validate(fields)
