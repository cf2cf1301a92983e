"""Benchmarks of the time before any work: between trials, with and without Ray, and before help."""

import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from itertools import groupby, pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from czsl_models.core.devices import best_device
from czsl_models.core.model import Batch, build_model
from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.eva.network import Eva
from czsl_models.training.loop import Reporter, train
from czsl_platform.cluster.environment import environment
from experiments.benchmarks.measuring import Result, Timing, race
from experiments.benchmarks.setting import Setting

CHECKOUT = Path(__file__).parents[2]
MODEL = "experiments.benchmarks.start_up:ClockedEva"
CLOCK = "CZSL_BENCHMARK_CLOCK"
HEAVY = ("torch", "ray", "mlflow")


class ClockedEva(Eva):
    """Notes the time of each step under its seed."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with Path(os.environ[CLOCK]).open("a") as clock:
            print(self.settings.seed, time.time(), file=clock)
        return super().forward(batch)


def trial_gap(setting: Setting) -> list[Result]:
    """Trials of one step, one at a time. Each side runs once, and a gap includes that step and its validation."""
    settings, trials = setting.settings(MODEL).replace({"epochs": 1}), setting.repeats + 1
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_pictures(folder / "data")
        flags = ["--data", folder / "data", "--backbone", settings.backbone, "--epochs", 1, "--seeds", trials]
        flags += ["--concurrent-trials", 1, "--cpus-per-worker", 1, "--address", "local", "--out", folder / "run"]
        flags += ["--tracking-uri", f"sqlite:///{folder / 'mlflow.db'}"]
        command = [sys.executable, "experiments/cli.py", "ablate", MODEL, *map(str, flags)]
        with environment({CLOCK: str(folder / "czsl")}):
            subprocess.run(command, cwd=CHECKOUT, check=True, stdout=sys.stderr)
        with environment({CLOCK: str(folder / "baseline"), "PYTHONPATH": str(CHECKOUT)}):
            _documented_pattern(settings, trials, folder, setting.device.type == "cuda")
        timings = {side: Timing(_gaps(folder / side)) for side in ("czsl", "baseline")}
    return [
        Result.ratio("from one trial's last step to the next one's first", timings, "czsl", "baseline", "at most 0.5")
    ]


def in_process(setting: Setting) -> list[Result]:
    """Whole commands, from a new process, on six pictures. Each has an MLflow store to make."""
    with TemporaryDirectory() as name:
        write_pictures(Path(name, "data"))
        flags = [
            "--data",
            str(Path(name, "data")),
            "--backbone",
            setting.backbone or "resnet18.a1_in1k",
            "--epochs",
            "1",
        ]

        def train(*more: str) -> None:
            with TemporaryDirectory() as runs:
                command = [sys.executable, str(CHECKOUT / "experiments/cli.py"), "train", "probe", *flags, *more]
                places = ["--out", f"{runs}/run", "--tracking-uri", f"sqlite:///{runs}/mlflow.db"]
                subprocess.run([*command, *places], check=True, stdout=sys.stderr)

        sides = {"in-process": partial(train, "--in-process"), "Ray": partial(train, "--address", "local")}
        timings = {
            side: Timing(each.seconds) for side, each in race(sides, setting.repeats, torch.device("cpu")).items()
        }
    return [Result.ratio("a tiny `czsl train`", timings, "in-process", "Ray", "under 0.5")]


def help_imports(setting: Setting) -> list[Result]:
    results = []
    for words in (["--help"], ["sweep", "eva", "--trails", "3"]):
        code = f"import sys, czsl_platform; czsl_platform.main({words}); print(sum(m in sys.modules for m in {HEAVY}))"
        timing, counts = Timing(), []
        for _ in range(setting.repeats):
            start = time.perf_counter()
            output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
            timing.seconds.append(time.perf_counter() - start)
            counts.append(float(output.split()[-1]))
        results.append(
            Result(f"czsl {' '.join(words)}", "imports of torch, Ray, MLflow", counts, "0", {"czsl": timing})
        )
    return results


def _documented_pattern(settings: Settings, trials: int, folder: Path, use_gpu: bool) -> None:
    """As Ray's guide has it: a Tune function that fits a new TorchTrainer. It runs czsl's own loop."""
    import ray.train
    from ray import tune
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    from czsl_platform.cluster.connection import connect
    from czsl_platform.execution.rendezvous import FileRendezvous

    dataset, values = load_dataset(DataConfig(data=str(folder / "data"))), settings.model_dump()

    class Reporting(Reporter):
        def epoch(self, epoch: Epoch) -> bool:
            ray.train.report({"auc": epoch.val.auc_exact})
            return True

    def work(config: dict[str, Any]) -> None:
        model = build_model(Settings.parse(values | config), dataset.vocabulary, best_device())
        train(model, dataset.splits["train"], dataset.splits["val"], folder / f"model-{config['seed']}", Reporting())

    def drive(config: dict[str, Any]) -> None:
        name = f"train-{config['seed']}"
        options: dict[str, Any] = {
            "torch_config": FileRendezvous("gloo", str(folder / name)),  # torch's own would listen on every address
            "scaling_config": ray.train.ScalingConfig(num_workers=1, use_gpu=use_gpu),
        }
        callbacks: list[Any] = [TuneReportCallback()]
        run = ray.train.RunConfig(name=name, storage_path=str(folder / "ray"), callbacks=callbacks)
        TorchTrainer(work, train_loop_config=config, run_config=run, **options).fit()

    with connect(None), redirect_stdout(sys.stderr):
        tune.Tuner(
            drive,
            param_space={"seed": tune.grid_search(list(range(trials)))},
            tune_config=tune.TuneConfig(max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(folder / "ray"), verbose=0),
        ).fit()


def _gaps(clock: Path) -> list[float]:
    entries = map(str.split, clock.read_text().splitlines())
    trials = [[float(moment) for _, moment in steps] for _, steps in groupby(entries, key=lambda entry: entry[0])]
    return [later[0] - earlier[-1] for earlier, later in pairwise(trials)]


def write_pictures(folder: Path) -> None:
    folder.mkdir()
    train_pairs = [("a", "x", "train"), ("b", "y", "train")]
    rows = [*train_pairs, *product("a", "xy", ["val"]), *product("b", "xy", ["test"])]
    for number in range(len(rows)):
        noise = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).save(folder / f"{number}.png")
    lines = (",".join([f"{number}.png", *row]) for number, row in enumerate(rows))
    (folder / "labels.csv").write_text("\n".join(["path,state,object,split", *lines]))
