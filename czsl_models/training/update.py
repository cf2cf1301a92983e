"""One update of the weights, from a batch that is divided among workers and passes."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.parallel import DistributedDataParallel

from czsl_models.core import distributed
from czsl_models.core.dropout import seed_shared_dropout
from czsl_models.core.model import Batch, Model, seed_everything
from czsl_models.core.settings import Settings
from czsl_models.errors import DivergedError
from czsl_models.training.batches import Pass


class Updater:
    def __init__(self, model: Model[Any], steps: int) -> None:
        self._config = config = model.settings.train
        self._steps = steps
        self._model = model
        self._optimizers = {
            objective: torch.optim.Adam(weights, weight_decay=config.weight_decay, fused=True)
            for objective, weights in model.objectives().items()
        }
        # Some weights are unused under some settings or objectives, such as EVA's routed experts at K = 0.
        is_distributed = distributed.size() > 1 and self._optimizers
        self._ddp = DistributedDataParallel(model, find_unused_parameters=True) if is_distributed else None
        self._bfloat16 = has_bfloat16(model.device) if config.precision == "auto" else config.precision == "bfloat16"

    def step(self, number: int, passes: list[Pass]) -> dict[str, Tensor]:
        """Learn from one global batch, an objective at a time. Returns this worker's part of each mean loss."""
        losses: dict[str, Tensor] = {}
        key = [self._model.settings.seed, number]  # all randomness follows from it, so a resume is exact
        seed_shared_dropout(self._model, np.random.SeedSequence(key))
        for objective, optimizer in self._optimizers.items():
            self._model.zero_grad()
            for place, (batch, weight) in enumerate(passes, distributed.rank() * len(passes)):
                seed_everything(int(np.random.SeedSequence([*key, place]).generate_state(1)[0]))
                last = batch is passes[-1].batch
                for name, loss in self._backward(replace(batch, objective=objective), weight, last).items():
                    losses[name] = losses.get(name, 0) + weight * loss.detach()
            self._optimizer_step(optimizer, number)
        return losses

    def state(self) -> dict[str, Tensor]:
        """Adam's moments and counts, as OBJECTIVE/POSITION/NAME."""
        return {
            f"{objective}/{position}/{name}": tensor
            for objective, optimizer in self._optimizers.items()
            for position, moments in optimizer.state_dict()["state"].items()
            for name, tensor in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        stored = {objective: optimizer.state_dict() for objective, optimizer in self._optimizers.items()}
        for key, tensor in state.items():
            objective, position, name = key.rsplit("/", 2)
            stored[objective]["state"].setdefault(int(position), {})[name] = tensor
        for objective, optimizer in self._optimizers.items():
            optimizer.load_state_dict(stored[objective])

    def _backward(self, batch: Batch, weight: float, last: bool) -> dict[str, Tensor]:
        with self._ddp.no_sync() if self._ddp and not last else nullcontext():
            with torch.autocast(self._model.device.type, torch.bfloat16, enabled=self._bfloat16):
                losses: dict[str, Tensor] = (self._ddp or self._model)(batch)
            (losses[batch.objective] * weight * distributed.size()).backward()  # DDP divides by the size again
        return losses

    def _optimizer_step(self, optimizer: torch.optim.Optimizer, number: int) -> None:
        (group,) = optimizer.param_groups
        if not nn.utils.clip_grad_norm_(group["params"], self._config.clip_norm or math.inf).isfinite():
            raise DivergedError(f"the gradients are not finite at step {number + 1}; lower --train.learning-rate")
        group["lr"] = self._config.learning_rate * schedule(number, self._steps, self._model.settings)
        optimizer.step()


def schedule(step: int, steps: int, settings: Settings) -> float:
    """The share of the full rate at a step counted from 0: a straight rise, and half a cosine or halvings."""
    rise = math.ceil(settings.train.warmup * steps)
    risen = min((step + 1) / rise, 1) if rise else 1
    if every := settings.train.halve_every:
        return math.ldexp(risen, -(step * settings.epochs // steps // every))
    return risen if step < rise else (1 + math.cos(math.pi * (step - rise) / (steps - rise))) / 2


def effect_of_passes(model: nn.Module) -> str | None:
    """What dividing a batch among passes or workers changes in this model's update, if anything."""
    modules = list(model.modules())
    effects = {
        "dropout masks": any(isinstance(module, _DropoutNd) and module.p for module in modules),
        "batch statistics": any(isinstance(module, _BatchNorm) for module in modules),
    }
    return " and ".join(effect for effect, is_there in effects.items() if is_there) or None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
