"""DINOv2 in the format of `transformers`. It has no text tower, so it gives only frozen features."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl_models.backbones.identity import fingerprint
from czsl_models.backbones.layers import Stem
from czsl_models.backbones.transformers_format import WITHOUT_TEXT, model_type, read_preprocessing, without_remote_code
from czsl_models.core.inputs import BackboneInfo, Extractor
from czsl_models.errors import InputError
from czsl_models.io.checksums import digest

DEFAULT_SIZE = 224  # as in its image processor. Its config has 518, the size of its last stage of training


def load_dinov2(name: str, folder: Path, size: int | None, device: torch.device) -> Extractor:
    """A picture's feature is its class token, after the final norm."""
    mean, std, resample = read_preprocessing(name, folder)
    model = _load_network(name, folder).requires_grad_(False).eval()
    config = model.config
    size = size or DEFAULT_SIZE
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


def _load_network(name: str, folder: Path) -> Any:
    """Name the model class and the attention explicitly, since a config could point to remote code for both."""
    import transformers  # which takes seconds

    with without_remote_code(name):
        options = {"dtype": torch.float32, "use_kernels": False, "attn_implementation": "sdpa"}
        model_class = getattr(transformers, WITHOUT_TEXT[model_type(name, folder)])
        model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    if report["missing_keys"]:  # which transformers has filled with random numbers
        raise OSError(f"its file lacks {min(report['missing_keys'])}")
    return model
