"""The first thing to run on a GPU: `python -m experiments.gpu_check`. It needs no Ray, no network and no data.

With random weights, it compares every model's results with the CPU's, and times features and steps on ViT-L/14.
Without a GPU it runs at a tiny size.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

from czsl_models.backbones.load import keeping_backbones
from czsl_models.core.devices import CPU, best_device
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import MODELS
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError, RunError, suggest
from czsl_models.evaluation.scoring import Features, Scorer, embed_candidates
from czsl_models.testing.stand_ins import save_clip, save_pictures
from czsl_models.training.loop import Reporter, train
from czsl_platform.cli.main import exit_code
from czsl_platform.workflows.doctor import check_devices
from experiments.benchmarks import gpu
from experiments.benchmarks.setting import SIZES, Setting, vocabulary_of_size
from experiments.benchmarks.training import AUGMENTATION, RECIPE_BATCH

MOST_LOSS_GAP, MOST_SCORE_GAP = 0.02, 0.01
TINY = (3, 4, 8)  # states, objects and seen pairs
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


def main(json: bool = False, sizes: tuple[str, ...] = tuple(SIZES), compiled: bool | None = None) -> None:
    """Check and time czsl on this machine's GPU.

    Args:
        json: Print one JSON value.
        sizes: The benchmarks at whose sizes a step is timed.
        compiled: Whether to time the compiled step too. None does so on a GPU.
    """
    if unknown := [name for name in sizes if name not in SIZES]:
        raise InputError(f"there is no benchmark {unknown[0]!r}. {suggest(unknown[0], SIZES)}")
    hardware, device = check_devices(), best_device()  # a GPU that does not work is an error
    is_gpu, show = device.type == "cuda", partial(print, file=sys.stderr if json else sys.stdout, flush=True)
    show(hardware)
    with _scratch() as folder:
        clip = save_clip(folder / "clip")
        dataset = load_dataset(DataConfig(data=str(save_pictures(folder / "data", 3, UNSEEN))))
        agreements = [_agreement(name, clip, dataset, device) for name in MODELS]
        show(*agreements, sep="\n")
        settings = Setting(None, None if is_gpu else clip, 1, 1, device).settings("eva")
        settings, steps = settings.replace({**AUGMENTATION, "train.batch_size": RECIPE_BATCH}), []
        with keeping_backbones():
            show(features := gpu.features(settings, vocabulary_of_size(*TINY), device))
            for name, size in ({name: SIZES[name] for name in sizes} if is_gpu else {"a tiny set": TINY}).items():
                steps.append(
                    gpu.steps(
                        name, settings, vocabulary_of_size(*size), device, is_gpu if compiled is None else compiled
                    )
                )
                show(steps[-1])
    if json:
        report = {"hardware": hardware, "models": list(map(asdict, agreements)), "features": asdict(features)}
        print(dumps(report | {"steps": list(map(asdict, steps))}, indent=2, allow_nan=False))
    wrong = [agreement.model for agreement in agreements if not agreement.is_right] + ["the features"] * (
        not features.is_right
    )
    wrong += [f"the {name} step" for step in steps for name, way in step.ways.items() if not way.is_right]
    if wrong:
        raise RunError(f"these differ from their reference: {', '.join(dict.fromkeys(wrong))}")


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
    (reference, wanted, _), (model, loss, _) = (_trained(exact, dataset, place) for place in (CPU, device))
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


if __name__ == "__main__":
    raise SystemExit(exit_code(lambda: tyro.cli(main, config=[tyro.conf.FlagCreatePairsOff])))
