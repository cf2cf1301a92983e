"""Benchmarks of prompts, steps and epochs."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from czsl_models.core.model import Model, build_model
from czsl_models.core.precision import autocast, training_dtype
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.eva.network import Eva
from czsl_models.eva.paper import RECIPES
from czsl_models.prompts.encoder import CPU_GIGABYTES
from czsl_models.scen.databases import draw_companions
from czsl_models.scen.network import Scen
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.plain import PlainEva
from experiments.benchmarks.setting import Setting, noise_split

BATCH, SLICE_STATES, WORKERS, SCEN_PICTURES = 32, 10, 4, 30_000
RECIPE_BATCH, HOST_BATCHES, CGQA_GIGABYTES = 64, 20, 0.5
AUGMENTATION = {key: value for key, value in RECIPES["eva-cgqa"].settings.items() if key.startswith("pictures.")}

Work = Callable[[], object]


def seen_prompts(setting: Setting) -> list[BenchmarkResult]:
    vocabulary, _ = setting.pairs("mit-states")
    rivals = {name: _prompts_work(model) for name, model in _rivals(setting, vocabulary).items()}
    work = f"prompts of MIT-States' {len(vocabulary.seen):,} seen pairs, forward and backward"
    return [
        BenchmarkResult.ratio(work, race(rivals, setting.repeats, setting.device), "baseline", "czsl", "at least 3.5")
    ]


@torch.no_grad()
def open_prompts(setting: Setting) -> list[BenchmarkResult]:
    vocabulary, _ = setting.pairs("mit-states")
    pairs = vocabulary.grid()[: SLICE_STATES * len(vocabulary.objects)]
    rivals = {name: partial(model.embed_pairs, pairs) for name, model in _rivals(setting, vocabulary).items()}
    work = f"{len(pairs):,} open-world prompts, forward"
    return [
        BenchmarkResult.ratio(work, race(rivals, setting.repeats, setting.device), "baseline", "czsl", "at least 3.5")
    ]


def step(setting: Setting) -> list[BenchmarkResult]:
    vocabulary, _ = setting.pairs("mit-states")
    models = _rivals(setting, vocabulary)
    rivals = {name: step_work(model) for name, model in models.items()} | {"pictures": _loading(models["czsl"])}
    timings = race(rivals, setting.repeats, setting.device)
    return [
        BenchmarkResult.ratio(
            "an EVA step at MIT-States' size", timings, "baseline", "czsl", "at least 5, with bfloat16"
        ),
        BenchmarkResult.ratio(
            "loading and augmenting that step's pictures", timings, "pictures", "czsl", "at most 0.05"
        ),
    ]


def host_batch(setting: Setting) -> list[BenchmarkResult]:
    """The CPU's part of loading a batch for a GPU. The meta device stands in for the GPU, and a copy for pinning."""
    model = _rivals(setting, setting.pairs("ut-zappos")[0])["czsl"]
    model.device, size = torch.device("meta"), model.resize.size
    load, pictures = _loading(model, RECIPE_BATCH), torch.ones(RECIPE_BATCH, size, size, 3, dtype=torch.uint8)

    def load_several() -> None:
        """Several batches, since in an epoch only the first has to allocate its memory."""
        for _ in range(HOST_BATCHES):
            load()
            pictures.clone()

    # grid_sample is left out: on a GPU it is one kernel launch, but on the meta device hundreds of Python operations.
    with patch("torch.nn.functional.grid_sample", lambda pictures, *_, **__: pictures):
        load()  # the first call imports the meta device's kernels
        timings = race({"czsl": load_several}, setting.repeats, setting.device)
    milliseconds = [1000 * seconds / HOST_BATCHES for seconds in timings["czsl"].seconds]
    return [
        BenchmarkResult(
            f"the host's part of a batch of {RECIPE_BATCH} pictures", "ms", milliseconds, "at most 20", timings
        )
    ]


