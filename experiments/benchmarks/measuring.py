"""Timing rivals in turn, with the peak memory of each."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Self

import torch

from czsl_models.core.devices import peak_gb, reset_peak


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    peak_gb: float | None = None  # of the whole process, or of torch on a GPU

    def __str__(self) -> str:
        memory = f", {self.peak_gb:.1f} GB" if self.peak_gb else ""
        return f"{median(self.seconds):.3g} s ({min(self.seconds):.3g} to {max(self.seconds):.3g}){memory}"


@dataclass(frozen=True)
class BenchmarkResult:
    work: str
    measure: str
    values: list[float]  # one for each round
    target: str
    timings: dict[str, Timing]

    @classmethod
    def ratio(cls, work: str, timings: Mapping[str, Timing], over: str, under: str, target: str) -> Self:
        ratios = [a / b for a, b in zip(timings[over].seconds, timings[under].seconds, strict=True)]
        return cls(work, f"{over} / {under}", ratios, target, {name: timings[name] for name in (over, under)})

    def __str__(self) -> str:
        spread = f" ({min(self.values):.3g} to {max(self.values):.3g})" if len(self.values) > 1 else ""
        lines = [self.work, f"{self.measure} = {median(self.values):.3g}{spread}; target {self.target}"]
        return "\n  ".join([*lines, *(f"{name}: {timing}" for name, timing in self.timings.items())])


def race(rivals: Mapping[str, Callable[[], object]], repeats: int, device: torch.device) -> dict[str, Timing]:
    """Time each rival once in every round. On a GPU, an untimed round first loads the kernels."""
    timings = {name: Timing() for name in rivals}
    for is_timed in [False] * (device.type == "cuda") + [True] * repeats:
        for name, work in rivals.items():
            torch.get_device_module(device).synchronize()
            reset_peak(device)
            start = time.perf_counter()
            work()
            torch.get_device_module(device).synchronize()
            if is_timed:
                timings[name].seconds.append(time.perf_counter() - start)
                timings[name].peak_gb = max(timings[name].peak_gb or 0, peak_gb(device) or 0)
    return timings
