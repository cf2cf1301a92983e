"""Telling one pretrained network from another, for caches and saved models."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn


def fingerprint(*weights: Mapping[str, Tensor]) -> str:
    return digest_of_tensors(tensors[name] for tensors in weights for name in sorted(tensors))


def digest_of_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def architecture(*networks: nn.Module) -> str:
    """A digest of the options that affect the networks' outputs but are not in their weights."""
    facts = [sorted({fact for module in network.modules() for fact in _facts(module)}) for network in networks]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _facts(module: nn.Module) -> Iterator[str]:
    """Describe a module's options. An activation is identified by its output, since libraries rename classes."""
    if re.search("elu|silu|swish", type(module).__name__, re.IGNORECASE) and not list(module.parameters()):
        yield f"{module(torch.ones(1)).item():.4f}"
    for name in ("num_heads", "eps", "pool_type", "text_pool_type"):
        if hasattr(module, name):
            yield f"{name} {getattr(module, name)}"
    if getattr(module, "attn_mask", None) is not None:
        yield "causal"
