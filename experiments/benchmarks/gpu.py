"""What `gpu_check` measures: EVA's step and the frozen features, each against a plain form and the bare products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import DeviceType, ProfilerActivity, profile

from czsl_models.backbones.compiling import compiling
from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.out_of_memory import is_out_of_memory
from czsl_models.core.precision import LEAST_COSINE, autocast, training_dtype, without_tf32
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.eva.network import Eva
from czsl_models.training.batches import Batches
from czsl_models.training.update import FIRST_LOSS_SCALE, Updater
from experiments.benchmarks.fake_cuda import Tally
from experiments.benchmarks.measuring import Timing, race
from experiments.benchmarks.plain import PlainEva
from experiments.benchmarks.setting import noise_split, vocabulary_of_size
from experiments.benchmarks.training import updater_work

REPEATS, EPOCH_BATCHES, CHECKED_PICTURES = 3, 8, 4
CHECKED_SIZE = (16, 12, 83)  # states, objects and seen pairs
MOST_LOSS_GAP, LEAST_GRADIENT_COSINE = 0.02, 0.98  # in half precision, which may route a token otherwise


@dataclass(frozen=True)
class Step:
    """One way to take an EVA step. The gaps are from the plain step in float32."""

    seconds: float
    peak_gb: float | None
    kernels: int | None  # only a GPU has these two
    busy: float | None  # the share of an epoch in which a kernel runs
    passes: int | None  # if memory ran out, in how many the batch was then recomputed
    loss_gap: float
    gradient_cosine: float

    @property
    def is_right(self) -> bool:
        return self.loss_gap <= MOST_LOSS_GAP and self.gradient_cosine >= LEAST_GRADIENT_COSINE


@dataclass(frozen=True)
class Steps:
    data: str
    ways: dict[str, Step]  # plain is missing if it does not fit
    bare_seconds: float  # of the eager step's matrix products alone, without attention's

    def __str__(self) -> str:
        lines = [f"An EVA step at the size of {self.data}:"]
        for name, way in self.ways.items():
            parts = [f"{way.seconds:.3g} s", f"{self.bare_seconds / way.seconds:.0%} of the bare products' speed"]
            parts += [f"{self.ways['plain'].seconds / way.seconds:.2f} times plain"] if "plain" in self.ways else []
            parts += [f"{way.kernels:,} kernels, busy for {way.busy:.0%} of an epoch"] if way.kernels else []
            parts += [f"{way.peak_gb:.1f} GB"] if way.peak_gb else []
            parts += [f"recomputed in {way.passes} passes"] if way.passes else []
            gaps = f"loss off by {way.loss_gap:.2%}, gradient's cosine {way.gradient_cosine:.4f}"
            lines.append(f"  {name}: {', '.join(parts)}; {'agrees' if way.is_right else 'DIFFERS'} ({gaps})")
        return "\n".join(lines)


@dataclass(frozen=True)
class FeatureSpeed:
    pictures_a_second: float
    in_float32: float
    share_of_bare: float
    least_cosine: float

    @property
    def is_right(self) -> bool:
        return self.least_cosine >= LEAST_COSINE

    def __str__(self) -> str:
        return (
            f"Features: {self.pictures_a_second:,.0f} pictures a second, against {self.in_float32:,.0f} in float32; "
            f"{self.share_of_bare:.0%} of the bare products' speed; "
            f"{'agree' if self.is_right else 'DIFFER'} (least cosine {self.least_cosine:.4f})"
        )


def steps(data: str, settings: Settings, names: Vocabulary, device: torch.device, with_compiled: bool) -> Steps:
    """Each way is measured with a model of its own, so that none's memory counts in another's peak."""
    exact = _loss_and_gradient(
        _model(settings.replace({"train.precision": "float32"}), _few(names), device, plain=True)
    )
    ways, pictures = {}, settings.train.batch_size
    for name in ("plain", "eager", *["compiled"] * with_compiled):
        make = partial(
            _model, settings.replace({"train.compile": name == "compiled"}), device=device, plain=name == "plain"
        )
        computed = _loss_and_gradient(make(_few(names)))
        try:
            ways[name] = _step(make(names), computed, exact)
        except RuntimeError as error:
            if name != "plain" or not is_out_of_memory(error):
                raise
    work = updater_work(Updater(_model(settings, names, device, plain=False), steps=10), pictures)
    return Steps(data, ways, _bare_seconds(work, device))


def features(settings: Settings, names: Vocabulary, device: torch.device) -> FeatureSpeed:
    model = build_model(settings, names, device)
    shape = (settings.train.batch_size, 3, model.resize.size, model.resize.size)
    pictures = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    encoders = encoder_of(model), encoder_of(model.with_settings(settings.replace({"pictures.precision": "float32"})))
    ours, exact = (partial(encoder.encode, pictures, [FEATURES]) for encoder in encoders)
    cosines = F.cosine_similarity(torch.from_numpy(ours()[FEATURES]), torch.from_numpy(exact()[FEATURES]))
    seconds, in_float32 = (median(_timing(encode, device).seconds) for encode in (ours, exact))
    bare = _bare_seconds(ours, device)
    return FeatureSpeed(len(pictures) / seconds, len(pictures) / in_float32, bare / seconds, cosines.min().item())


def _few(names: Vocabulary) -> Vocabulary:
    """For the check, since the plain step in float32 would not fit with all of C-GQA's prompts."""
    return vocabulary_of_size(*map(min, (len(names.states), len(names.objects), len(names.seen)), CHECKED_SIZE))


