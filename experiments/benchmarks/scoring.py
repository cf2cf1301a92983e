"""Benchmarks of the metrics and the open world."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F

from czsl_models.core.inputs import positions_among
from czsl_models.core.model import Primitives, build_model
from czsl_models.data.dataset import candidates
from czsl_models.eva.network import Eva
from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.measuring import WorldFigures
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.score_file import score_arrays
from czsl_models.evaluation.scoring import Candidates, Scorer, row_chunks
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.plain import plain_auc
from experiments.benchmarks.setting import Setting, draw_labels

MIT_TEST_PICTURES, CGQA_TEST_PICTURES, OPEN_PICTURES, WIDTH = 12_995, 5_098, 5_000, 768
LIFT = 3  # added to the true pair's score, so that enough pictures are right for a full seen-unseen curve


def metrics(setting: Setting) -> list[BenchmarkResult]:
    """On the CPU, as `czsl score` is."""
    vocabulary, splits = setting.pairs("mit-states")
    pairs = candidates(vocabulary, splits["test"], "closed")
    labels = positions_among(pairs, draw_labels(splits["test"], setting.pictures(MIT_TEST_PICTURES)))
    scores = torch.randn(len(labels), len(pairs)) + LIFT * F.one_hot(labels, len(pairs))
    seen = torch.arange(len(pairs)) < len(vocabulary.seen)
    arrays = {"scores": scores.numpy(), "labels": labels.numpy(), "pairs": np.array(pairs), "seen": seen.numpy()}
    rivals = {"baseline": lambda: plain_auc(scores, labels, seen), "czsl": lambda: score_arrays(arrays, 1)}
    timings = race(rivals, setting.repeats, torch.device("cpu"))
    return [
        BenchmarkResult.ratio(
            f"metrics of {len(labels):,} x {len(pairs):,} scores", timings, "baseline", "czsl", "at least 25"
        )
    ]


@torch.no_grad()
def intervals(setting: Setting) -> list[BenchmarkResult]:
    """The intervals, compared with going from features to metrics. That is cheapest in the closed world, used here."""
    (vocabulary, splits), device = setting.pairs("cgqa"), setting.device
    model = cast(Eva, build_model(setting.settings("eva"), vocabulary, device))
    pairs = candidates(vocabulary, splits["test"], "closed")
    labels = draw_labels(splits["test"], setting.pictures(CGQA_TEST_PICTURES))
    texts = F.normalize(torch.randn(len(pairs), WIDTH, device=device))
    noise = F.normalize(torch.randn(len(labels), WIDTH, device=device))
    features = F.normalize(texts[positions_among(pairs, labels)] + 6 * noise)
    scorer = Scorer(model, features, labels, Candidates(pairs, model.candidates(pairs, texts)))
    flips = scorer.rank().flips()
    rivals = {
        "scoring": lambda: compute_metrics(scorer.rank().flips(), topk=1),
        "intervals": lambda: WorldFigures.of(flips, saved_bias=0).fields(),
    }
    work = f"intervals of {len(labels):,} x {len(pairs):,} scores, as a share of the scoring"
    return [BenchmarkResult.ratio(work, race(rivals, setting.repeats, device), "intervals", "scoring", "at most 0.1")]


@torch.no_grad()
def open_world(setting: Setting) -> list[BenchmarkResult]:
    """The baseline is the matrix product alone, in the same chunks as czsl's and into one reused buffer."""
    (vocabulary, splits), device = setting.pairs("cgqa"), setting.device
    model = cast(Eva, build_model(setting.settings("eva"), vocabulary, device))
    pairs, labels = vocabulary.grid(), draw_labels(splits["val"], setting.pictures(OPEN_PICTURES))
    texts = torch.randn(len(pairs), WIDTH, device=device)
    F.normalize(texts, out=texts)
    noise = F.normalize(torch.randn(len(labels), WIDTH, device=device))
    features = F.normalize(texts[positions_among(pairs, labels)] + 6 * noise)
    names = Primitives(torch.randn(len(vocabulary.states), WIDTH), torch.randn(len(vocabulary.objects), WIDTH))
    table = feasibility(names, vocabulary.seen)

    def product() -> None:
        buffer = features.new_empty(0)
        for rows in row_chunks(len(features), len(pairs)):
            torch.mm(features[rows], texts.T, out=buffer.resize_(len(features[rows]), len(pairs)))

    def search() -> None:
        scorer = Scorer(model, features, labels, Candidates(pairs, model.candidates(pairs, texts)))
        compute_metrics(scorer.search_filter(table)[2], topk=1)

    work = f"C-GQA's open world, {len(labels):,} x {len(pairs):,} x {WIDTH}, with fusion and 50 thresholds"
    timings = race({"product": product, "czsl": search}, setting.repeats, device)
    return [BenchmarkResult.ratio(work, timings, "czsl", "product", "at most 1.5, in 3 GB")]
