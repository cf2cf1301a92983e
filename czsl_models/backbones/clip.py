"""CLIP through open_clip: `NAME/TAG`, `hf-hub:REPO` or `local-dir:FOLDER`."""

from functools import cache
from pathlib import Path
from typing import Any

import open_clip
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn

from czsl_models.backbones.hub import fetch
from czsl_models.backbones.towers import Backbone, ImageTower, TextTower, Tokenizer, fingerprint
from czsl_models.core.inputs import BackboneInfo
from czsl_models.errors import InputError, suggest

WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")

# The tower settings that `run_blocks` and the prefix tree rely on. Each is open_clip's default.
NEEDED = {
    "vision_cfg": {"timm_model_name": None, "pool_type": "tok", "attentional_pool": False},
    "text_cfg": {
        "hf_model_name": None,
        "hf_tokenizer_name": None,
        "tokenizer_kwargs": None,
        "no_causal_mask": False,
        "embed_cls": False,
        "pool_type": "argmax",
    },
}


def load_clip(name: str, size: int | None) -> Backbone:
    clip = _create(name, size)
    blocks = [*clip.visual.transformer.resblocks, *clip.transformer.resblocks] if type(clip) is open_clip.CLIP else []
    if {type(block) for block in blocks} != {ResidualAttentionBlock}:
        raise _unsupported(name, "its blocks are of another kind")
    height, width = clip.visual.image_size
    if height != width or height % clip.visual.patch_size[0]:
        raise InputError(f"{name} needs a --pictures.size that is a multiple of {clip.visual.patch_size[0]}")

    mean, std = (tuple(clip.visual.preprocess_cfg[key]) for key in ("mean", "std"))
    head = nn.Sequential(clip.ln_final, _as_module(clip.text_projection))
    tokenizer = _tokenizer()
    # A resized position grid may round differently on another machine.
    stable = {key: tensor for key, tensor in clip.state_dict().items() if key != "visual.positional_embedding"}
    return Backbone(
        image=ImageTower(clip.visual, mean, std),
        text=TextTower(clip.transformer, clip.token_embedding.weight, clip.positional_embedding, head, clip.embed_dim),
        tokenizer=Tokenizer(tokenizer.encode, tokenizer.sot_token_id, tokenizer.eot_token_id),
        logit_scale=clip.logit_scale.exp().item(),
        aligned=True,
        info=BackboneInfo(fingerprint(stable), height, mean, std),
    )


@cache  # it reads its 49,408 word pieces when it is made
def _tokenizer() -> Any:
    return open_clip.SimpleTokenizer()


def _create(name: str, size: int | None) -> Any:
    # Without `require_pretrained`, open_clip answers missing weights with random ones.
    options = {"require_pretrained": True, "force_image_size": size}
    if name.startswith("local-dir:"):
        _check_architecture(name, open_clip.get_model_config(name))
        return open_clip.create_model(name, **options)
    if name.startswith("hf-hub:"):
        repo = name.removeprefix("hf-hub:")
        folder = f"local-dir:{fetch(repo, 'open_clip_config.json').parent}"
        _check_architecture(name, open_clip.get_model_config(folder))
        fetch(repo, *WEIGHT_FILES)
        return open_clip.create_model(folder, **options)
    architecture, source = _published(name)
    preprocessing = {key: source[key] for key in ("mean", "std")}
    return open_clip.create_model(architecture, str(_weights(source)), force_preprocess_cfg=preprocessing, **options)


def _published(name: str) -> tuple[str, dict[str, Any]]:
    """The architecture that NAME/TAG stands for, and open_clip's record of its weights."""
    architecture, _, tag = name.partition("/")
    source = open_clip.get_pretrained_cfg(architecture, tag)
    if not source:
        known = ["dinov2-gpt2", *map("/".join, open_clip.list_pretrained())]
        raise InputError(
            f"there is no backbone {name!r}. Give dinov2-gpt2, open_clip's NAME/TAG, hf-hub:REPO or local-dir:FOLDER. "
            + suggest(name, known, otherwise="`open_clip.list_pretrained()` lists the names and tags.")
        )
    config = open_clip.get_model_config(architecture)
    _check_architecture(name, config)
    if source.get("quick_gelu") and not config.get("quick_gelu"):
        raise InputError(f"{name} was trained with QuickGELU. Use --backbone {architecture}-quickgelu/{tag}.")
    return architecture, source


def _weights(source: dict[str, Any]) -> Path:
    repo, _, file = source.get("hf_hub", "").rpartition("/")
    if not repo:
        raise OSError("they are not on the Hugging Face hub, and czsl downloads weights from nowhere else")
    return fetch(repo, file) if file else fetch(repo, *WEIGHT_FILES)


def _check_architecture(name: str, config: dict[str, Any]) -> None:
    if config.get("custom_text") or not isinstance(config.get("vision_cfg", {}).get("layers"), int):
        raise _unsupported(name, "its towers are of another kind")
    for tower, needed in NEEDED.items():
        for key, value in needed.items():
            if config[tower].get(key, value) != value:
                raise _unsupported(name, f"it has {tower}.{key} = {config[tower][key]!r}")


def _unsupported(name: str, reason: str) -> InputError:
    return InputError(
        f"the backbone {name} is not a CLS-pooled ViT with CLIP's causal text tower: {reason}. "
        "Choose one that is, such as ViT-B-32-quickgelu/openai."
    )


def _as_module(projection: nn.Module | Tensor | None) -> nn.Module:
    if not isinstance(projection, Tensor):
        return projection or nn.Identity()
    linear = nn.Linear(projection.shape[0], projection.shape[1], bias=False)
    linear.weight = nn.Parameter(projection.T)
    return linear