def _model(settings: Settings, names: Vocabulary, device: torch.device, plain: bool) -> Model[Any]:
    """Every call gives the same weights. They are off their start, where adapters do nothing."""
    torch.manual_seed(0)
    model = (PlainEva if plain else Eva)(settings, names, device).to(device).train()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.002 * torch.randn(weight.shape).to(device))
    return model


def _loss_and_gradient(model: Model[Any]) -> tuple[float, Tensor]:
    batch = _batches(model, CHECKED_PICTURES).load(np.arange(CHECKED_PICTURES), 1)
    dtype = training_dtype(model.settings.train.precision, model.device)
    with without_tf32(), compiling(model.settings.train.compile):
        with autocast(model.device, dtype):
            loss = model(batch)["loss"]
        weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(loss * FIRST_LOSS_SCALE, weights, materialize_grads=True)
    return loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def _step(model: Model[Any], computed: tuple[float, Tensor], exact: tuple[float, Tensor]) -> Step:
    """Steps are timed within an epoch, where the host loads a batch and runs ahead while the GPU works."""
    updater, batches = Updater(model, steps=10), _batches(model, EPOCH_BATCHES * model.settings.train.batch_size)

    def epoch() -> None:
        for number, (_, passes) in enumerate(batches.updates(1)):
            updater.step(number, passes)
        updater.check_finite()  # this waits for the GPU to finish

    timing = _timing(epoch, model.device)
    seconds, count = median(timing.seconds), len(batches.plan(1))
    kernels = _kernel_seconds(epoch) if model.device.type == "cuda" else []
    train = updater.model.settings.train
    return Step(
        seconds=seconds / count,
        peak_gb=timing.peak_gb,
        kernels=len(kernels) // count if kernels else None,
        busy=min(sum(kernels) / seconds, 1) if kernels else None,
        passes=train.accumulation if train.recompute else None,
        loss_gap=abs(computed[0] / exact[0] - 1),
        gradient_cosine=F.cosine_similarity(computed[1].double(), exact[1].double(), 0).item(),
    )


def _kernel_seconds(work: Callable[[], None]) -> list[float]:
    """The time of each kernel that the work runs. The profiler slows the host, so nothing else is timed under it."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    return [event.device_time / 1e6 for event in profiler.events() if event.device_type == DeviceType.CUDA]


def _batches(model: Model[Any], pictures: int) -> Batches:
    return Batches(model, noise_split(list(model.vocabulary.seen), pictures, model.resize))


def _timing(work: Callable[[], object], device: torch.device) -> Timing:
    return race({"work": work}, REPEATS, device)["work"]


def _bare_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The time of that work's matrix products alone, all in the device's training precision."""
    work()
    with Tally() as tally:
        work()
    random = partial(torch.randn, dtype=training_dtype("auto", device), device=device)
    operands = [
        (random(rows, inner), random(inner, columns), n) for (rows, inner, columns), n in tally.products.items()
    ]

    def multiply() -> None:
        for left, right, count in operands:
            for _ in range(count):
                left @ right

    return median(_timing(multiply, device).seconds)
