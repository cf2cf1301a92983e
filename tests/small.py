"""Small stand-ins for a backbone and a data set."""

import json
import string
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from czsl_models.backbones.load import load_backbone
from czsl_models.backbones.towers import Stem
from czsl_models.core.model import build_model
from czsl_models.core.settings import Settings
from czsl_models.eva import EvaConfig
from czsl_models.testing import stand_ins
from czsl_models.testing.stand_ins import save_clip

CPU = torch.device("cpu")
COLOURS, PATTERNS = list(stand_ins.COLOURS)[:3], list(stand_ins.PATTERNS)[:3]
UNSEEN = {"val": ("red", "bars"), "test": ("green", "dots")}


def save_lasting_clip(folder):
    """Its weights come from NumPy's frozen generator, so no release of torch or open_clip changes them."""
    name, random = save_clip(folder), np.random.RandomState(0)
    weights = dict(sorted(load_file(folder / "open_clip_model.safetensors").items()))
    for key, tensor in weights.items():
        start = 3 if key == "logit_scale" else "ln_" in key and key.endswith("weight")
        weights[key] = torch.tensor(start + random.normal(0, 0.08, tensor.shape), dtype=torch.float32)
    save_file(weights, folder / "open_clip_model.safetensors")
    return name


def save_pictures(folder):
    return stand_ins.save_pictures(folder, 3, {split: [pair] for split, pair in UNSEEN.items()})


def small_model(clip, dataset, changes):
    """An EVA, unless the changes have another `model`."""
    small = {"train.batch_size": 8, "train.learning_rate": 3e-3, "train.precision": "float32"}
    settings = Settings(backbone=clip, model=EvaConfig(rank=4)).replace(small | changes)
    return build_model(settings, dataset.vocabulary, CPU)


def shake(module, scale=0.1):
    """Move every weight off its start, where adapters do nothing."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in module.parameters():
            weight += scale * torch.randn(weight.shape, generator=generator).to(weight.device)
    return module


@contextmanager
def kept_loaded(name):
    """Models share a backbone while it is alive, so they need not each load it. Many tests name its size."""
    _backbones = [load_backbone(name, size, CPU) for size in (None, stand_ins.SIDE)]
    yield name


@contextmanager
def without_plots():
    """Runs and reports get no plots or t-SNE, which take half a small run's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("czsl_platform.report.page._plots", lambda run: {})
        patch.setattr("czsl_models.evaluation.insights._feature_map", lambda assessor: [])
        yield


@contextmanager
def kept_for_backward():
    """Yields a dict of the bytes that autograd keeps, by their address. Weights do not count."""
    kept, alive = {}, []

    def keep(tensor):
        if tensor.grad_fn:
            alive.append(tensor)  # so that no address is used twice
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        yield kept


@contextmanager
def encoded_pictures():
    """Yields a function that counts the pictures that any backbone has read. Blank ones only tell a shape."""
    counts = []

    def note(module, inputs):
        if isinstance(module, Stem):
            counts.append(int(inputs[0].flatten(1).any(1).sum()))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield lambda: sum(counts)


def save_tokenizer(folder, template):
    """Letters and a few words, with a word's space in its first piece. `template` adds <s> and </s> to $A."""
    import tokenizers
    import transformers

    special = ["<pad>", "</s>", "<s>"]
    pieces = [*special, "▁", *string.ascii_lowercase, "▁photo", "▁of", *(f"▁{name}" for name in (*COLOURS, *PATTERNS))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(template, None, [("</s>", 1), ("<s>", 2)])
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>")
    wrapped.save_pretrained(folder)
    return len(pieces)


def save_for_transformers(folder, kind):
    """A small random `CLIP` or `Siglip`."""
    import transformers

    torch.manual_seed(0)
    pieces = save_tokenizer(folder, "<s> $A </s>" if kind == "CLIP" else "$A </s>")
    tower = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {
        "vocab_size": pieces,
        "max_position_embeddings": 12,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "bos_token_id": 2,
    }
    config = getattr(transformers, f"{kind}Config")(
        text_config=tower | text, vision_config=tower | {"image_size": 16, "patch_size": 8}
    )
    model = shake(getattr(transformers, f"{kind}Model")(config), 0.05)
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.4] * 3}))
    return f"local-dir:{folder}"
