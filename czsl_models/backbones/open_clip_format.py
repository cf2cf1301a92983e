"""Models in open_clip's format, from a folder or by a published NAME/TAG."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from timm.models.vision_transformer import VisionTransformer as TimmTransformer
from torch import Tensor, nn

from czsl_models.backbones.blocks import AttentionWeights, Block
from czsl_models.backbones.hub import OPEN_CLIP_WEIGHTS, PAPERS_NAMES, fetch
from czsl_models.backbones.towers import (
    Backbone,
    ImageTower,
    SiglipPatches,
    Stem,
    TextTower,
    Tokenizer,
    Towers,
    WholeModel,
    as_module,
    check_size,
)
from czsl_models.backbones.transformers_format import without_remote_code, wrap_tokenizer
from czsl_models.config import Resample
from czsl_models.core.inputs import BackboneInfo, architecture, fingerprint
from czsl_models.errors import InputError, suggest

# The tower settings that identify a standard CLIP (all open_clip's defaults), and a SigLIP.
CLIP = {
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
SIGLIP: dict[str, dict[str, object]] = {
    "vision_cfg": {"timm_pool": "map"},
    "text_cfg": {"no_causal_mask": True, "pool_type": "last"},
}


def load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    return _load(name, f"local-dir:{folder}", size, {})


def is_published_form(name: str) -> bool:
    """Whether either half of a name is open_clip's. Any other OWNER/NAME is a repository on the hub."""
    model, _, tag = name.partition("/")
    models = {*open_clip.list_models(), *(paper_name.partition("/")[0] for paper_name in PAPERS_NAMES)}
    return model in models or tag in {known for _, known in open_clip.list_pretrained()}


def load_published(name: str, size: int | None) -> Backbone:
    model, _, tag = _full_name(name).partition("/")
    source = open_clip.get_pretrained_cfg(model, tag)
    if not source:
        known = ["dinov2-gpt2", *PAPERS_NAMES, *map("/".join, open_clip.list_pretrained())]
        raise InputError(
            f"there is no backbone {name!r}. Give dinov2-gpt2, open_clip's NAME/TAG, the hub's OWNER/NAME or a folder. "
            + suggest(name, known, otherwise="`open_clip.list_pretrained()` lists the names and tags.")
        )
    if source.get("quick_gelu") and not open_clip.get_model_config(model).get("quick_gelu"):
        raise InputError(f"{name} was trained with QuickGELU. Use --backbone {model}-quickgelu/{tag}.")
    repo, _, file = source.get("hf_hub", "").rpartition("/")
    if not repo:
        raise OSError("they are not on the Hugging Face hub, and czsl downloads weights from nowhere else")
    weights = fetch(repo, file) if file else fetch(repo, *OPEN_CLIP_WEIGHTS)
    preprocessing = {key: source[key] for key in ("mean", "std", "interpolation")}
    return _load(name, model, size, {"pretrained": str(weights), "force_preprocess_cfg": preprocessing})


def image_tower(vit: VisionTransformer, mean: Sequence[float], std: Sequence[float]) -> ImageTower:
    head = nn.Sequential(vit.ln_post, as_module(vit.proj))
    stem = Stem(mean, std, partial(_embed_patches, vit), vit)
    return ImageTower(stem, vit.transformer.resblocks, head, vit.output_dim)


def _embed_patches(vit: VisionTransformer, pixels: Tensor) -> Tensor:
    """The tokens that enter the first block, with the class token first: [batch, 1 + patches, width]."""
    patches = vit.conv1(pixels).flatten(2).transpose(1, 2)
    first = vit.class_embedding.to(patches.dtype).expand(patches.shape[0], 1, -1)
    tokens: Tensor = vit.ln_pre(torch.cat([first, patches], dim=1) + vit.positional_embedding.to(patches.dtype))
    return tokens


def _full_name(name: str) -> str:
    """Turn a paper's name for OpenAI's weights, such as ViT-L/14, into open_clip's NAME/TAG."""
    if name not in PAPERS_NAMES:
        return name
    return name.replace("/", "-").replace("@", "-").removesuffix("px") + "-quickgelu/openai"


def _load(name: str, source: str, size: int | None, options: dict[str, Any]) -> Backbone:
    """Load a model with open_clip, and take its towers apart if it is a standard CLIP or SigLIP."""
    config = open_clip.get_model_config(source)
    is_siglip = all(config.get(tower, {}).items() >= needed.items() for tower, needed in SIGLIP.items())
    # Without `require_pretrained`, open_clip answers missing weights with random ones. SigLIP is resized below.
    with without_remote_code(name):
        clip = open_clip.create_model(
            source, require_pretrained=True, force_image_size=None if is_siglip else size, **options
        )
    if not hasattr(clip, "visual"):
        raise InputError(f"{name} has no image tower. Choose one that has, such as ViT-B/32.")
    mean, std, resample = _preprocessing(clip)
    weights = _fingerprint(clip, is_resized=not is_siglip)
    image_size = clip.visual.image_size
    side = image_size if isinstance(image_size, int) else max(image_size)

    towers = None  # stays None if czsl cannot run the model's blocks
    if is_siglip and isinstance(clip.visual.trunk, TimmTransformer) and not clip.visual.trunk.num_prefix_tokens:
        trunk: Any = clip.visual.trunk
        patches = SiglipPatches(name, trunk.patch_embed.proj, trunk.pos_embed[0], trunk.patch_embed.img_size[0], size)
        side = patches.size
        towers = _siglip_towers(clip, Stem(mean, std, patches, patches), _tokenizer(name, source), config["embed_dim"])
    elif is_siglip and size and size != side:  # such as NaFlex
        if hasattr(clip.visual.trunk, "get_patch_size"):
            check_size(name, size, clip.visual.trunk.get_patch_size()[0])
        side = size
        clip.visual.set_input_size(side)
    elif _is_clip(clip, config):
        check_size(name, side, clip.visual.patch_size[0])
        towers = _clip_towers(clip, mean, std, config["embed_dim"])

    info = BackboneInfo(weights, side, mean, std, architecture=architecture(clip.visual, clip), resample=resample)
    return Backbone(towers or _whole(name, clip, source, info), clip.logit_scale.exp().item(), aligned=True, info=info)