def cgqa_step(setting: Setting) -> list[BenchmarkResult]:
    """Two steps, so that Adam's moments are in memory. There is no baseline, since it does not fit a small machine."""
    settings = setting.settings("eva").replace({**AUGMENTATION, "train.prompt_memory": CGQA_GIGABYTES})
    model = build_model(settings, setting.pairs("cgqa")[0], setting.device)
    timings = race({"czsl": step_work(model)}, 2, setting.device)
    work = f"an EVA step at C-GQA's size, with --train.prompt-memory {CGQA_GIGABYTES}"
    return [BenchmarkResult(work, "peak GB", [timings["czsl"].peak_gb or 0], "at most 6", timings)]


def workers(setting: Setting) -> list[BenchmarkResult]:
    """Encoding one worker's share of the prompts, compared with all of them. The workers exchange nothing."""
    model = _rivals(setting, setting.pairs("mit-states")[0])["czsl"]
    whole = _prompts_work(model)
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=WORKERS)
    try:
        timings = race({"share": _prompts_work(model), "whole": whole}, setting.repeats, setting.device)
    finally:
        dist.destroy_process_group()
    return [
        BenchmarkResult.ratio(
            f"MIT-States' prompts on one of {WORKERS} workers", timings, "share", "whole", "about 0.25"
        )
    ]


def scen_epoch(setting: Setting) -> list[BenchmarkResult]:
    """With C-GQA's pairs, since sampling takes longer the more there are."""
    vocabulary, pairs = setting.pairs("cgqa")
    model = _ScenOnNoise(setting.settings("scen"), vocabulary, setting.device).to(setting.device).train()
    large = noise_split(pairs["train"], setting.pictures(SCEN_PICTURES), None)
    small = noise_split(pairs["train"], setting.pictures(SCEN_PICTURES // 10), None)

    def epoch(train: Split) -> None:
        model.prepare(train)
        updater = Updater(model, steps=len(train))
        for number, (_, passes) in enumerate(Batches(model, train).updates(1)):
            updater.step(number, passes)

    rivals: dict[str, Work] = {
        "epoch": partial(epoch, large),
        "tenth": partial(epoch, small),
        "sampling": partial(draw_companions, large.labels, model.config.negatives, np.random.default_rng(0)),
    }
    timings, work = race(rivals, setting.repeats, setting.device), f"a SCEN epoch on {len(large):,} features"
    return [
        BenchmarkResult.ratio(f"sampling in {work}", timings, "sampling", "epoch", "at most 0.05"),
        BenchmarkResult.ratio(f"{work}, against a tenth of them", timings, "epoch", "tenth", "at most 11"),
    ]


class _ScenOnNoise(Scen):
    def inputs(self, split: Split) -> np.ndarray:
        return np.random.default_rng(0).random((len(split), self.width), dtype=np.float32)


def _rivals(setting: Setting, vocabulary: Vocabulary) -> dict[str, Any]:
    settings: Settings = setting.settings("eva").replace({**AUGMENTATION, "train.prompt_memory": CPU_GIGABYTES})
    ours = build_model(settings, vocabulary, setting.device)
    return {"baseline": PlainEva(settings, vocabulary, setting.device).to(setting.device), "czsl": ours}


def _prompts_work(model: Eva) -> Work:
    prompts = model.encoder(model.prompts.of_pairs(model.vocabulary.seen))

    def work() -> None:
        with autocast(model.device, training_dtype("auto", model.device)):
            features = prompts(model.prompts.table(), model.text_adapters)
        features.square().sum().backward()

    return work


def _loading(model: Model[Any], pictures: int = BATCH) -> Callable[[], Any]:
    batches = Batches(model, noise_split(list(model.vocabulary.seen), pictures, model.resize))
    return partial(batches.passes, np.arange(pictures), epoch=1)


def step_work(model: Model[Any], pictures: int = BATCH) -> Work:
    return updater_work(Updater(model.train(), steps=10), pictures)


def updater_work(updater: Updater, pictures: int = BATCH) -> Work:
    load = _loading(updater.model, pictures)
    return lambda: updater.step(0, load())
