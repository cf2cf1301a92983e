"""Frozen image networks, for the models that have no use for a text tower."""

from functools import lru_cache
from typing import Any

import timm
import torch
from safetensors.torch import load_file

from czsl_models.backbones.hub import fetch
from czsl_models.backbones.identity import architecture, fingerprint
from czsl_models.backbones.layers import Stem
from czsl_models.backbones.load import load_backbone
from czsl_models.backbones.open_clip_format import PAPERS_NAMES
from czsl_models.core.inputs import BackboneInfo, Extractor
from czsl_models.errors import InputError, suggest


def has_text_tower(name: str) -> bool:
    """Every backbone but a timm model has one."""
    return name in ("dinov2-gpt2", *PAPERS_NAMES) or "/" in name or ":" in name


def is_timm_model(name: str) -> bool:
    return not has_text_tower(name) and timm.is_model(name)


def load_extractor(name: str, size: int | None, device: torch.device) -> Extractor:
    """A timm model by its name, or the image tower of any other backbone."""
    if has_text_tower(name):
        return load_backbone(name, size, device).extractor
    known = timm.list_pretrained()
    if name not in known:
        advice = suggest(name, known, otherwise="`timm.list_pretrained()` lists the names.")
        raise InputError(f"timm has no pretrained model {name!r}. Give NAME.TAG, such as resnet18.a1_in1k. {advice}")
    try:
        with torch.random.fork_rng(devices=[]):  # so that loading does not change a model's initial weights
            return _load_timm(name, size, device)
    except Exception as error:  # from the hub, or from a network that cannot take this size
        raise InputError(
            f"the backbone {name} cannot be had: {error}\n"
            "Check the connection and --pictures.size, or choose another, such as --backbone resnet18.a1_in1k."
        ) from error


@lru_cache(maxsize=1)  # so that the next trial need not load it again
def _load_timm(name: str, size: int | None, device: torch.device) -> Extractor:
    source: Any = timm.get_pretrained_cfg(name)
    weights = fetch(source.hf_hub_id, "model.safetensors")
    network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(weights)}, num_classes=0)
    network.requires_grad_(False).eval().to(device)
    info = BackboneInfo(
        fingerprint(load_file(weights)),
        size or source.input_size[-1],
        source.mean,
        source.std,
        architecture=architecture(network),
    )
    encode = Stem(info.mean, info.std, network).to(device)
    width = encode(torch.zeros(1, 3, info.size, info.size, device=device)).shape[1]
    return Extractor(encode, width, info, device)
