"""One update of the weights, from a batch that is divided among workers and passes."""

import gc
import logging
import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from czsl_models.backbones.compiling import compiling
from czsl_models.core import distributed
from czsl_models.core.devices import deterministic_on_cpu
from czsl_models.core.distributed import seed_shared_dropout
from czsl_models.core.model import Batch, Model, seed_everything
from czsl_models.core.out_of_memory import fallback_notice, fallbacks, is_out_of_memory
from czsl_models.core.precision import autocast, training_dtype
from czsl_models.core.settings import Settings
from czsl_models.errors import DivergedError
from czsl_models.training.batches import Pass

CHECK_EVERY = 50  # steps between checks for divergence, each of which waits for the GPU
FIRST_LOSS_SCALE = 1024  # torch's default of 65,536 would spend a short training's first steps on lowering it
SCALER = "loss scaler/"  # the prefix of its keys in the state
DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)

logger = logging.getLogger(__name__)


class Updater:
    """Takes the optimiser's steps. A step reads nothing back from the device, so the host can run ahead of it.

    If memory runs out, `model` becomes a copy with the same weights and with settings that need less memory.

    Args:
        model: Each of its `objectives` gets an Adam of its own.
        steps: Of the whole training, for the learning rate's schedule.
    """

    def __init__(self, model: Model[Any], steps: int) -> None:
        config = model.settings.train
        self._config = config
        self._steps = steps
        self._original = model
        self.model = model
        self._optimizers = {
            objective: torch.optim.Adam(weights, weight_decay=config.weight_decay, fused=True)
            for objective, weights in model.objectives().items()
        }
        # Some weights are unused under some settings or objectives, such as EVA's routed experts at K = 0.
        is_distributed = distributed.size() > 1 and self._optimizers
        self._ddp = DistributedDataParallel(model, find_unused_parameters=True) if is_distributed else None
        self.dtype = training_dtype(config.precision if self._optimizers else "float32", model.device)
        self._scaler = torch.GradScaler(model.device.type, FIRST_LOSS_SCALE, enabled=self.dtype == torch.float16)
        self._norms: list[tuple[int, Tensor]] = []  # of the gradients since the last check, with their steps
        # One of several workers cannot try a step again, since the others are waiting for it within that step.
        self._fallbacks = iter(()) if is_distributed else fallbacks(model.settings.flat(), workers=1)
        self._divisions = 1  # how many parts each pass is split into, after a fallback

    def step(self, number: int, passes: list[Pass]) -> dict[str, Tensor]:
        """Learn from one global batch, an objective at a time. Returns this worker's part of each mean loss."""
        losses: dict[str, Tensor] = {}
        for objective, optimizer in self._optimizers.items():
            losses |= self._gradients_within_memory(objective, number, passes)
            self._optimizer_step(optimizer, number)
        if (number + 1) % CHECK_EVERY == 0:
            self.check_finite()
        return losses

    def for_evaluation(self) -> Model[Any]:
        """Put the model into evaluation mode, and return it. If memory has run out, that is the copy."""
        self._original.eval()
        return self.model.eval()

    def check_finite(self) -> None:
        """Refuse to go on if training has diverged. Call it before the weights are used."""
        norms = self._norms
        self._norms = []
        finite = torch.stack([norm for _, norm in norms]).isfinite().tolist() if norms else []
        if all(finite):
            return
        if self._scaler.is_enabled() and self._scaler.get_scale() >= 1:
            return  # the scaler skips a step that overflows, and halves its scale
        step, _ = norms[finite.index(False)]
        advice = ", or give --train.precision float32" if self._scaler.is_enabled() else ""
        raise DivergedError(f"the gradients are not finite at step {step + 1}; lower --train.learning-rate{advice}")

    def state(self) -> dict[str, Tensor]:
        """Adam's moments and counts, as OBJECTIVE/POSITION/NAME, and any loss scaler's numbers."""
        scaler = {SCALER + name: torch.tensor(value) for name, value in self._scaler.state_dict().items()}
        return scaler | {
            f"{objective}/{position}/{name}": tensor
            for objective, optimizer in self._optimizers.items()
            for position, moments in optimizer.state_dict()["state"].items()
            for name, tensor in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load what `state` gave."""
        scaler = self._scaler.state_dict()
        stored = {objective: optimizer.state_dict() for objective, optimizer in self._optimizers.items()}
        for key, tensor in state.items():
            if key.startswith(SCALER):
                scaler[key.removeprefix(SCALER)] = tensor.item()
            else:
                objective, position, name = key.rsplit("/", 2)
                stored[objective]["state"].setdefault(int(position), {})[name] = tensor
        self._scaler.load_state_dict(scaler)
        for objective, optimizer in self._optimizers.items():
            optimizer.load_state_dict(stored[objective])

    def _gradients_within_memory(self, objective: str, number: int, passes: list[Pass]) -> dict[str, Tensor]:
        """Compute the gradients. Each time that memory runs out, try again with settings that need less."""
        while True:
            try:
                parts = [part for whole in passes for part in whole.divided(self._divisions)]
                return self._gradients(objective, number, parts)
            except (RuntimeError, MemoryError) as error:
                fallback = next(self._fallbacks, None) if is_out_of_memory(error) else None
                if not fallback:
                    raise
            gc.collect()  # frees the failed pass's activations, which the error held until here
            self._fall_back(fallback)

    def _fall_back(self, fallback: dict[str, Any]) -> None:
        self.model = self.model.with_settings(self.model.settings.replace(fallback))
        self._divisions = fallback["train.accumulation"]
        notice = fallback_notice(fallback)
        effect = effect_of_passes(self.model) if self._divisions > 1 else None
        if effect:
            notice += f". That changes this model's {effect}"
        logger.warning(notice)

    def _gradients(self, objective: str, number: int, passes: list[Pass]) -> dict[str, Tensor]:
        """Add up the gradients of an update's passes, and return its losses."""
        key = [self.model.settings.seed, number]  # all randomness follows from it, so a resume draws the same
        seed_shared_dropout(self.model, np.random.SeedSequence(key))
        self.model.zero_grad()
        losses: dict[str, Tensor] = {}
        first_place = distributed.rank() * len(passes)  # among the passes of all workers
        for place, (batch, weight) in enumerate(passes, first_place):
            (seed,) = np.random.SeedSequence([*key, place]).generate_state(1)
            seed_everything(int(seed))
            is_last = batch is passes[-1].batch
            of_pass = self._backward(replace(batch, objective=objective), weight, is_last)
            for name, loss in of_pass.items():
                losses[name] = losses.get(name, 0) + weight * loss.detach()
        return losses

    def _backward(self, batch: Batch, weight: float, last: bool) -> dict[str, Tensor]:
        """One forward and backward pass. The workers exchange gradients only in an update's `last` pass."""
        synchronisation = self._ddp.no_sync() if self._ddp and not last else nullcontext()
        with synchronisation, compiling(self._config.compile):
            # The backward graph is compiled during the forward pass, so that too needs the deterministic kernels.
            determinism = deterministic_on_cpu(self.model.device) if self._config.compile else nullcontext()
            with autocast(self.model.device, self.dtype), determinism:
                losses: dict[str, Tensor] = (self._ddp or self.model)(batch)
            loss = losses[batch.objective] * weight * distributed.size()  # DDP divides by the size again
            with deterministic_on_cpu(self.model.device):
                self._scaler.scale(loss).backward()
        return losses

    def _optimizer_step(self, optimizer: torch.optim.Optimizer, number: int) -> None:
        (group,) = optimizer.param_groups
        self._scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(group["params"], self._config.clip_norm or math.inf)
        self._norms.append((number, norm))
        group["lr"] = self._config.learning_rate * schedule(number, self._steps, self.model.settings)
        self._scaler.step(optimizer)
        self._scaler.update()


def schedule(step: int, steps: int, settings: Settings) -> float:
    """The learning rate's factor at a step counted from 0: a linear warm-up, then a cosine decay or halvings."""
    warmup_steps = math.ceil(settings.train.warmup * steps)
    warmup_factor = min((step + 1) / warmup_steps, 1) if warmup_steps else 1
    if settings.train.halve_every:
        epoch = step * settings.epochs // steps
        halvings = epoch // settings.train.halve_every
        return math.ldexp(warmup_factor, -halvings)
    if step < warmup_steps:
        return warmup_factor
    return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


def effect_of_passes(model: nn.Module) -> str | None:
    """What dividing a batch among passes or workers changes in this model's update, if anything."""
    modules = list(model.modules())
    effects = {
        "dropout masks": any(isinstance(module, DROPOUTS) and module.p for module in modules),
        "batch statistics": any(isinstance(module, BATCH_NORMS) for module in modules),
    }
    return " and ".join(effect for effect, is_there in effects.items() if is_there) or None
