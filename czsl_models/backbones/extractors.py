"""Frozen image networks, for the models that have no use for a text tower."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from czsl_models.backbones.dinov2 import load_dinov2
from czsl_models.backbones.hub import PAPERS_NAMES, explaining_failure, fetch
from czsl_models.backbones.identity import architecture, fingerprint
from czsl_models.backbones.layers import Stem
from czsl_models.backbones.load import (
    NoTextTowerError,
    download_weights,
    hub_repo,
    load_backbone,
    local_folder,
)
from czsl_models.backbones.towers import Backbone
from czsl_models.core.inputs import BackboneInfo, Extractor
from czsl_models.errors import InputError, suggest

_load_dinov2 = lru_cache(maxsize=1)(load_dinov2)  # so that the next trial need not load it again


def load_towers(name: str, size: int | None, device: torch.device) -> Backbone | None:
    """Load both towers, or return None if there is no text tower. An unknown plain name is taken for a timm model."""
    if not (name in ("dinov2-gpt2", *PAPERS_NAMES) or "/" in name or ":" in name):
        return None
    try:
        return load_backbone(name, size, device)
    except NoTextTowerError:
        return None


def load_extractor(name: str, size: int | None, device: torch.device) -> Extractor:
    """Load a frozen image network: a timm model, DINOv2, or the image tower of any other backbone.

    Args:
        name: The backbone, as `--backbone` takes it. A model passes `settings.backbone`.
        size: The pictures' side in pixels, or None for the backbone's default. A model passes `settings.pictures.size`.
        device: Where the network is loaded.

    Returns:
        What a model keeps as its `extractor`. Its `width` is a feature's length, and its `info` is the `backbone_info`.

    Raises:
        InputError: There is no such backbone, its weights cannot be loaded, or it cannot take this size.
    """
    if towers := load_towers(name, size, device):
        return towers.extractor
    repo = hub_repo(name)
    if name.startswith("local-dir:") or (repo and not repo.startswith("timm/")):
        with explaining_failure(name), torch.random.fork_rng(devices=[]):
            return _load_dinov2(name, download_weights(repo) if repo else local_folder(name), size, device)
    return _timm_extractor(repo.removeprefix("timm/") if repo else name, size, device)


def _timm_extractor(name: str, size: int | None, device: torch.device) -> Extractor:
    import timm  # which takes seconds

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
    import timm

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
        resample=source.interpolation,
    )
    return timm_extractor(network, info, device)


def timm_extractor(network: Any, info: BackboneInfo, device: torch.device) -> Extractor:
    """Wrap a timm network. Its intermediates, if it has any, count as blocks: a ViT's blocks, or a CNN's stages."""
    normalise = Stem(info.mean, info.std, nn.Identity()).to(device)

    def walk(pictures: Tensor) -> Iterator[Tensor]:
        last, maps = network.forward_intermediates(normalise(pictures))
        yield from (feature_map.flatten(2).mT for feature_map in maps)
        yield network.forward_head(last)

    encode = nn.Sequential(normalise, network)
    blank = torch.zeros(1, 3, info.size, info.size, device=device)
    try:
        *block_widths, width = (output.shape[-1] for output in walk(blank))
    except (AttributeError, NotImplementedError):
        return Extractor(encode, encode(blank).shape[1], info, device)
    return Extractor(encode, width, info, device, walk, tuple(block_widths))
