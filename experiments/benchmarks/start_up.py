"""Benchmarks of the time that a command takes to start."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from czsl_models.core.devices import CPU
from experiments.benchmarks import commands
from experiments.benchmarks.measuring import BenchmarkResult, Timing, race
from experiments.benchmarks.setting import Setting

HEAVY = ("torch", "ray", "mlflow")


def in_process(setting: Setting) -> list[BenchmarkResult]:
    """A whole `czsl train` on six pictures, with and without Ray. Each run is a new process with a new MLflow store."""
    with TemporaryDirectory() as name:
        data = commands.write_six_pictures(Path(name, "data"))
        flags = ["--data", data, "--backbone", setting.backbone or commands.SMALL_BACKBONE, "--epochs", 1]

        def train(*where: str) -> None:
            with TemporaryDirectory() as output:
                commands.run_czsl("train", "probe", *flags, *where, *commands.output_flags(Path(output)))

        sides = {"in-process": partial(train, "--in-process"), "Ray": partial(train, "--address", "local")}
        # The peak memory is left out, since it is that of this process and not of the command.
        timings = {side: Timing(timing.seconds) for side, timing in race(sides, setting.repeats, CPU).items()}
    return [BenchmarkResult.ratio("a tiny `czsl train`", timings, "in-process", "Ray", "under 0.5")]


def help_imports(setting: Setting) -> list[BenchmarkResult]:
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
            BenchmarkResult(f"czsl {' '.join(words)}", "imports of torch, Ray, MLflow", counts, "0", {"czsl": timing})
        )
    return results
