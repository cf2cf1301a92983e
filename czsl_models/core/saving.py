"""A saved model: a folder with `model.json` and `weights.safetensors`. Loading never unpickles."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, ValidationError, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from czsl_models.config import explain, has_unknown_key
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import use_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary, World
from czsl_models.errors import DamagedModelError, InputError
from czsl_models.io.files import write_bytes, write_json

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
FEASIBILITY = "feasibility"  # a tensor beside the weights, if there is a threshold


class _Description(BaseModel):
    format_version: int = FORMAT_VERSION
    config: Settings
    vocabulary: Vocabulary
    backbone: BackboneInfo
    bias: dict[World, float]  # on the log scale, chosen on validation
    threshold: float | None = None  # of open-world feasibility; None keeps every pair
    data_fingerprint: str | None = None
    closed_pairs: tuple[Pair, ...] | None = None
    default_world: World = "feasible"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names, pairs = self.vocabulary, (*self.vocabulary.seen, *(self.closed_pairs or ()))
        if not all(0 <= state < len(names.states) and 0 <= obj < len(names.objects) for state, obj in pairs):
            raise ValueError("a pair lies outside the vocabulary")
        if self.bias and "closed" not in self.bias:
            raise ValueError("the closed world has no bias")
        return self


@dataclass(frozen=True)
class Filter:
    """Leaves the pairs below a threshold of feasibility out of the open world."""

    feasibility: Tensor  # float64 [states, objects]; infinite for a seen pair, which is always kept
    threshold: float


@dataclass(frozen=True)
class SavedModel:
    model: Model[Any]
    bias: dict[World, float]
    filter: Filter | None = None
    data_fingerprint: str | None = None
    closed_pairs: tuple[Pair, ...] | None = None  # the unseen candidates of the test's closed world
    default_world: World = "feasible"  # the candidates of a prediction that names none


def save_model(saved: SavedModel, folder: Path) -> None:
    model, only = saved.model, saved.filter
    description = _Description(
        config=model.settings,
        vocabulary=model.vocabulary,
        backbone=model.backbone_info,
        bias=saved.bias,
        threshold=only.threshold if only else None,
        data_fingerprint=saved.data_fingerprint,
        closed_pairs=saved.closed_pairs,
        default_world=saved.default_world,
    )
    tensors = model.state_dict() | ({FEASIBILITY: only.feasibility} if only else {})
    write_bytes(folder / WEIGHTS, save({name: tensor.contiguous() for name, tensor in tensors.items()}))
    write_json(folder / DESCRIPTION, description.model_dump(mode="json"))


def load_model(
    folder: Path, device: torch.device, backbone: str | None = None, network: type | None = None
) -> SavedModel:
    """`backbone` says where the pretrained weights are, if they have moved. `network` stands in for the named class."""
    description = _read_description(folder, network)
    settings = description.config.replace({"backbone": backbone} if backbone else {})
    model = build_model(settings, description.vocabulary, device)
    saved, found = asdict(description.backbone), asdict(model.backbone_info)
    checked = ["fingerprint", "size", "mean", "std"] + ["architecture"] * bool(saved["architecture"])
    if changed := [key for key in checked if saved[key] != found[key]]:
        raise InputError(
            f"the backbone {settings.backbone} is not the one that {folder} was trained on: it has another "
            f"{' and '.join(changed)}. Name the original with --backbone."
        )
    try:
        tensors = load_file(folder / WEIGHTS)
        only = None if description.threshold is None else Filter(tensors[FEASIBILITY], description.threshold)
        tensors.pop(FEASIBILITY, None)  # also without a threshold: a kill may come between the writing of the two files
        model.load_state_dict(tensors)
    except (OSError, KeyError, SafetensorError, RuntimeError) as error:
        if network and isinstance(error, RuntimeError):
            raise InputError(f"the weights in {folder} do not fit the class given as `model=`. {error}") from None
        raise DamagedModelError(f"{folder / WEIGHTS} is damaged or missing; copy it again. {error}") from None
    return SavedModel(
        model, description.bias, only, description.data_fingerprint, description.closed_pairs, description.default_world
    )


def _read_description(folder: Path, network: type | None) -> _Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise DamagedModelError(
            f"{folder} is not a saved model: it has no {DESCRIPTION}. A run keeps its winner in RUN/best."
        )
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {stored['format_version']}, and this czsl reads up to {FORMAT_VERSION}. "
                "Upgrade czsl."
            )
        use_model(stored["config"]["model"]["name"], network)
        return _Description.model_validate(stored)
    except ValidationError as error:
        if not has_unknown_key(error):
            raise DamagedModelError(f"{path} is damaged; copy it again. {explain(error)}") from None
        if network:
            raise InputError(
                f"the settings in {path} do not fit the class given as `model=`. {explain(error)}"
            ) from None
        raise InputError(f"{path} was made by a newer czsl; upgrade it. {explain(error)}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedModelError(f"{path} is damaged; copy it again. {error!r}") from None
