"""Models in the format of `transformers`: CLIP, SigLIP, SigLIP 2 and DINOv2.

The towers are built here from their files, since that library takes seconds to import. Only a tokenizer and DINOv2
need it.
"""

import json
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from czsl_models.backbones.blocks import AttentionWeights, Block
from czsl_models.backbones.hub import explaining_failure
from czsl_models.backbones.products import QuickGELU
from czsl_models.backbones.towers import (
    Backbone,
    ClipPatches,
    ImageTower,
    Projection,
    SiglipPatches,
    Stem,
    TextTower,
    Tokenizer,
    Towers,
)
from czsl_models.config import Resample
from czsl_models.core.inputs import BackboneInfo, Extractor, architecture, digest_of_tensors, fingerprint
from czsl_models.data.cache import FINGERPRINTS
from czsl_models.errors import InputError
from czsl_models.io.checksums import digest
from czsl_models.io.environment import restored_environment
from czsl_models.io.files import cache_root, write_bytes

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
REMEMBERED_BYTES = 50_000_000  # smaller files are hashed each time

CONFIG_FILE, TOKENIZER_FILE = "config.json", "tokenizer_config.json"
PREPROCESSING_FILES = ("preprocessor_config.json", "processor_config.json")  # the second holds the first's content
WITHOUT_TEXT = {"dinov2": "Dinov2Model", "dinov2_with_registers": "Dinov2WithRegistersModel"}
_USUAL = {"num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224}
_CLIP = _USUAL | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_SIGLIP = _USUAL | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
# The options that a config may leave out, by type of model and tower. SigLIP 2 at a fixed size is a `siglip`.
DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "clip": {"vision": _CLIP, "text": _CLIP | {"num_attention_heads": 8}},
    "siglip": {"vision": _SIGLIP, "text": _SIGLIP},
}
OUTSIDE_THE_TOWERS = {
    "clip": ("logit_scale", "visual_projection.weight", "text_projection.weight"),
    "siglip": ("logit_scale", "logit_bias"),
}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_pytorch_tanh": partial(nn.GELU, "tanh"),
    "quick_gelu": QuickGELU,
}
SUPPORTED = (
    "czsl loads CLIP, SigLIP, fixed-size SigLIP 2 and DINOv2 in transformers' format, and any model in open_clip's"
)

DINOV2_SIZE = 224  # as in its image processor. Its config has 518, the size of its last stage of training


