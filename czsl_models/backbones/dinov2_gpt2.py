"""`dinov2-gpt2`: DINOv2-small and DistilGPT2, renamed into open_clip's classes. It is small, and it is not CLIP."""

import math
from functools import partial

import tokenizers
import torch
import torch.nn.functional as F
from open_clip.transformer import Transformer, VisionTransformer
from safetensors.torch import load_file
from torch import Tensor, nn

from czsl_models.backbones.hub import fetch
from czsl_models.backbones.open_clip_format import image_tower
from czsl_models.backbones.towers import Backbone, TextTower, Tokenizer, Towers, check_size
from czsl_models.core.inputs import BackboneInfo, fingerprint

IMAGE_REPO, TEXT_REPO = "facebook/dinov2-small", "distilbert/distilgpt2"
PATCH = 14
DEFAULT_SIZE = 84
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NOTE = "not CLIP: its results cannot be compared with the papers' tables"

# In most of DINOv2's blocks the residual stream is 10 to 40 times smaller than the normalised input that an adapter
# reads. At full scale, an adapter of rank 64 would swamp the residual stream within its first steps.
# The factor was chosen on the validation splits of the demo and of set-cards.
ADAPTER_SCALE = 0.1

# A block's layers: open_clip's name, and the checkpoint's.
DINOV2_LAYERS = {
    "ln_1.": "norm1.",
    "attn.out_proj.": "attention.output.dense.",
    "ln_2.": "norm2.",
    "mlp.c_fc.": "mlp.fc1.",
    "mlp.c_proj.": "mlp.fc2.",
}
GPT2_LAYERS = {
    "ln_1.": "ln_1.",
    "attn.in_proj_": "attn.c_attn.",
    "attn.out_proj.": "attn.c_proj.",
    "ln_2.": "ln_2.",
    "mlp.c_fc.": "mlp.c_fc.",
    "mlp.c_proj.": "mlp.c_proj.",
}


def load_dinov2_gpt2(size: int | None) -> Backbone:
    size = size or DEFAULT_SIZE
    check_size("dinov2-gpt2", size, PATCH)
    dinov2, gpt2 = (load_file(fetch(repo, "model.safetensors")) for repo in (IMAGE_REPO, TEXT_REPO))
    pieces = tokenizers.Tokenizer.from_file(str(fetch(TEXT_REPO, "tokenizer.json")))
    tokenizer = Tokenizer(
        # GPT-2 spells a word inside a sentence with the space before it.
        encode=lambda words: pieces.encode(f" {words}").ids if words else [],
        start=pieces.encode("<|endoftext|>").ids[0],
        end=pieces.encode(".").ids[0],
    )
    return Backbone(
        Towers(image_tower(_vit(dinov2, size), MEAN, STD), partial(_text_tower, gpt2), lambda: tokenizer),
        logit_scale=30.0,
        aligned=False,
        info=BackboneInfo(fingerprint(dinov2, gpt2), size, MEAN, STD, NOTE, architecture="dinov2-gpt2"),
        image_adapter_scale=ADAPTER_SCALE,
    )


def _vit(dinov2: dict[str, Tensor], size: int) -> VisionTransformer:
    norm = partial(nn.LayerNorm, eps=1e-6)
    with torch.device("meta"):
        vit = VisionTransformer(
            size, PATCH, 384, 12, 6, 4, ls_init_value=1, no_ln_pre=True, output_dim=384, norm_layer=norm
        )
    vit.proj = None
    weights = {
        "conv1.weight": dinov2["embeddings.patch_embeddings.projection.weight"],
        "class_embedding": dinov2["embeddings.cls_token"].flatten(),
        "positional_embedding": _positions(dinov2, size // PATCH),
        "ln_post.weight": dinov2["layernorm.weight"],
        "ln_post.bias": dinov2["layernorm.bias"],
    }
    for depth in range(vit.transformer.layers):
        block = f"transformer.resblocks.{depth}."
        layer = f"encoder.layer.{depth}."
        for kind in ("weight", "bias"):
            weights |= {block + ours + kind: dinov2[layer + theirs + kind] for ours, theirs in DINOV2_LAYERS.items()}
            parts = [dinov2[f"{layer}attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            weights[f"{block}attn.in_proj_{kind}"] = torch.cat(parts)
        weights |= {f"{block}ls_{n}.gamma": dinov2[f"{layer}layer_scale{n}.lambda1"] for n in (1, 2)}
    vit.load_state_dict(weights, assign=True)
    return vit


def _positions(dinov2: dict[str, Tensor], side: int) -> Tensor:
    """Resize the position embeddings, and add the patch bias to them, since open_clip's patch layer has none."""
    cls, grid = dinov2["embeddings.position_embeddings"][0].tensor_split([1])
    grid = grid.T.unflatten(1, (math.isqrt(len(grid)), -1))  # [width, rows, columns]
    grid = F.interpolate(grid[None], size=(side, side), mode="bicubic")[0].flatten(1).T  # [patches, width]
    return torch.cat([cls, grid + dinov2["embeddings.patch_embeddings.projection.bias"]])


def _text_tower(gpt2: dict[str, Tensor]) -> TextTower:
    with torch.device("meta"):
        transformer = Transformer(768, 6, 12, act_layer=partial(nn.GELU, approximate="tanh"))
    weights = {
        # GPT-2 stores its matrices transposed.
        f"resblocks.{depth}.{ours}{kind}": gpt2[f"transformer.h.{depth}.{theirs}{kind}"].t()
        for depth in range(transformer.layers)
        for ours, theirs in GPT2_LAYERS.items()
        for kind in ("weight", "bias")
    }
    transformer.load_state_dict(weights, assign=True)
    head = nn.LayerNorm(768)
    head.load_state_dict({kind: gpt2[f"transformer.ln_f.{kind}"] for kind in ("weight", "bias")})
    return TextTower(transformer.resblocks, gpt2["transformer.wte.weight"], gpt2["transformer.wpe.weight"], head, 768)
