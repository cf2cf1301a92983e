"""Loading a backbone by its name."""

import json
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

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


def load_backbone(name: str, size: int | None, device: torch.device) -> Backbone:
    """Load the frozen towers. Models that exist at the same time share one copy."""
    key = name, size, device
    backbone = _in_use.get(key)
    if backbone is None:
        # Making the towers draws random numbers, which must not change a model's initial weights.
        with torch.random.fork_rng(devices=[]):
            backbone = _in_use[key] = _load(name, size)
        backbone.modules.requires_grad_(False).eval().to(device)
    return backbone


def _load(name: str, size: int | None) -> Backbone:
    try:
        if name == "dinov2-gpt2":
            return load_dinov2_gpt2(size)
        if name.startswith("hf-hub:"):
            return _load_folder(name, _download(name, name.removeprefix("hf-hub:")), size)
        if name.startswith("local-dir:"):
            return _load_folder(name, Path(name.removeprefix("local-dir:")), size)
        return open_clip_format.load_published(name, size)
    except InputError:
        raise
    except Exception as error:  # from the hub, or from any reader of a damaged file
        raise InputError(
            f"the weights of the backbone {name} cannot be had: {error}\n"
            "Check the name and the connection, or choose another: --backbone dinov2-gpt2 is small, and "
            "--backbone local-dir:FOLDER reads a CLIP or SigLIP that is on this machine."
        ) from error


def _load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    """A folder in both formats is read as open_clip's."""
    if not folder.is_dir():
        raise InputError(f"the backbone {name} cannot be had: there is no such folder. Check it, or choose another.")
    for kind in (open_clip_format, transformers_format):
        if (folder / kind.CONFIG_FILE).is_file():
            backbone: Backbone = kind.load_folder(name, folder, size)
            return backbone
    held = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
    raise InputError(f"{name} holds {held}, and no model's config. {transformers_format.SUPPORTED}.")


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
    transformers_format.model_type(name, folder)  # which refuses any other model before its weights are fetched
    fetch(repo, *transformers_format.PREPROCESSING_FILES)
    _download_tokenizer(repo)
    if (weights := fetch(repo, *transformers_format.WEIGHT_FILES)).suffix == ".json":
        for shard in set(json.loads(weights.read_bytes())["weight_map"].values()):
            fetch(repo, shard)
    return folder


def _download_tokenizer(repo: str) -> None:
    """The tokenizer's config is fetched last, so if it is cached, the other files are too."""
    if not cached(repo, transformers_format.TOKENIZER_FILE):
        for file in (*TOKENIZER_FILES, transformers_format.TOKENIZER_FILE):
            with suppress(MissingFileError):
                fetch(repo, file)
