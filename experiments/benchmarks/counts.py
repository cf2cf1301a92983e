"""What an EVA step asks of a GPU, counted on fake CUDA tensors. These are counts, and not speeds.

python -m experiments.benchmarks.counts
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import tyro

from czsl_models.core.devices import CPU
from czsl_models.core.model import Model, build_model
from czsl_models.core.precision import autocast
from czsl_models.training.batches import Batches
from experiments.benchmarks.fake_cuda import CUDA, Tally, backward, batch_on_cuda, fake_cuda, kept_bytes, to_cuda
from experiments.benchmarks.setting import LARGE, SIZES, Setting, noise_split, vocabulary_of_size

BATCH, GPU_GIGABYTES = 64, 24
ADAM_COPIES = 4  # a trained weight, its gradient, and two moments


@dataclass(frozen=True)
class StepCounts:
    """Of a forward and a backward pass, without the optimiser."""

    operations: int
    kernels: int  # the operations that are not views
    waits: int
    kept_gb: float  # that each step makes and keeps for its backward pass
    weights_gb: float  # that outlive a step: all weights, any rounded copies, and Adam's state
    gflops: dict[str, float]


def count_step(model: Model[Any], pictures: int = BATCH) -> StepCounts:
    """In bfloat16. The model cannot be used afterwards."""
    batch = Batches(model, noise_split(list(model.vocabulary.seen), pictures, model.resize)).load(
        np.arange(pictures), 1
    )
    with fake_cuda():
        batch, model = batch_on_cuda(batch), to_cuda(model).train()
        with kept_bytes() as first, autocast(CUDA, torch.bfloat16):
            model(batch)  # which lays out the prompts, and rounds the weights
        with Tally() as tally:
            with kept_bytes() as kept, autocast(CUDA, torch.bfloat16):
                loss = model(batch)["loss"]
            backward(loss)
    backbone: Any = model.backbone
    frozen = {tensor.untyped_storage(): tensor.nbytes for tensor in backbone.modules.state_dict().values()}
    trained = {parameter.untyped_storage(): ADAM_COPIES * parameter.nbytes for parameter in model.parameters()}
    lasting = {storage: size for storage, size in kept.items() if storage in first} | frozen | trained
    return StepCounts(
        operations=tally.operations.total(),
        kernels=tally.kernels,
        waits=len(tally.waits),
        kept_gb=sum(size for storage, size in kept.items() if storage not in lasting) / 1e9,
        weights_gb=sum(lasting.values()) / 1e9,
        gflops={str(dtype): flops / 1e9 for dtype, flops in tally.flops.items()},
    )


def main(data: str = "mit-states", backbone: str | None = None) -> None:
    """Count a step of 64 pictures with the prompt budget of a 24 GB GPU. None is ViT-L/14 with random weights."""
    settings = Setting(None, backbone, 1, 1, CPU).settings("eva", LARGE)
    settings = settings.replace({"train.precision": "bfloat16", "train.prompt_memory": GPU_GIGABYTES / 3})
    print(count_step(build_model(settings, vocabulary_of_size(*SIZES[data]), CPU)))


if __name__ == "__main__":
    tyro.cli(main)
