"""The time and memory of `czsl data audit`, once the pictures are decoded and their features are cached."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from czsl_models.core.inputs import chunks
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.cache import decoded_pictures
from czsl_models.data.dataset import Split
from czsl_models.evaluation.near_copies import near_copies
from czsl_models.evaluation.wrong_labels import wrong_labels
from experiments.benchmarks.measuring import Result, race
from experiments.benchmarks.setting import Setting, draw_labels

PICTURES, SIZE = 50_000, 144


def audit(setting: Setting) -> list[Result]:
    """The worst case: all pictures look alike at a coarse scale, so each is compared in detail. Features are random."""
    (vocabulary, splits), count = setting.pairs("mit-states"), setting.pictures(PICTURES)
    model = build_model(setting.settings("gda", SIGLIP).replace({"pictures.size": SIZE}), vocabulary, setting.device)
    digests = tuple(f"audit {number}" for number in range(count))
    split = Split((Path(),) * count, digests, draw_labels(splits["train"], count), tuple(splits["train"]))

    def fill(array: np.ndarray) -> None:
        random, slope = np.random.default_rng(0), np.arange(SIZE, dtype=np.uint8)[:, None]
        for rows, chunk in chunks(array):
            array[rows] = slope + random.integers(100, size=(len(chunk), SIZE, SIZE, 3), dtype=np.uint8)

    pictures = decoded_pictures(split, model.resize, fill)
    assert model.extractor
    width = model.extractor.width
    replace(model.extractor, encode=lambda chunk: torch.randn(len(chunk), width)).features(split, model.resize)
    parts = {"labels": lambda: wrong_labels(model, split), "near copies": lambda: near_copies(pictures, range(count))}
    timings = race(parts, setting.repeats, setting.device)
    totals = [sum(seconds) for seconds in zip(*(each.seconds for each in timings.values()), strict=True)]
    return [Result(f"an audit of {count:,} pictures", "seconds", totals, "none", timings)]
