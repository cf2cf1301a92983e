"""A backbone from its name."""

from weakref import WeakValueDictionary

import torch

from czsl_models.backbones.clip import load_clip
from czsl_models.backbones.dinov2_gpt2 import load_dinov2_gpt2
from czsl_models.backbones.towers import Backbone
from czsl_models.errors import InputError

_in_use: WeakValueDictionary[tuple[str, int | None, torch.device], Backbone] = WeakValueDictionary()


def load_backbone(name: str, size: int | None, device: torch.device) -> Backbone:
    """The frozen towers. Models that are alive together share one copy."""
    key = name, size, device
    backbone = _in_use.get(key)
    if backbone is None:
        # Making the towers draws random numbers, which must not shift a model's seeded start.
        with torch.random.fork_rng(devices=[]):
            backbone = _in_use[key] = _load(name, size)
        for tower in (backbone.image, backbone.text):
            tower.requires_grad_(False).eval().to(device)
    return backbone


def _load(name: str, size: int | None) -> Backbone:
    try:
        return load_dinov2_gpt2(size) if name == "dinov2-gpt2" else load_clip(name, size)
    except InputError:
        raise
    except Exception as error:  # from the hub, or from any reader of a damaged file
        raise InputError(
            f"the weights of the backbone {name} cannot be had: {error}\n"
            "Check the name and the connection, or choose another: --backbone dinov2-gpt2 is small, and "
            "--backbone local-dir:FOLDER reads a CLIP that is on this machine."
        ) from error
