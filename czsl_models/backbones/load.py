"""Loading a backbone by its name.

open_clip and timm take seconds to import, so each is imported only for a backbone that needs it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import torch

from czsl_models.backbones import transformers_format
from czsl_models.backbones.hub import (
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_WEIGHTS,
    MissingFileError,
    cached,
    explaining_failure,
    fetch,
)
from czsl_models.backbones.towers import Backbone
from czsl_models.backbones.weights import WEIGHT_FILES, shard_names
from czsl_models.errors import InputError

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
