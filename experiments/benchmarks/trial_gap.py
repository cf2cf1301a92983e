"""The time between two trials, in czsl and in the pattern that Ray's guide gives."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from torch import Tensor

from czsl_models.core.devices import best_device
from czsl_models.core.model import Batch, build_model
from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.errors import RunError
from czsl_models.eva.network import Eva
from czsl_models.training.loop import Reporter, train
from experiments.benchmarks import commands
from experiments.benchmarks.measuring import BenchmarkResult, Timing
from experiments.benchmarks.setting import Setting

MODEL = "experiments.benchmarks.trial_gap:ClockedEva"
CLOCK = "CZSL_BENCHMARK_CLOCK"

Trial = Callable[[int, Reporter], None]  # it trains with the given seed


class ClockedEva(Eva):
    """At each step, it adds a line with its seed and the time to the file that the variable `CLOCK` names."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with Path(os.environ[CLOCK]).open("a") as clock:
            print(self.settings.seed, time.time(), file=clock)
        return super().forward(batch)


def trial_gap(setting: Setting) -> list[BenchmarkResult]:
    """Each side runs trials of one step, one after another. A gap includes that step and its validation."""
    settings, trials = setting.settings(MODEL).replace({"epochs": 1}), setting.repeats + 1
    with TemporaryDirectory() as name:
        folder = Path(name)
        data = commands.write_six_pictures(folder / "data")
        flags = ["--data", data, "--backbone", settings.backbone, "--epochs", 1, "--seeds", trials]
        flags += ["--concurrent-trials", 1, "--cpus-per-worker", 1, "--address", "local"]
        with patch.dict(os.environ, {CLOCK: str(folder / "czsl")}):
            commands.run_czsl("ablate", MODEL, *flags, *commands.output_flags(folder))
        with patch.dict(os.environ, {CLOCK: str(folder / "baseline"), "PYTHONPATH": str(commands.CHECKOUT)}):
            run_on_new_workers(_trial(settings, data, folder), trials, folder, setting.device.type == "cuda")
        timings = {side: Timing(gaps((folder / side).read_text())) for side in ("czsl", "baseline")}
    work = "from one trial's last step to the next one's first"
    return [BenchmarkResult.ratio(work, timings, "czsl", "baseline", "at most 0.5")]


def gaps(clock: str) -> list[float]:
    """From the lines that `ClockedEva` wrote, the seconds between each trial's last step and the next one's first."""
    entries = map(str.split, clock.splitlines())
    trials = [[float(moment) for _, moment in steps] for _, steps in groupby(entries, key=lambda entry: entry[0])]
    return [later[0] - earlier[-1] for earlier, later in pairwise(trials)]


def run_on_new_workers(trial: Trial, count: int, folder: Path, use_gpu: bool) -> None:
    """The baseline, as in Ray's guide: for each seed, a Tune function fits a new TorchTrainer."""
    import ray.train
    from ray import tune
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    from czsl_platform.cluster.connection import connect
    from czsl_platform.execution.on_ray.rendezvous import Rendezvous

    class Reporting(Reporter):
        def epoch(self, epoch: Epoch) -> bool:
            ray.train.report({"auc": epoch.val.auc_exact})
            return True

    def drive(config: dict[str, Any]) -> None:
        name = f"train-{config['seed']}"
        options: dict[str, Any] = {
            "torch_config": Rendezvous("gloo", str(folder / name)),  # torch's own would listen on every address
            "scaling_config": ray.train.ScalingConfig(num_workers=1, use_gpu=use_gpu),
        }
        callbacks: list[Any] = [TuneReportCallback()]
        run = ray.train.RunConfig(name=name, storage_path=str(folder / "ray"), callbacks=callbacks)
        TorchTrainer(lambda: trial(config["seed"], Reporting()), run_config=run, **options).fit()

    with connect(None), redirect_stdout(sys.stderr):
        results = tune.Tuner(
            drive,
            param_space={"seed": tune.grid_search(list(range(count)))},
            tune_config=tune.TuneConfig(max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(folder / "ray"), verbose=0),
        ).fit()
    if results.errors:
        raise RunError(f"a trial of the baseline failed: {results.errors[0]}")


def _trial(settings: Settings, data: Path, folder: Path) -> Trial:
    """The baseline trains with czsl's own loop, so that the sides differ only in how they start a trial."""
    dataset, values = load_dataset(DataConfig(data=str(data))), settings.model_dump()

    def trial(seed: int, reporter: Reporter) -> None:
        model = build_model(Settings.parse(values | {"seed": seed}), dataset.vocabulary, best_device())
        train(model, dataset.splits["train"], dataset.splits["val"], folder / f"model-{seed}", reporter)

    return trial
