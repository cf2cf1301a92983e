"""One update of the weights, the same however its batch is dealt among workers and passes."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from czsl_models.errors import DivergedError
from czsl_models.model import Batch, Model
from czsl_models.training import team


class Updater:
    def __init__(self, model: Model[Any], steps: int) -> None:
        self._config = config = model.settings.train
        self._seed = model.settings.seed
        self._device = model.device
        self._steps = steps
        self._weights = [weight for weight in model.parameters() if weight.requires_grad and weight.numel()]
        self._optimizer = torch.optim.Adam(self._weights, weight_decay=config.weight_decay, fused=True)
        # Some weights are idle under some settings, such as routed experts at K = 0.
        self._ddp = DistributedDataParallel(model, find_unused_parameters=True) if team.size() > 1 else None
        self._forward: nn.Module = self._ddp or model
        self._bfloat16 = has_bfloat16(model.device) if config.precision == "auto" else config.precision == "bfloat16"

    def step(self, number: int, samples: np.ndarray, load: Callable[[np.ndarray], Batch]) -> dict[str, Tensor]:
        """Learn from one global batch. Returns this worker's part of each mean loss."""
        mine = team.share(samples)
        passes = np.array_split(mine, max(min(self._config.accumulation, len(mine)), 1))
        losses: dict[str, Tensor] = {}
        self._optimizer.zero_grad()
        for part in passes:
            weight = len(part) / len(samples)
            # A worker with no samples still has to join the exchange of gradients, so it runs one with no weight.
            batch = load(part if len(part) else samples[:1])
            for name, loss in self._backward(batch, number, weight, last=part is passes[-1]).items():
                losses[name] = losses.get(name, 0) + weight * loss.detach()

        if not nn.utils.clip_grad_norm_(self._weights, self._config.clip_norm).isfinite():
            raise DivergedError(f"the gradients are not finite at step {number + 1}; lower --train.learning-rate")
        for group in self._optimizer.param_groups:
            group["lr"] = self._config.learning_rate * schedule(number, self._steps, self._config.warmup)
        self._optimizer.step()
        return losses

    def _backward(self, batch: Batch, number: int, weight: float, last: bool) -> dict[str, Tensor]:
        # Every pass of an update, on every worker, draws the same dropout.
        torch.manual_seed(int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0]))
        with self._ddp.no_sync() if self._ddp and not last else nullcontext():
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
                losses: dict[str, Tensor] = self._forward(batch)
            (losses["loss"] * weight * team.size()).backward()  # DDP divides by the size again
        return losses


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the full rate at a step counted from 0: a straight rise, then half a cosine."""
    rise = math.ceil(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (steps - rise))) / 2


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
