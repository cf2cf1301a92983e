"""The time and memory that `czsl data audit` needs for the labels, once the pictures' features are cached."""

from pathlib import Path

import torch

from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.dataset import Pictures
from czsl_models.data.label_table import Column, LabelTable
from czsl_platform.workflows.audit import find_suspects
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import Setting, draw_labels

PICTURES, SIZE = 50_000, 144


def audit(setting: Setting) -> list[BenchmarkResult]:
    """The features are random. `near_copies.py` times the rest of an audit."""
    (vocabulary, splits), count = setting.pairs("mit-states"), setting.pictures(PICTURES)
    settings = setting.settings("gda", SIGLIP).replace({"pictures.size": SIZE})
    model = build_model(settings, vocabulary, setting.device)
    digests = tuple(f"audit {number}" for number in range(count))
    labels = draw_labels(splits["train"], count)
    columns = (
        Column(header="state", kind="one", names=vocabulary.states, values=tuple((state,) for state, _ in labels)),
        Column(header="object", kind="one", names=vocabulary.objects, values=tuple((obj,) for _, obj in labels)),
    )
    table = LabelTable("noise", Pictures((Path(),) * count, digests), columns)

    assert model.extractor
    width, stored = model.extractor.width, encoder_of(model).encoding.table(FEATURES)
    stored.computed(digests, lambda keys: torch.randn(len(keys), width).numpy(), "Noise")
    timings = race({"labels": lambda: find_suspects(model, table)}, setting.repeats, setting.device)
    return [BenchmarkResult(f"an audit of {count:,} labels", "seconds", timings["labels"].seconds, "none", timings)]
