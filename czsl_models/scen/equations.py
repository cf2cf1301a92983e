"""SCEN's losses. Each gives one value for each anchor, so that an anchor with no companion can be masked."""

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.scen.config import ScenConfig


def contrastive_loss(anchor: Tensor, positive: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """InfoNCE on unit vectors (eq. 5, 6). `negatives` is [batch, K, width], and the others [batch, width]."""
    others = F.normalize(torch.cat([positive[:, None], negatives], dim=1).float(), dim=-1)
    logits = (F.normalize(anchor.float(), dim=-1)[:, None] * others).sum(-1) / temperature  # [batch, 1 + K]
    return -logits.log_softmax(1)[:, 0]


def discriminator_loss(real_logits: Tensor, virtual_logits: Tensor) -> Tensor:
    """`-log D(x) - log(1 - D(G))`: the discriminator's side of eq. 9."""
    return F.softplus(-real_logits.float()) + F.softplus(virtual_logits.float())


def generator_loss(virtual_logits: Tensor) -> Tensor:
    """`-log D(G)`. Eq. 9 has `log(1 - D(G))`, whose gradient vanishes just when the generator is poor."""
    return F.softplus(-virtual_logits.float())


def total_loss(parts: dict[str, Tensor], config: ScenConfig) -> Tensor:
    """The objective (eq. 8, 11, 12). An ablation leaves its parts out, and always keeps the classifiers'."""
    siamese = parts["classification"]
    if config.contrastive:
        siamese = siamese + parts["state_contrastive"] + parts["object_contrastive"]
    loss = config.contrastive_weight * siamese
    if config.transition:
        loss = loss + config.transition_weight * (parts["generator"] + parts["reclassification"])
    return loss