class Weights:
    """A folder's tensors by name, in float32. Each takes memory only once it is read."""

    def __init__(self, folder: Path, prefix: str) -> None:
        """`prefix` is removed from the tensors' names, which have it if the model was saved as a part of another."""
        first = _first_file(folder, WEIGHT_FILES)
        if not first:
            raise OSError(f"its folder has no {WEIGHT_FILES[0]}")
        files = [folder / name for name in shard_names(first)] or [first]
        self._statuses = {file: file.stat() for file in files}  # from before anything is read
        self._mapped: dict[str, Tensor] = {}
        self._readers: dict[str, Callable[[], Tensor]] = {}
        for file, status in self._statuses.items():
            is_safetensors = file.suffix == ".safetensors"
            tensors = _map_all(file) if is_safetensors else torch.load(file, "cpu", weights_only=True)
            for name, tensor in tensors.items():
                self._mapped[name.removeprefix(prefix)] = tensor
                if is_safetensors:
                    self._readers[name.removeprefix(prefix)] = partial(_map_one, file, status, name)
        self.names = list(self._mapped)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._mapped:
            raise OSError(f"its file lacks {name}")
        return self._mapped[name].float()

    def parameter(self, name: str) -> nn.Parameter:
        return nn.Parameter(self[name], requires_grad=False)

    def read_once(self, name: str) -> Tensor:
        """A tensor in a memory map of its own, so that its memory is freed when the tensor is dropped."""
        return self._readers[name]().float() if name in self._readers else self[name]

    def fingerprint(self, names: Iterable[str]) -> str:
        """What the function `fingerprint` gives for these tensors. The cache remembers it until a file changes."""
        names = sorted(names)
        statuses = self._statuses.values()
        if sum(status.st_size for status in statuses) < REMEMBERED_BYTES:
            return digest_of_tensors(map(self.read_once, names))
        versions = [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        paths = [str(file.resolve()) for file in self._statuses]
        note = cache_root() / FINGERPRINTS / digest(json.dumps([paths, versions, names]).encode())
        with suppress(OSError, ValueError):
            remembered, check = note.read_text().split()
            if check == digest(remembered.encode()):
                return remembered
        computed = digest_of_tensors(map(self.read_once, names))
        with suppress(OSError):  # a served model may have no disk to write to
            write_bytes(note, f"{computed} {digest(computed.encode())}".encode())
        return computed


def shard_names(file: Path) -> list[str]:
    """The files that one of the `WEIGHT_FILES` lists, if it is an index."""
    return sorted(set(json.loads(file.read_bytes())["weight_map"].values())) if file.suffix == ".json" else []


def _first_file(folder: Path, names: Iterable[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _map_all(file: Path) -> dict[str, Tensor]:
    with safe_open(file, "pt") as opened:
        return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)


def _map_one(file: Path, first_status: os.stat_result, name: str) -> Tensor:
    """A text tower may be read long after its image tower, and must not come from another file."""
    status = file.stat()
    if (status.st_size, status.st_mtime_ns) != (first_status.st_size, first_status.st_mtime_ns):
        raise OSError(f"{file.name} has changed since the backbone was loaded, so start again")
    with safe_open(file, "pt") as opened:
        tensor: Tensor = opened.get_tensor(name)
        return tensor


def model_type(name: str, folder: Path) -> str:
    kind = json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type")
    if kind not in (*DEFAULTS, *WITHOUT_TEXT):
        raise InputError(f"{name} holds a model of the type {kind!r}. {SUPPORTED}.")
    return str(kind)


def read_preprocessing(name: str, folder: Path) -> tuple[tuple[float, ...], tuple[float, ...], Resample]:
    """The image processor's mean, deviation and filter. Each supported model's default filter is bicubic."""
    file = _first_file(folder, PREPROCESSING_FILES)
    if not file:
        raise InputError(f"{name} lacks {PREPROCESSING_FILES[0]}. Save its image processor there too.")
    values = json.loads(file.read_bytes())
    values = values.get("image_processor", values)
    resample = Image.Resampling(values.get("resample", Image.Resampling.BICUBIC)).name.lower()
    return tuple(values["image_mean"]), tuple(values["image_std"]), cast(Resample, resample)


def load_folder(name: str, folder: Path, size: int | None) -> Backbone:
    """Load a CLIP or a SigLIP, for pictures of this size. None is its own."""
    kind = model_type(name, folder)
    mean, std, resample = read_preprocessing(name, folder)
    if not (folder / TOKENIZER_FILE).is_file():
        raise InputError(f"{name} lacks {TOKENIZER_FILE}. Save its tokenizer there too.")
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    weights = Weights(folder, f"{kind}.")
    vision, text = (_TowerReader(tower, _options(config, tower), weights) for tower in ("vision", "text"))
    load_image = _clip_image if kind == "clip" else _siglip_image
    image, size = load_image(name, vision, size, mean, std)
    pieces = cache(partial(_load_tokenizer, name, folder))

    def load_text() -> TextTower:
        with explaining_failure(name):
            if kind == "clip":
                return _text_tower(text, Projection(weights["text_projection.weight"].T), image.width, None)
            return _text_tower(text, text.linear("head"), image.width, pieces().pad_token_id)

    info = BackboneInfo(
        fingerprint=weights.fingerprint([*OUTSIDE_THE_TOWERS[kind], *vision.names(), *text.names()]),
        size=size,
        mean=mean,
        std=std,
        architecture=architecture(vision.sample(), text.sample()),
        resample=resample,
    )
    towers = Towers(image, load_text, lambda: wrap_tokenizer(pieces()))
    logit_scale = weights["logit_scale"].exp().item()  # SigLIP's logit bias is left out, since it cancels in a softmax
    return Backbone(towers, logit_scale, aligned=True, info=info)


def _options(config: dict[str, Any], tower: str) -> dict[str, Any]:
    """An older config of CLIP has a second section for each tower, which replaces the first."""
    given: dict[str, Any] = config.get(f"{tower}_config_dict") or config.get(f"{tower}_config") or {}
    return DEFAULTS[config["model_type"]][tower] | given


class _EmptyLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Random weights would only cost time, and on the meta device they import sympy."""


@dataclass(frozen=True)
class _TowerReader:
    """Makes a tower's layers. Each is named as in the file, without the tower's prefix."""

    tower: str  # vision or text
    options: dict[str, Any]
    weights: Weights

    def __getitem__(self, name: str) -> nn.Parameter:
        return self.weights.parameter(f"{self.tower}_model.{name}")

    def names(self) -> Iterator[str]:
        """The full names of the tower's weights, without any position ids or blocks beyond the config's depth."""
        for name in self.weights.names:
            block = re.search(r"\.layers\.(\d+)\.", name)
            is_unused = name.endswith("position_ids") or (block and int(block[1]) >= self.options["num_hidden_layers"])
            if name.startswith(f"{self.tower}_model.") and not is_unused:
                yield name

    def sample(self) -> nn.Module:
        """A tiny network with all the tower's options, from which `architecture` makes its digest."""
        layers = nn.Sequential(self.activation(), nn.LayerNorm(1, self.options["layer_norm_eps"]))
        layers.num_heads = self.options["num_attention_heads"]
        return layers

    def activation(self) -> nn.Module:
        name = self.options["hidden_act"]
        if name in ACTIVATIONS:
            return ACTIVATIONS[name]()
        from transformers.activations import ACT2FN

        return cast(nn.Module, ACT2FN[name])

    def linear(self, name: str) -> nn.Linear:
        weight = self[f"{name}.weight"]
        layer = _EmptyLinear(weight.shape[1], weight.shape[0])
        layer.weight = weight
        layer.bias = self[f"{name}.bias"]
        return layer

    def norm(self, name: str) -> nn.LayerNorm:
        layer = nn.LayerNorm(len(self[f"{name}.weight"]), self.options["layer_norm_eps"])
        layer.weight = self[f"{name}.weight"]
        layer.bias = self[f"{name}.bias"]
        return layer

    def patches(self, has_bias: bool) -> nn.Conv2d:
        weight = self["embeddings.patch_embedding.weight"]  # [width, 3, patch, patch]
        layer = nn.Conv2d(3, len(weight), weight.shape[2], weight.shape[2], bias=False)
        layer.weight = weight
        layer.bias = self["embeddings.patch_embedding.bias"] if has_bias else None
        return layer

    def mlp(self, name: str) -> nn.Module:
        layers = OrderedDict(fc1=self.linear(f"{name}.fc1"), act=self.activation(), fc2=self.linear(f"{name}.fc2"))
        return nn.Sequential(layers)

    def blocks(self) -> list[Block]:
        return [self._block(f"encoder.layers.{depth}") for depth in range(self.options["num_hidden_layers"])]

    def _block(self, name: str) -> Block:
        qkv = [f"{name}.self_attn.{part}_proj" for part in "qkv"]
        attention = AttentionWeights(
            [self.weights.read_once(f"{self.tower}_model.{part}.weight") for part in qkv],
            [self[f"{part}.bias"] for part in qkv],
            self.linear(f"{name}.self_attn.out_proj"),
            self.options["num_attention_heads"],
        )
        return Block(
            self.norm(f"{name}.layer_norm1"), attention, self.norm(f"{name}.layer_norm2"), self.mlp(f"{name}.mlp")
        )


def _load_tokenizer(name: str, folder: Path) -> Any:
    with restored_environment(), explaining_failure(name), without_remote_code(name):
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def wrap_tokenizer(pieces: Any, clean: Callable[[str], str] = str.lower) -> Tokenizer:
    def opening(words: str) -> list[int]:
        return list(pieces.encode(clean(words), add_special_tokens=False))

    *start, end = pieces.encode("")
    inside = len(opening("a"))  # a word that follows another has its space in its first piece
    return Tokenizer(lambda words: opening(f"a {words}")[inside:], start[0] if start else None, end, opening)


def _clip_image(name: str, vision: _TowerReader, size: int | None, mean: Any, std: Any) -> tuple[ImageTower, int]:
    size = size or vision.options["image_size"]
    first = vision["embeddings.class_embedding"]
    positions = vision["embeddings.position_embedding.weight"]
    patches = ClipPatches(name, vision.patches(has_bias=False), first, positions, size)
    embed = nn.Sequential(patches, vision.norm("pre_layrnorm"))
    projection = vision.weights["visual_projection.weight"]
    head = nn.Sequential(vision.norm("post_layernorm"), Projection(projection.T))
    return ImageTower(Stem(mean, std, embed), vision.blocks(), head, len(projection)), size


def _siglip_image(name: str, vision: _TowerReader, size: int | None, mean: Any, std: Any) -> tuple[ImageTower, int]:
    positions = vision["embeddings.position_embedding.weight"]
    patches = SiglipPatches(name, vision.patches(has_bias=True), positions, vision.options["image_size"], size)
    attention = AttentionWeights(
        [vision.weights.read_once("vision_model.head.attention.in_proj_weight")],
        [vision["head.attention.in_proj_bias"]],
        vision.linear("head.attention.out_proj"),
        vision.options["num_attention_heads"],
    )
    pooling = Block(vision.norm("post_layernorm"), attention, vision.norm("head.layernorm"), vision.mlp("head.mlp"))
    blocks = [*vision.blocks(), pooling]
    width = positions.shape[1]
    return ImageTower(Stem(mean, std, patches), blocks, nn.Identity(), width, vision["head.probe"]), patches.size


def _text_tower(text: _TowerReader, projection: nn.Module, width: int, padding: int | None) -> TextTower:
    words = text["embeddings.token_embedding.weight"]
    positions = text["embeddings.position_embedding.weight"]
    head = nn.Sequential(text.norm("final_layer_norm"), projection)
    return TextTower(text.blocks(), words, positions, head, width, padding)


@contextmanager
def without_remote_code(name: str) -> Iterator[None]:
    """Silence `transformers`, and make it refuse a repository's own code instead of asking whether to run it."""
    from transformers import dynamic_module_utils as remote_code
    from transformers import logging as logs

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


def load_dinov2(name: str, folder: Path, size: int | None, device: torch.device) -> Extractor:
    """Load a DINOv2, which has no text tower. A picture's feature is its class token, after the final norm."""
    mean, std, resample = read_preprocessing(name, folder)
    model = _dinov2_network(name, folder).requires_grad_(False).eval()
    config = model.config
    size = size or DINOV2_SIZE
    if size < config.patch_size:
        raise InputError(f"{name} needs a --pictures.size of at least {config.patch_size}, not {size}")
    # The weights' names are left out, since releases of `transformers` change them.
    fingerprints = sorted(fingerprint({"": tensor}) for tensor in model.state_dict().values())
    weights = digest("".join(fingerprints).encode())
    shape = digest(repr([config.num_attention_heads, config.hidden_act, config.layer_norm_eps]).encode())[:16]
    info = BackboneInfo(weights, size, mean, std, architecture=shape, resample=resample)
    encode = Stem(mean, std, lambda pixels: model(pixels).pooler_output, model).to(device)
    embed = Stem(mean, std, model.embeddings).to(device)

    def walk(pictures: Tensor) -> Iterator[Tensor]:
        tokens = embed(pictures)
        for block in model.encoder.layer:
            tokens = block(tokens)
            yield tokens
        yield model.layernorm(tokens[:, 0])

    return Extractor(encode, config.hidden_size, info, device, walk, (config.hidden_size,) * config.num_hidden_layers)


def _dinov2_network(name: str, folder: Path) -> Any:
    """Name the model class and the attention explicitly, since a config could point to remote code for both."""
    import transformers  # which takes seconds

    with without_remote_code(name):
        options = {"dtype": torch.float32, "use_kernels": False, "attn_implementation": "sdpa"}
        model_class = getattr(transformers, WITHOUT_TEXT[model_type(name, folder)])
        model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    if report["missing_keys"]:  # which transformers has filled with random numbers
        raise OSError(f"its file lacks {min(report['missing_keys'])}")
    return model
