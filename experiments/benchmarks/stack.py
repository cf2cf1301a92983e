"""The time and memory of `stack` at C-GQA's size, once its pictures' features are stored."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.evaluation.scoring import Validator
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import Setting, noise_split

TRAIN, SCORED = 27_000, 5_000


def open_world(setting: Setting) -> list[BenchmarkResult]:
    """The features are random. The names' prompts are real, and are encoded beforehand."""
    vocabulary, pairs = setting.pairs("cgqa")
    model = build_model(setting.settings("stack", SIGLIP), vocabulary, setting.device)
    model.cache_prompts(vocabulary.seen)
    assert model.extractor
    widths = {FEATURES: model.extractor.width} | dict.fromkeys(model.moments, 2 * model.extractor.block_widths[0])
    train = noise_split(pairs["train"], setting.pictures(TRAIN), None)
    test = noise_split(pairs["test"], setting.pictures(SCORED), None)  # its pictures are the first of those
    for output, width in widths.items():
        encoder_of(model).encoding.table(output).computed(train.digests, partial(_noise, width), "Noise")
    steps = {"fit": lambda: model.prepare(train), "open world": lambda: Validator(model, test).score("open")}
    timings = race(steps, setting.repeats, setting.device)
    peak = max(timing.peak_gb or 0 for timing in timings.values())
    return [
        BenchmarkResult(f"stack on {len(train):,} pictures, and {len(test):,} scored", "peak GB", [peak], "6", timings)
    ]


def _noise(width: int, keys: Sequence[str]) -> np.ndarray:
    return torch.randn(len(keys), width).numpy()
