"""Benchmarks on SigLIP, whose weights come from the hub."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from czsl_models.backbones.load import load_backbone
from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.prompts.encoder import PaddedPrompts
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import Setting, noise_files
from experiments.benchmarks.training import BATCH, Work

CPU_SIZE = 144


@torch.no_grad()
def features(setting: Setting) -> list[BenchmarkResult]:
    """At the backbone's own size. `transformers` runs in float32, and czsl as it does to fill its store."""
    from transformers import SiglipModel

    name, device = setting.backbone or SIGLIP, setting.device
    backbone = load_backbone(name, None, device)
    theirs = SiglipModel.from_pretrained(name.partition(":")[2], use_kernels=False).to(device)
    size, count, text = backbone.info.size, setting.pictures(BATCH), backbone.text
    pictures = torch.randint(256, (count, 3, size, size), dtype=torch.uint8, device=device)
    prompts = [tuple(row) for row in torch.randint(len(text.words), (count, len(text.positions))).tolist()]
    packed = PaddedPrompts.pack(prompts, text)
    encoder = encoder_of(build_model(setting.settings("gda", SIGLIP), Vocabulary(("a",), ("b",), ((0, 0),)), device))
    encoder.encode(pictures[:1], [FEATURES])  # which chooses the precision
    rivals: dict[str, dict[str, Work]] = {
        f"SigLIP's features of {count} pictures": {
            "transformers": lambda: theirs.vision_model(pictures / 127.5 - 1),
            "czsl": partial(encoder.encode, pictures, [FEATURES]),
        },
        f"SigLIP's features of {count} prompts": {
            "transformers": partial(theirs.text_model, packed.tokens),
            "czsl": partial(packed.encode, text, text.words),
        },
    }
    return [
        BenchmarkResult.ratio(work, race(sides, setting.repeats, device), "transformers", "czsl", "at least 1")
        for work, sides in rivals.items()
    ]


def cached_step(setting: Setting) -> list[BenchmarkResult]:
    """Both sides adapt the top image blocks, with fixed prompts. A backbone that is given may have only two blocks."""
    size = None if setting.backbone or setting.device.type == "cuda" else CPU_SIZE
    adapted = 1 if setting.backbone else 2
    cheap = {"pictures.size": size, "model.image_blocks": adapted, "model.text_blocks": 0, "model.prompts": "fixed"}
    settings = setting.settings("eva", SIGLIP).replace(cheap)
    vocabulary, _ = setting.pairs("ut-zappos")
    with TemporaryDirectory() as folder:
        train = noise_files(list(vocabulary.seen), BATCH, CPU_SIZE, Path(folder))
        rivals = {
            side: _step(build_model(settings.replace(changes), vocabulary, setting.device), train)
            for side, changes in {"uncached": {"train.token_cache": 0}, "cached": {}}.items()
        }
        race(rivals, 1, setting.device)  # the first step encodes the prompts
        timings = race(rivals, setting.repeats, setting.device)
    return [BenchmarkResult.ratio("a step of the cheap EVA on SigLIP", timings, "uncached", "cached", "at least 2.5")]


def _step(model: Model[Any], train: Split) -> Work:
    updater = Updater(model.train(), steps=10)
    batches = Batches(model, train)
    return lambda: updater.step(0, batches.passes(np.arange(len(train)), epoch=1))
