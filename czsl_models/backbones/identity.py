"""Telling one pretrained network from another, for caches and saved models."""

import hashlib
import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn


def fingerprint(*weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for tensors in weights:
        for name in sorted(tensors):
            digest.update(tensors[name].contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def architecture(*networks: nn.Module) -> str:
    """A digest of what changes a network's output but not its weights: activations, heads, epsilons and pooling.

    An activation is known by a value that it gives, since libraries rename their classes.
    """
    facts = []
    for module in (each for network in networks for each in network.modules()):
        if re.search("elu|silu|swish", type(module).__name__, re.IGNORECASE) and not list(module.parameters()):
            facts.append(f"{module(torch.ones(1)).item():.4f}")
        facts += [str(getattr(module, name)) for name in ("num_heads", "eps", "pool_type") if hasattr(module, name)]
    return hashlib.sha256(" ".join(sorted(set(facts))).encode()).hexdigest()[:16]