def _preprocessing(clip: Any) -> tuple[tuple[float, ...], tuple[float, ...], Resample]:
    """The mean, the deviation and the filter. As in open_clip's own inference, a "random" filter is bicubic."""
    config = clip.visual.preprocess_cfg
    resample: Resample = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    return tuple(config["mean"]), tuple(config["std"]), resample


def _fingerprint(clip: Any, is_resized: bool) -> str:
    """A position grid that open_clip may have resized is left out, since another machine may round it differently."""
    left_out = ("visual.positional_embedding", "visual.trunk.pos_embed") if is_resized else ()
    return fingerprint({key: tensor for key, tensor in clip.state_dict().items() if key not in left_out})


def _tokenizer(name: str, source: str) -> Any:
    try:
        with without_remote_code(name):
            return open_clip.get_tokenizer(source)
    except InputError:
        raise
    except Exception as error:  # from the hub, or from any reader of a missing or damaged file
        raise InputError(f"the tokenizer of the backbone {name} cannot be had: {error}") from error


def _is_clip(clip: Any, config: dict[str, Any]) -> bool:
    if type(clip) is not open_clip.CLIP or not isinstance(clip.visual, VisionTransformer):
        return False
    blocks = {type(block) for block in (*clip.visual.transformer.resblocks, *clip.transformer.resblocks)}
    usual = all(
        config[tower].get(key, value) == value for tower, needed in CLIP.items() for key, value in needed.items()
    )
    return usual and len(set(clip.visual.image_size)) == 1 and blocks == {ResidualAttentionBlock}


@cache  # it reads its 49,408 word pieces when it is made
def _clip_tokenizer() -> Any:
    return open_clip.SimpleTokenizer()


def _text_tower(text: Any, width: int, padding: int | None = None) -> TextTower:
    head = nn.Sequential(text.ln_final, as_module(text.text_projection))
    words = text.token_embedding.weight
    positions = text.positional_embedding
    return TextTower(text.transformer.resblocks, words, positions, head, width, padding)


def _clip_towers(clip: Any, mean: Sequence[float], std: Sequence[float], width: int) -> Towers:
    pieces = _clip_tokenizer()
    tokenizer = Tokenizer(pieces.encode, pieces.sot_token_id, pieces.eot_token_id)
    text = _text_tower(clip, width)
    return Towers(image_tower(clip.visual, mean, std), lambda: text, lambda: tokenizer)


def _siglip_towers(clip: Any, stem: Stem, pieces: Any, width: int) -> Towers:
    trunk = clip.visual.trunk
    pool = trunk.attn_pool
    blocks = [
        Block(block.norm1, _attention(block.attn, block.attn.qkv), block.norm2, block.mlp) for block in trunk.blocks
    ]
    blocks.append(Block(trunk.norm, _attention(pool, pool.q, pool.kv), pool.norm, pool.mlp))
    image = ImageTower(stem, blocks, clip.visual.head, width, pool.latent)
    text = _text_tower(getattr(clip, "text", clip), width, pieces.tokenizer.pad_token_id)
    return Towers(image, lambda: text, partial(wrap_tokenizer, pieces.tokenizer, pieces.clean_fn))


def _attention(attention: Any, *qkv: nn.Linear) -> AttentionWeights:
    """The weights of a timm attention. `qkv` are the layers that project its query, key and value."""
    return AttentionWeights(
        [layer.weight for layer in qkv], [layer.bias for layer in qkv], attention.proj, attention.num_heads
    )


def _whole(name: str, clip: Any, source: str, info: BackboneInfo) -> WholeModel:
    stem = Stem(info.mean, info.std, clip.encode_image, clip).eval()
    tokenizer = cache(lambda: _tokenizer(name, source))  # loaded on first use, since it may need a download
    with torch.no_grad():
        width = stem(torch.zeros(1, 3, info.size, info.size)).shape[1]
    refusal = (
        f"the backbone {name} gives only frozen features, so it serves scen, gda, probe and zero-shot. "
        "This model needs the towers of a CLIP ViT or a SigLIP, such as ViT-B/32."
    )
    return WholeModel(stem, stem, lambda texts: tokenizer()(list(texts)), clip.encode_text, width, refusal)
