"""The first thing to run on a GPU: `python -m experiments.gpu_check`. It needs no Ray, no network and no data.

With random weights, it compares every model's results with the CPU's, and times a step on ViT-L/14.
Without a GPU it runs at a tiny size.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import product
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from torch import Tensor
from torch.profiler import DeviceType, ProfilerActivity, profile

from czsl_models.core.devices import CPU, best_device
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import MODELS
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Vocabulary
from czsl_models.data.load import load_dataset
from czsl_models.errors import RunError
from czsl_models.evaluation.scoring import Features, Scorer, embed_candidates
from czsl_models.stand_ins import save_clip, save_pictures
from czsl_models.training.batches import Batches
from czsl_models.training.loop import Reporter, train
from czsl_models.training.update import Updater
from czsl_platform.cli.main import exit_code
from czsl_platform.workflows.doctor import check_devices
from experiments.benchmarks.measuring import Result, race
from experiments.benchmarks.plain import PlainEva
from experiments.benchmarks.setting import Setting, noise_split
from experiments.benchmarks.training import AUGMENTATION, BATCH, updater_work

MOST_LOSS_GAP, MOST_SCORE_GAP = 0.02, 0.01
MIT_STATES, TINY = (115, 245, 1262), (3, 4, 8)  # states, objects and seen pairs
STEPS = 8  # over which the GPU's waiting is measured
UNSEEN = {"val": [("red", "bars")], "test": [("green", "dots")]}


@dataclass(frozen=True)
class Agreement:
    model: str
    loss_gap: float  # the relative difference from the CPU in an epoch's loss, in float32
    score_gap: float  # the largest difference in the open world's log-probabilities, with the same weights
    auc: float  # on validation, after training in the device's own precision

    @property
    def is_right(self) -> bool:
        return self.loss_gap <= MOST_LOSS_GAP and self.score_gap <= MOST_SCORE_GAP

    def __str__(self) -> str:
        gaps = f"loss off by {self.loss_gap:.2%}, scores by {self.score_gap:.1e}"
        return f"{self.model}: {'agrees' if self.is_right else 'DIFFERS'} ({gaps}); AUC {self.auc:.1f}"


def main(json: bool = False) -> None:
    """Check czsl on this machine's GPU.

    Args:
        json: Print one JSON value.
    """
    hardware, device = check_devices(), best_device()  # a GPU that does not work is an error
    with _scratch() as folder:
        clip = save_clip(folder / "clip")
        dataset = load_dataset(DataConfig(data=str(save_pictures(folder / "data", 3, UNSEEN))))
        agreements = [_agreement(name, clip, dataset, device) for name in MODELS]
        step, waiting = _step(Setting(None, None if device.type == "cuda" else clip, 3, 1, device))
    if json:
        report = {"hardware": hardware, "models": list(map(asdict, agreements)), "step": asdict(step)}
        print(dumps({**report, "waiting": waiting}, indent=2, allow_nan=False))
    else:
        print(hardware, *agreements, step, sep="\n")
        print("" if waiting is None else f"  the GPU waits for {waiting:.0%} of the time")
    if wrong := [each.model for each in agreements if not each.is_right]:
        raise RunError(f"these models differ from the CPU: {', '.join(wrong)}")


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory() as name, patch.dict(os.environ, CZSL_CACHE=f"{name}/cache"):
        (Path(name) / "data").mkdir()
        yield Path(name)


def _agreement(name: str, clip: str, dataset: Dataset, device: torch.device) -> Agreement:
    settings = Settings.parse({"model": {"name": name}, "backbone": clip})
    settings = settings.replace({**AUGMENTATION, "train.batch_size": 8, "train.learning_rate": 3e-3})
    no_dropout = {key: 0 for key in settings.flat() if key.endswith("dropout")}  # each device draws its own masks
    exact = settings.replace({**no_dropout, "epochs": 1, "train.precision": "float32"})
    (reference, wanted, _), (model, loss, _) = (_trained(exact, dataset, each) for each in (CPU, device))
    model.load_state_dict(reference.state_dict())
    score_gap = (_scores(model, dataset) - _scores(reference, dataset)).abs().max().item()
    return Agreement(name, abs(loss - wanted) / (wanted or 1), score_gap, _trained(settings, dataset, device)[2])


def _trained(settings: Settings, dataset: Dataset, device: torch.device) -> tuple[Model[Any], float, float]:
    """A model, with its last epoch's loss and validation AUC."""
    model = build_model(settings, dataset.vocabulary, device)
    with TemporaryDirectory() as folder:
        last = train(model, dataset.splits["train"], dataset.splits["val"], Path(folder), Reporter())[-1]
    return model, last.losses.get("loss", 0), last.val.auc_exact


def _scores(model: Model[Any], dataset: Dataset) -> Tensor:
    test = dataset.splits["test"]
    scorer = Scorer(model, Features(model, test), test.labels, embed_candidates(model, test, "open"))
    return torch.cat(list(scorer.scores())).cpu()


def _step(setting: Setting) -> tuple[Result, float | None]:
    is_gpu = setting.device.type == "cuda"
    settings, vocabulary = setting.settings("eva").replace(AUGMENTATION), _vocabulary(*MIT_STATES if is_gpu else TINY)
    ours = build_model(settings, vocabulary, setting.device)
    plain = PlainEva(settings, vocabulary, setting.device).to(setting.device)
    updaters = {side: Updater(model.train(), steps=10) for side, model in {"baseline": plain, "czsl": ours}.items()}
    timings = race({side: updater_work(each) for side, each in updaters.items()}, setting.repeats, setting.device)
    work = f"an EVA step with {len(vocabulary.seen):,} seen pairs, batch {BATCH}"
    for side, updater in updaters.items():
        if (train := updater.model.settings.train).recompute:
            work += f"; {side} ran out of memory, and fell back to {train.accumulation} passes"
    return Result.ratio(work, timings, "baseline", "czsl", "at least 2.4 on a GPU"), _waiting(updaters["czsl"].model)


def _vocabulary(states: int, objects: int, seen: int) -> Vocabulary:
    grid = list(product(range(states), range(objects)))
    pairs = sorted(grid[n] for n in np.random.default_rng(0).permutation(len(grid))[:seen])
    return Vocabulary(
        tuple(f"state {n}" for n in range(states)), tuple(f"object {n}" for n in range(objects)), tuple(pairs)
    )


def _waiting(model: Model[Any]) -> float | None:
    """The share of an epoch in which no kernel runs. The profiler slows the host, so the epoch is timed without it."""
    batches = Batches(model, noise_split(list(model.vocabulary.seen), STEPS * BATCH, model.resize))
    updater, is_gpu = Updater(model, STEPS), model.device.type == "cuda"

    def epoch() -> float:
        start = time.perf_counter()
        for number, (_, passes) in enumerate(batches.updates(1)):
            updater.step(number, passes)
        updater.check_finite()  # this waits for the GPU to finish
        return time.perf_counter() - start

    seconds = min(epoch(), epoch())
    if not is_gpu:
        return None
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        epoch()
    busy = sum(event.device_time for event in profiler.events() if event.device_type == DeviceType.CUDA) / 1e6
    return max(1 - busy / seconds, 0)


if __name__ == "__main__":
    raise SystemExit(exit_code(lambda: tyro.cli(main, config=[tyro.conf.FlagCreatePairsOff])))
