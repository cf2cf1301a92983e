"""The time and memory that `czsl data audit` needs for the labels, once the pictures' features are cached."""

from pathlib import Path

import torch

from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.dataset import Split
from czsl_models.evaluation.wrong_labels import wrong_labels
from experiments.benchmarks.measuring import Result, race
from experiments.benchmarks.setting import Setting, draw_labels

PICTURES, SIZE = 50_000, 144


def audit(setting: Setting) -> list[Result]:
    """The features are random. `near_copies.py` times the rest of an audit."""
    (vocabulary, splits), count = setting.pairs("mit-states"), setting.pictures(PICTURES)
    model = build_model(setting.settings("gda", SIGLIP).replace({"pictures.size": SIZE}), vocabulary, setting.device)
    digests = tuple(f"audit {number}" for number in range(count))
    split = Split((Path(),) * count, digests, draw_labels(splits["train"], count), tuple(splits["train"]))

    assert model.extractor
    width, table = model.extractor.width, encoder_of(model).encoding.table(FEATURES)
    table.computed(digests, lambda keys: torch.randn(len(keys), width).numpy(), "Noise")
    timings = race({"labels": lambda: wrong_labels(model, split)}, setting.repeats, setting.device)
    return [Result(f"an audit of {count:,} labels", "seconds", timings["labels"].seconds, "none", timings)]
