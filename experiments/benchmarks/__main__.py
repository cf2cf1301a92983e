"""Run the benchmarks. `docs/performance.md` has their method and results."""

import platform
import sys
from collections.abc import Callable
from dataclasses import asdict
from json import dumps
from pathlib import Path

import torch
import tyro

from czsl_models.core.devices import best_device
from czsl_models.errors import InputError, suggest
from czsl_platform.cli.main import exit_code
from experiments.benchmarks import (
    audit,
    long_trial,
    memory,
    methods,
    predict,
    scoring,
    siglip,
    stack,
    start_up,
    training,
)
from experiments.benchmarks.measuring import BenchmarkResult
from experiments.benchmarks.setting import Setting
from experiments.benchmarks.trial_gap import trial_gap

BENCHMARKS: dict[str, Callable[[Setting], list[BenchmarkResult]]] = {
    "prompts": training.seen_prompts,
    "open-prompts": training.open_prompts,
    "step": training.step,
    "host-batch": training.host_batch,
    "cgqa-step": training.cgqa_step,
    "workers": training.workers,
    "troika-step": methods.troika_step,
    "cams-step": methods.cams_step,
    "troika-memory": methods.troika_memory,
    "troika-open-world": methods.troika_open_world,
    "features": siglip.features,
    "cached-step": siglip.cached_step,
    "predict": predict.beside_peers,
    "predict-start": predict.new_process,
    "metrics": scoring.metrics,
    "intervals": scoring.intervals,
    "open-world": scoring.open_world,
    "stack": stack.open_world,
    "audit": audit.audit,
    "scen": training.scen_epoch,
    "trial-gap": trial_gap,
    "in-process": start_up.in_process,
    "long-trial": long_trial.driver_cost,
    "help": start_up.help_imports,
    "recipes": memory.recipes,
}


def main(
    splits: Path | None = None,
    only: tuple[str, ...] = (),
    repeats: int = 3,
    backbone: str | None = None,
    scale: float = 1.0,
    json: bool = False,
) -> None:
    """Time czsl and a plain baseline in turn, with the same threads and precision.

    Args:
        splits: A folder with mit-states/, ut-zappos/ and cgqa/, each with its pair files. None takes the fetched ones.
        only: The benchmarks to run; by default all.
        repeats: How often each side is timed.
        backbone: None is open_clip's ViT-B/32 with random weights, its ViT-L/14 on a GPU, and SigLIP where named.
        scale: Multiplies the counts of pictures, for a quick look.
        json: Print one JSON value.
    """
    if unknown := [name for name in only if name not in BENCHMARKS]:
        raise InputError(f"there is no benchmark {unknown[0]!r}. {suggest(unknown[0], BENCHMARKS)}")
    device = best_device()
    setting, results = Setting(splits, backbone, repeats, scale, device), []
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    machine = {"hardware": hardware, "threads": torch.get_num_threads(), "torch": torch.__version__}
    for name in only or BENCHMARKS:
        for result in BENCHMARKS[name](setting):
            results.append({"benchmark": name, **asdict(result)})
            print(result, file=sys.stderr if json else sys.stdout, flush=True)
    if json:
        report = {**machine, "backbone": backbone or setting.architecture, "scale": scale, "results": results}
        print(dumps(report, indent=2, allow_nan=False))


if __name__ == "__main__":
    raise SystemExit(exit_code(lambda: tyro.cli(main, config=[tyro.conf.FlagCreatePairsOff])))
