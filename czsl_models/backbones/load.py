"""Loading a backbone by its name: both its towers, or its image network alone.

open_clip and timm take seconds to import, so each is imported only for a backbone that needs it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from czsl_models.backbones import transformers_format
from czsl_models.backbones.hub import (
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_WEIGHTS,
    PAPERS_NAMES,
    MissingFileError,
    cached,
    explaining_failure,
    fetch,
)
from czsl_models.backbones.towers import Backbone, Stem
from czsl_models.backbones.transformers_format import WEIGHT_FILES, load_dinov2, shard_names
from czsl_models.core.inputs import BackboneInfo, Extractor, architecture, fingerprint
from czsl_models.errors import InputError, suggest

TOKENIZER_FILES = (
    "tokenizer.json",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
)

_in_use: WeakValueDictionary[tuple[str, int | None, torch.device], Backbone] = WeakValueDictionary()
_kept: ContextVar[dict[torch.device, Backbone]] = ContextVar("kept")

_load_dinov2 = lru_cache(maxsize=1)(load_dinov2)  # so that the next trial need not load it again


class NoTextTowerError(InputError):
    """The backbone is an image network alone. This is raised before any weights are fetched."""


def load_backbone(name: str, size: int | None, device: torch.device) -> Backbone:
    """Load the frozen towers. Models that exist at the same time share one copy."""
    key = name, size, device
    backbone = _in_use.get(key)
    if backbone is None:
        # Making the towers draws random numbers, which must not change a model's initial weights.
        with torch.random.fork_rng(devices=[]):
            backbone = replace(_load(name, size), name=name)
        _in_use[key] = backbone
        backbone.freeze_on(device)
    _kept.get({})[device] = backbone
    return backbone


@contextmanager
def keeping_backbones() -> Iterator[None]:
    """During this block, the last backbone on each device stays loaded although no model holds it."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def hub_repo(name: str) -> str | None:
    """The repository that `hf-hub:REPO` or a bare OWNER/NAME stands for."""
    if name.startswith("hf-hub:"):
        return name.removeprefix("hf-hub:")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        return None
    if cached(name, transformers_format.CONFIG_FILE):
        return name
    from czsl_models.backbones.open_clip_format import is_published_form

    return None if is_published_form(name) else name


def local_folder(name: str) -> Path:
    folder = Path(name.removeprefix("local-dir:"))
    if not folder.is_dir():
        raise InputError(f"the backbone {name} cannot be had: there is no such folder. Check it, or choose another.")
    return folder


def download_weights(repo: str) -> Path:
    """Download the weights and the image processor of a model in transformers' format, and return their folder."""
    fetch(repo, *transformers_format.PREPROCESSING_FILES)
    weights = fetch(repo, *WEIGHT_FILES)
    for shard in shard_names(weights):
        fetch(repo, shard)
    return weights.parent


def _load(name: str, size: int | None) -> Backbone:
    with explaining_failure(name):
        if name == "dinov2-gpt2":
            from czsl_models.backbones.dinov2_gpt2 import load_dinov2_gpt2

            return load_dinov2_gpt2(size)
        if repo := hub_repo(name):
            return _load_folder(name, _download(name, repo), size)
        if name.startswith("local-dir:"):
            return _load_folder(name, local_folder(name), size)
        import timm

        from czsl_models.backbones import open_clip_format

        if timm.is_model(name):
            raise NoTextTowerError(f"{name} has no text tower")
        return open_clip_format.load_published(name, size)


def _load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    """A folder in both formats is read as open_clip's."""
    if (folder / OPEN_CLIP_CONFIG).is_file():
        from czsl_models.backbones import open_clip_format

        return open_clip_format.load_folder(name, folder, size)
    if (folder / transformers_format.CONFIG_FILE).is_file():
        _check_has_towers(name, folder)
        return transformers_format.load_folder(name, folder, size)
    held = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
    raise InputError(f"{name} holds {held}, and no model's config. {transformers_format.SUPPORTED}.")


def _check_has_towers(name: str, folder: Path) -> None:
    """Refuse a model that has no text tower. This is only for models that are not in open_clip's format."""
    is_timm = (hub_repo(name) or "").startswith("timm/")
    if is_timm or transformers_format.model_type(name, folder) in transformers_format.WITHOUT_TEXT:
        raise NoTextTowerError(f"{name} has no text tower")


def _download(name: str, repo: str) -> Path:
    """Download every file that the model needs, and return their folder in the hub's cache."""
    try:
        folder = fetch(repo, OPEN_CLIP_CONFIG).parent
    except OSError as error:
        if not isinstance(error, MissingFileError) and not cached(repo, transformers_format.CONFIG_FILE):
            raise
        return _download_for_transformers(name, repo)
    if "hf_tokenizer_name" in (folder / OPEN_CLIP_CONFIG).read_text(encoding="utf-8"):
        _download_tokenizer(repo)
    fetch(repo, *OPEN_CLIP_WEIGHTS)
    return folder


def _download_for_transformers(name: str, repo: str) -> Path:
    try:
        folder = fetch(repo, transformers_format.CONFIG_FILE).parent
    except MissingFileError:
        raise InputError(
            f"{name} does not exist, or holds no model's config. {transformers_format.SUPPORTED}."
        ) from None
    _check_has_towers(name, folder)  # which refuses any other model before its weights are fetched
    _download_tokenizer(repo)
    return download_weights(repo)


def _download_tokenizer(repo: str) -> None:
    """The tokenizer's config is fetched last, so if it is cached, the other files are too."""
    if not cached(repo, transformers_format.TOKENIZER_FILE):
        for file in (*TOKENIZER_FILES, transformers_format.TOKENIZER_FILE):
            with suppress(MissingFileError):
                fetch(repo, file)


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
    extractor, _ = load_extractor_and_text(name, size, device)
    return extractor


def load_extractor_and_text(name: str, size: int | None, device: torch.device) -> tuple[Extractor, Backbone | None]:
    """Load a frozen image network, and also its backbone if that can match texts with pictures."""
    towers = load_towers(name, size, device)
    if towers:
        return towers.extractor, towers if towers.aligned else None
    return _load_image_network(name, size, device), None


def _load_image_network(name: str, size: int | None, device: torch.device) -> Extractor:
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
