"""Benchmarks of Troika and CAMS."""

import torch
import torch.nn.functional as F

from czsl_models.core.model import build_model
from czsl_models.data.dataset import Vocabulary
from czsl_models.evaluation.scoring import Candidates, Features, Scorer
from czsl_models.layers import branches
from czsl_models.troika.paper import RECIPES
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.plain_methods import PlainCams, PlainTroika
from experiments.benchmarks.setting import Setting, noise_split
from experiments.benchmarks.training import AUGMENTATION, step_work

CGQA = {key: value for key, value in RECIPES["troika-cgqa"].settings.items() if key.startswith("model.")}
CGQA_BATCH, CGQA_GIGABYTES, OPEN_PICTURES = 16, 1.0, 4


def troika_step(setting: Setting) -> list[BenchmarkResult]:
    return [_step(setting, "troika", PlainTroika, "at least 1.4")]


def cams_step(setting: Setting) -> list[BenchmarkResult]:
    return [_step(setting, "cams", PlainCams, "at least 2")]


def troika_memory(setting: Setting) -> list[BenchmarkResult]:
    """It takes two steps, since Adam's moments are in memory only from the second."""
    settings = setting.settings("troika").replace({**AUGMENTATION, **CGQA, "train.prompt_memory": CGQA_GIGABYTES})
    model = build_model(settings, setting.pairs("cgqa")[0], setting.device)
    timings = race({"czsl": step_work(model, CGQA_BATCH)}, 2, setting.device)
    work = f"a Troika step at C-GQA's size, batch {CGQA_BATCH}, with --train.prompt-memory {CGQA_GIGABYTES}"
    return [BenchmarkResult(work, "peak GB", [timings["czsl"].peak_gb or 0], "at most 8", timings)]


@torch.no_grad()
def troika_open_world(setting: Setting) -> list[BenchmarkResult]:
    """Scoring some pictures against every pair. The prompts' features are random, so no encoding of them is timed."""
    vocabulary, splits = setting.pairs("cgqa")
    model = build_model(setting.settings("troika").replace(CGQA), vocabulary, setting.device)
    assert isinstance(model, branches.BranchedModel)
    pairs, pictures = vocabulary.grid(), noise_split(splits["test"], setting.pictures(OPEN_PICTURES), model.resize)
    texts = branches.Branches(*(_units(count, model) for count in _counts(vocabulary)))
    candidates = Candidates(pairs, branches.BranchCandidates(texts, model.owners(pairs)))
    scorer = Scorer(model, Features(model, pictures), pictures.labels, candidates)
    timings = race({"czsl": scorer.rank}, 1, setting.device)
    work = f"Troika's scores of {len(pictures)} pictures in C-GQA's open world, {len(pairs):,} pairs"
    return [BenchmarkResult(work, "peak GB", [timings["czsl"].peak_gb or 0], "at most 8", timings)]


def _step(setting: Setting, name: str, plain: type[branches.BranchedModel], target: str) -> BenchmarkResult:
    settings, vocabulary = setting.settings(name).replace(AUGMENTATION), setting.pairs("mit-states")[0]
    ours = build_model(settings, vocabulary, setting.device)
    rivals = {"baseline": step_work(plain(settings, vocabulary, setting.device).to(setting.device))}
    timings = race(rivals | {"czsl": step_work(ours)}, setting.repeats, setting.device)
    return BenchmarkResult.ratio(f"a step of {name} at MIT-States' size", timings, "baseline", "czsl", target)


def _counts(vocabulary: Vocabulary) -> tuple[int, int, int]:
    return len(vocabulary.states) * len(vocabulary.objects), len(vocabulary.states), len(vocabulary.objects)


def _units(count: int, model: branches.BranchedModel) -> torch.Tensor:
    texts = torch.randn(count, model.backbone.image.width, device=model.device)
    return F.normalize(texts, out=texts)
