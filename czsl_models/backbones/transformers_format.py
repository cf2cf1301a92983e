"""CLIP, SigLIP and SigLIP 2 in the format of `transformers`."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers import dynamic_module_utils as remote_code

from czsl_models.backbones.blocks import make_block
from czsl_models.backbones.identity import architecture, fingerprint
from czsl_models.backbones.layers import SiglipPatches, Stem, check_size
from czsl_models.backbones.towers import Backbone, ImageTower, TextTower, Tokenizer, Towers
from czsl_models.core.inputs import BackboneInfo
from czsl_models.errors import InputError

CONFIG_FILE, TOKENIZER_FILE = "config.json", "tokenizer_config.json"
PREPROCESSING_FILES = ("preprocessor_config.json", "processor_config.json")  # the second holds the first's content
WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
CLASSES = {"clip": "CLIPModel", "siglip": "SiglipModel"}  # SigLIP 2 at a fixed size is a `siglip`
SUPPORTED = "czsl loads CLIP, SigLIP and fixed-size SigLIP 2 in transformers' format, and any model in open_clip's"


def model_type(name: str, folder: Path) -> str:
    kind = json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type")
    if kind not in CLASSES:
        raise InputError(f"{name} holds a model of the type {kind!r}. {SUPPORTED}.")
    return str(kind)


def load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    """Name the model class and the attention explicitly, since a config could point to remote code for both."""
    kind = model_type(name, folder)
    processor = next(filter(Path.is_file, map(folder.joinpath, PREPROCESSING_FILES)), folder / PREPROCESSING_FILES[0])
    if missing := [path.name for path in (processor, folder / TOKENIZER_FILE) if not path.is_file()]:
        raise InputError(f"{name} lacks {' and '.join(missing)}. Save its image processor and tokenizer there too.")
    with without_remote_code(name):
        options = {"dtype": torch.float32, "use_kernels": False, "attn_implementation": "eager"}
        model, report = getattr(transformers, CLASSES[kind]).from_pretrained(
            folder, output_loading_info=True, **options
        )
        pieces = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if report["missing_keys"]:  # which transformers has filled with random numbers
        raise OSError(f"its file lacks {min(report['missing_keys'])}")
    preprocessing = json.loads(processor.read_bytes())
    preprocessing = preprocessing.get("image_processor", preprocessing)
    mean, std = (tuple(preprocessing[key]) for key in ("image_mean", "image_std"))
    image, size = (_clip_image if kind == "clip" else _siglip_image)(name, model, size, mean, std)

    text = model.text_model
    projection, padding = (model.text_projection, None) if kind == "clip" else (text.head, pieces.pad_token_id)
    words, positions = text.embeddings.token_embedding.weight, text.embeddings.position_embedding.weight
    head = nn.Sequential(text.final_layer_norm, projection)
    towers = Towers(
        image, TextTower(_blocks(text), words, positions, head, image.width, padding), wrap_tokenizer(pieces)
    )
    info = BackboneInfo(
        fingerprint(model.state_dict()), size, mean, std, architecture=architecture(model.vision_model, text)
    )
    return Backbone(towers, model.logit_scale.exp().item(), True, info)


def wrap_tokenizer(pieces: Any, clean: Callable[[str], str] = str.lower) -> Tokenizer:
    def opening(words: str) -> list[int]:
        return list(pieces.encode(clean(words), add_special_tokens=False))

    *start, end = pieces.encode("")
    inside = len(opening("a"))  # a word that follows another has its space in its first piece
    return Tokenizer(lambda words: opening(f"a {words}")[inside:], start[0] if start else None, end, opening)


def _clip_image(name: str, model: Any, size: int | None, mean: Any, std: Any) -> tuple[ImageTower, int]:
    vision, config = model.vision_model, model.config.vision_config
    check_size(name, size := size or config.image_size, config.patch_size)

    def embed(pixels: torch.Tensor) -> Any:
        return vision.pre_layrnorm(vision.embeddings(pixels, interpolate_pos_encoding=size != config.image_size))

    stem, head = (
        Stem(mean, std, embed, vision.embeddings, vision.pre_layrnorm),
        [vision.post_layernorm, model.visual_projection],
    )
    return ImageTower(stem, _blocks(vision), nn.Sequential(*head), model.config.projection_dim), size


def _siglip_image(name: str, model: Any, size: int | None, mean: Any, std: Any) -> tuple[ImageTower, int]:
    vision, pool, width = model.vision_model, model.vision_model.head, model.config.vision_config.hidden_size
    embeddings, own_size = vision.embeddings, model.config.vision_config.image_size
    patches = SiglipPatches(name, embeddings.patch_embedding, embeddings.position_embedding.weight, own_size, size)
    qkv = nn.Linear(width, 3 * width, device="meta")
    qkv.weight, qkv.bias = pool.attention.in_proj_weight, pool.attention.in_proj_bias
    pooling = make_block(
        vision.post_layernorm, [qkv], pool.attention.out_proj, pool.attention.num_heads, pool.layernorm, pool.mlp
    )
    blocks = [*_blocks(vision), pooling]
    return ImageTower(Stem(mean, std, patches, patches), blocks, nn.Identity(), width, pool.probe), patches.size


def _blocks(tower: Any) -> list[nn.Module]:
    blocks = []
    for layer in tower.encoder.layers:
        attention = layer.self_attn
        qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
        blocks.append(
            make_block(layer.layer_norm1, qkv, attention.out_proj, attention.num_heads, layer.layer_norm2, layer.mlp)
        )
    return blocks


@contextmanager
def without_remote_code(name: str) -> Iterator[None]:
    """Silence `transformers`, and make it refuse a repository's own code instead of asking whether to run it."""
    logs = transformers.logging
    with ExitStack() as stack:
        stack.callback(logs.set_verbosity, logs.get_verbosity())
        stack.callback(setattr, remote_code, "TIME_OUT_REMOTE_CODE", remote_code.TIME_OUT_REMOTE_CODE)
        if logs.is_progress_bar_enabled():
            stack.callback(logs.enable_progress_bar)
        logs.set_verbosity_error()
        logs.disable_progress_bar()
        remote_code.TIME_OUT_REMOTE_CODE = 0  # undocumented, but open_clip does not pass on `trust_remote_code`
        try:
            yield
        except ValueError as error:
            if "trust_remote_code" in str(error):
                raise InputError(f"{name} needs code from its repository, which czsl never runs.") from None
            raise
