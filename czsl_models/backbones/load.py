"""Loading a backbone by its name."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import timm
import torch

from czsl_models.backbones import open_clip_format, transformers_format
from czsl_models.backbones.dinov2_gpt2 import load_dinov2_gpt2
from czsl_models.backbones.hub import MissingFileError, cached, fetch
from czsl_models.backbones.towers import Backbone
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
    """The name is that of an image network. It is raised before any weights are fetched."""


def load_backbone(name: str, size: int | None, device: torch.device) -> Backbone:
    """Load the frozen towers. Models that exist at the same time share one copy."""
    key = name, size, device
    backbone = _in_use.get(key)
    if backbone is None:
        # Making the towers draws random numbers, which must not change a model's initial weights.
        with torch.random.fork_rng(devices=[]):
            backbone = _in_use[key] = replace(_load(name, size), name=name)
        backbone.modules.requires_grad_(False).eval().to(device)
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


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # from the hub, or from any reader of a damaged file
        raise InputError(
            f"the weights of the backbone {name} cannot be had: {error}\n"
            "Check the name and the connection, or choose another: --backbone dinov2-gpt2 is small, and "
            "--backbone local-dir:FOLDER reads a CLIP or SigLIP that is on this machine."
        ) from error


def hub_repo(name: str) -> str | None:
    """The repository that `hf-hub:REPO` or a bare OWNER/NAME stands for."""
    is_bare = re.fullmatch(r"[\w.-]+/[\w.-]+", name) and not open_clip_format.is_published_form(name)
    return name.removeprefix("hf-hub:") if is_bare or name.startswith("hf-hub:") else None


def local_folder(name: str) -> Path:
    folder = Path(name.removeprefix("local-dir:"))
    if not folder.is_dir():
        raise InputError(f"the backbone {name} cannot be had: there is no such folder. Check it, or choose another.")
    return folder


def download_weights(repo: str) -> Path:
    """Download the weights and the image processor of a model in transformers' format, and return their folder."""
    fetch(repo, *transformers_format.PREPROCESSING_FILES)
    if (weights := fetch(repo, *transformers_format.WEIGHT_FILES)).suffix == ".json":
        for shard in set(json.loads(weights.read_bytes())["weight_map"].values()):
            fetch(repo, shard)
    return weights.parent


def _load(name: str, size: int | None) -> Backbone:
    with explaining_failure(name):
        if name == "dinov2-gpt2":
            return load_dinov2_gpt2(size)
        if repo := hub_repo(name):
            return _load_folder(name, _download(name, repo), size)
        if name.startswith("local-dir:"):
            return _load_folder(name, local_folder(name), size)
        if timm.is_model(name):
            raise NoTextTowerError(f"{name} has no text tower")
        return open_clip_format.load_published(name, size)


def _load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    """A folder in both formats is read as open_clip's."""
    if (folder / open_clip_format.CONFIG_FILE).is_file():
        return open_clip_format.load_folder(name, folder, size)
    if (folder / transformers_format.CONFIG_FILE).is_file():
        _check_has_towers(name, folder)
        return transformers_format.load_folder(name, folder, size)
    held = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
    raise InputError(f"{name} holds {held}, and no model's config. {transformers_format.SUPPORTED}.")


def _check_has_towers(name: str, folder: Path) -> None:
    """Of a model that is not in open_clip's format."""
    is_timms = (hub_repo(name) or "").startswith("timm/")
    if is_timms or transformers_format.model_type(name, folder) in transformers_format.WITHOUT_TEXT:
        raise NoTextTowerError(f"{name} has no text tower")


def _download(name: str, repo: str) -> Path:
    """Download every file that the model needs, and return their folder in the hub's cache."""
    try:
        folder = fetch(repo, open_clip_format.CONFIG_FILE).parent
    except OSError as error:
        if not isinstance(error, MissingFileError) and not cached(repo, transformers_format.CONFIG_FILE):
            raise
        return _download_for_transformers(name, repo)
    if "hf_tokenizer_name" in (folder / open_clip_format.CONFIG_FILE).read_text(encoding="utf-8"):
        _download_tokenizer(repo)
    fetch(repo, *open_clip_format.WEIGHT_FILES)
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
