"""Everything that decides what a training produces. Importing this does not import torch."""

import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_serializer, field_validator

from czsl_models.config import Config, Resample
from czsl_models.core.model_config import ModelConfig, model_config_class
from czsl_models.core.space import Choice, SearchSpace

# These save memory or time, and give the same update. Only accumulation and compiling can change dropout masks.
RESOURCE_SETTINGS = (
    "train.accumulation",
    "train.prompt_memory",
    "train.recompute",
    "train.token_cache",
    "train.compile",
)
BACKBONE_FILES = ("open_clip_config.json", "preprocessor_config.json", "processor_config.json")


class TrainConfig(Config):
    """Optimisation."""

    learning_rate: float = Field(default=3e-4, gt=0)
    """Adam's learning rate, reached after the warm-up and then lowered along a cosine."""
    halve_every: Annotated[int, Field(ge=1)] | None = None
    """Halve the learning rate after every so many epochs, in place of the cosine."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """Adam's coupled decay."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of all steps over which the learning rate rises."""
    clip_norm: Annotated[float, Field(gt=0)] | None = 1.0
    """Gradients are scaled down to at most this norm. None leaves them as they are."""
    batch_size: int = Field(default=32, ge=1)
    """Pictures in one update, over all workers together."""
    least_steps: int = Field(default=1, ge=1)
    """An epoch goes through a small set several times, until it has taken at least this many steps."""
    accumulation: int = Field(default=1, ge=1)
    """Each worker takes its share of a batch in this many passes: less memory, and for most models the same update."""
    prompt_memory: Annotated[float, Field(gt=0)] | None = None
    """Gigabytes for the prompts' activations. What does not fit is computed twice, in chunks, for the same update.
    None is 3 on a CPU, and a third of the worker's memory on a GPU."""
    recompute: bool = False
    """Activation checkpointing in the image tower: far less memory, a second forward pass, the same update."""
    token_cache: float = Field(default=20.0, ge=0)
    """Gigabytes of disk for the output of the blocks beneath the first adapter. What does not fit is computed."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The towers' precision in training and each epoch's validation. auto is bfloat16 if supported, and else
    float16 on a GPU and float32 on a CPU. Scores are always float32."""
    compile: bool = False
    """Compile each repeated block with its adapter. It needs a C compiler, and takes a minute or so at the start."""


class PictureConfig(Config):
    """Preprocessing, and augmentation for the models that train on pictures and not on cached features."""

    size: int | None = Field(default=None, ge=1, le=2048)
    """Side in pixels; None is the backbone's own; but 96 for the demo on its default CLIP, and 144 in a fit on a
    CPU if the pictures are small or very many."""
    crop: Literal["whole", "center", "imagenet"] = "whole"
    """Resize the whole picture, keep its central square, or keep 224/256 of that square's side."""
    resample: Literal["auto", Resample] = "auto"
    """The filter for resizing. auto is the one that the backbone asks for."""
    precision: Literal["auto", "float32"] = "auto"
    """Of the passes that fill the cache, and on a GPU also of those that evaluate and predict.
    auto is half precision where that is faster and nearly exact."""
    flip: bool = True
    """Mirror half of the training pictures."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Turn training pictures by up to this many degrees."""
    perspective: float = Field(default=0.0, ge=0, lt=1)
    """Move the corners of half of the training pictures inwards by up to this share of half a side."""


class Settings(Config):
    """All that decides what a training produces. A model finds its own config in `model`."""

    backbone: str = "auto"
    """A name on the Hugging Face hub, a folder, open_clip's NAME/TAG or dinov2-gpt2; for stack, gda, scen or
    probe, also DINOv2 or a timm model.
    auto is SigLIP for your own data, CLIP ViT-B/32 for the demo and for dfsp, and ResNet-18 for scen.
    The models of a comparison share one."""
    epochs: int = Field(default=3, ge=1)
    """Passes over the training pictures, each followed by a validation. See --train.least-steps for small sets."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Fixes the starting weights, the batches, the augmentation and the search."""
    model: SerializeAsAny[ModelConfig]
    train: TrainConfig = TrainConfig()
    pictures: PictureConfig = PictureConfig()

    @property
    def frozen_precision(self) -> Literal["auto", "float32"]:
        return "float32" if self.train.precision == "float32" else self.pictures.precision

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A new `model.name` begins with that model's own defaults."""
        name = changes.get("model.name", self.model.name)
        return super().replace(changes if name == self.model.name else {"model": {}, **changes})

    @field_validator("backbone")
    @classmethod
    def _absolute_folder(cls, backbone: str) -> str:
        """Make a local folder absolute, since workers and later users of the model have other working folders."""
        folder = backbone.removeprefix("local-dir:")
        is_folder = folder != backbone or _is_folder(backbone)
        return f"local-dir:{Path(folder).expanduser().resolve()}" if is_folder else backbone

    # Stored settings carry the model's name, which says what class reads the rest.
    @field_serializer("model")
    def _with_name(self, model: ModelConfig) -> dict[str, Any]:
        return {"name": model.name, **model.model_dump()}

    @field_validator("model", mode="before")
    @classmethod
    def _by_name(cls, model: object, info: ValidationInfo) -> object:
        if not isinstance(model, Mapping):
            return model
        fields = dict(model)
        name = str(fields.pop("name", None))
        original = info.context
        # A copy keeps its class, even if another has been registered under that name since.
        if isinstance(original, Settings) and original.model.name == name:
            return type(original.model).model_validate(fields)
        return model_config_class(name).model_validate(fields)


def inference_variants(settings: Settings, space: SearchSpace) -> list[Settings]:
    """The settings among which validation chooses: the model's grid, for each setting that is None or searched.

    If no setting is None, the model's own values come first, so that they win a tie.
    """
    given = settings.flat()
    whole_grid = settings.model.inference_grid()
    grid = {}
    for name, values in whole_grid.items():
        domain = space.get(name)
        if isinstance(domain, Choice):
            grid[name] = domain.values
        elif domain:
            grid[name] = tuple(value for value in values if value in domain)
        elif given[name] is None:
            grid[name] = values
    points = [settings.replace(dict(zip(grid, point, strict=True))) for point in product(*grid.values())]
    has_unset = any(given[name] is None for name in whole_grid)
    return points if has_unset or not grid else [settings, *points]


def _is_folder(backbone: str) -> bool:
    """Whether a name without a prefix can only be a path, or is that of a folder that holds a backbone."""
    is_path = backbone.startswith((".", "~/")) or Path(backbone).is_absolute()
    files = [Path(backbone, name) for name in BACKBONE_FILES]
    return is_path or any(map(os.path.isfile, files))
