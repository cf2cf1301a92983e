"""Benchmarks on SigLIP, whose weights come from the hub."""

from functools import partial

import torch

from czsl_models.backbones.load import load_backbone
from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.dataset import Vocabulary
from czsl_models.prompts.encoder import PaddedPrompts
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import Setting
from experiments.benchmarks.training import BATCH, Work, step_work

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
    """Both sides adapt the top two image blocks, with fixed prompts."""
    size = None if setting.backbone or setting.device.type == "cuda" else CPU_SIZE
    cheap = {"pictures.size": size, "model.image_blocks": 2, "model.text_blocks": 0, "model.prompts": "fixed"}
    settings, vocabulary = setting.settings("eva", SIGLIP).replace(cheap), setting.pairs("ut-zappos")[0]
    rivals = {
        side: step_work(build_model(settings.replace(changes), vocabulary, setting.device))
        for side, changes in {"uncached": {"train.token_cache": 0}, "cached": {}}.items()
    }
    for work in rivals.values():
        work()  # the first step encodes the prompts
    timings = race(rivals, setting.repeats, setting.device)
    return [BenchmarkResult.ratio("a step of the cheap EVA on SigLIP", timings, "uncached", "cached", "at least 2.5")]
