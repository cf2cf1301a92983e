"""Reading the format of `transformers`, and the towers of its CLIP, SigLIP and SigLIP 2."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from PIL import Image
from torch import nn
from transformers import dynamic_module_utils as remote_code

from czsl_models.backbones.blocks import make_block
from czsl_models.backbones.identity import architecture, fingerprint
from czsl_models.backbones.layers import SiglipPatches, Stem, check_size
from czsl_models.backbones.towers import Backbone, ImageTower, TextTower, Tokenizer, Towers
from czsl_models.config import Resample
from czsl_models.core.inputs import BackboneInfo
from czsl_models.errors import InputError

CONFIG_FILE, TOKENIZER_FILE = "config.json", "tokenizer_config.json"
PREPROCESSING_FILES = ("preprocessor_config.json", "processor_config.json")  # the second holds the first's content
WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
WITHOUT_TEXT = {"dinov2": "Dinov2Model", "dinov2_with_registers": "Dinov2WithRegistersModel"}
CLASSES = {"clip": "CLIPModel", "siglip": "SiglipModel"} | WITHOUT_TEXT  # SigLIP 2 at a fixed size is a `siglip`
SUPPORTED = (
    "czsl loads CLIP, SigLIP, fixed-size SigLIP 2 and DINOv2 in transformers' format, and any model in open_clip's"
)


def model_type(name: str, folder: Path) -> str:
    kind = json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type")
    if kind not in CLASSES:
        raise InputError(f"{name} holds a model of the type {kind!r}. {SUPPORTED}.")
    return str(kind)


def read_preprocessing(name: str, folder: Path) -> tuple[tuple[float, ...], tuple[float, ...], Resample]:
    """The image processor's mean, deviation and filter. Each supported model's default filter is bicubic."""
    file = next(filter(Path.is_file, map(folder.joinpath, PREPROCESSING_FILES)), None)
    if not file:
        raise InputError(f"{name} lacks {PREPROCESSING_FILES[0]}. Save its image processor there too.")
    values = json.loads(file.read_bytes())
    values = values.get("image_processor", values)
    resample = Image.Resampling(values.get("resample", Image.Resampling.BICUBIC)).name.lower()
    return tuple(values["image_mean"]), tuple(values["image_std"]), cast(Resample, resample)


def load_network(name: str, folder: Path, attention: str) -> Any:
    """Name the model class and the attention explicitly, since a config could point to remote code for both."""
    with without_remote_code(name):
        options = {"dtype": torch.float32, "use_kernels": False, "attn_implementation": attention}
        model, report = getattr(transformers, CLASSES[model_type(name, folder)]).from_pretrained(
            folder, output_loading_info=True, **options
        )
    if report["missing_keys"]:  # which transformers has filled with random numbers
        raise OSError(f"its file lacks {min(report['missing_keys'])}")
    return model


def load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    kind = model_type(name, folder)
    mean, std, resample = read_preprocessing(name, folder)
    if not (folder / TOKENIZER_FILE).is_file():
        raise InputError(f"{name} lacks {TOKENIZER_FILE}. Save its tokenizer there too.")
    model = load_network(name, folder, "eager")
    with without_remote_code(name):
        pieces = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    image, size = (_clip_image if kind == "clip" else _siglip_image)(name, model, size, mean, std)

    text = model.text_model
    projection, padding = (model.text_projection, None) if kind == "clip" else (text.head, pieces.pad_token_id)
    words, positions = text.embeddings.token_embedding.weight, text.embeddings.position_embedding.weight
    head = nn.Sequential(text.final_layer_norm, projection)
    towers = Towers(
        image, TextTower(_blocks(text), words, positions, head, image.width, padding), wrap_tokenizer(pieces)
    )
    info = BackboneInfo(
        fingerprint(model.state_dict()), size, mean, std, "", architecture(model.vision_model, text), resample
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
