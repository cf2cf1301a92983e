"""EVA's alignments, losses and inference, as functions of features. All features are unit vectors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.eva.config import EvaConfig
from czsl_models.evaluation.ranking import rows_in_cache

LOG_UNDERFLOW = -68.0  # if one term's log is above this, terms that underflow in float32 cannot change the sum


def pair_loss(logits: Tensor, pairs: Tensor) -> Tensor:
    """Cross-entropy over the seen pairs (eq. 5, 6)."""
    return F.cross_entropy(logits, pairs)


def primitive_log_probs(logits: Tensor, owners: Tensor, count: int, log_tau: Tensor, literal: bool) -> Tensor:
    """Text-to-image alignment (eq. 7, 8): a state or object is as likely as the best of its pairs.

    `logits` is [batch, pairs], and `owners` [pairs] gives each pair's state or object. Returns [batch, count], with
    minus infinity for one that is in no pair. The paper's literal form `tau * max p` is not normalised, so its loss
    falls for ever as tau grows; the default is a softmax of tau times the best logit.
    """
    values = logits.log_softmax(1) if literal else logits * log_tau.exp()
    impossible = values.new_full((values.shape[0], count), -math.inf)
    best = impossible.scatter_reduce(1, owners.expand_as(values), values, "amax")
    return best + log_tau if literal else best.log_softmax(1)


def primitive_loss(log_probs: Tensor, labels: Tensor) -> Tensor:
    """The state or the object loss of text-to-image alignment (eq. 9, 10)."""
    return F.nll_loss(log_probs, labels)


def select_variant(variants: Tensor, label_text: Tensor, image: Tensor, config: EvaConfig) -> Tensor:
    """Pick from each picture's variants [batch, experts, width] the nearest to its label and image (eq. 12-14)."""
    if config.inter_modal and config.intra_modal:
        target = label_text + config.affinity_weight * image
    else:
        target = label_text if config.inter_modal else image
    best = torch.einsum("bed,bd->be", variants, target).argmax(1)
    return variants.take_along_dim(best[:, None, None], dim=1)[:, 0]  # [batch, width]


def variant_loss(variant: Tensor, texts: Tensor, labels: Tensor, logit_scale: float) -> Tensor:
    """Image-to-text alignment: the chosen variant against every state's or object's text (eq. 15-18)."""
    return F.cross_entropy(logit_scale * variant @ texts.T, labels)


def total_loss(parts: dict[str, Tensor], config: EvaConfig) -> Tensor:
    """The objective (eq. 19). An ablation leaves its parts out."""
    loss = parts["pair"]
    if config.text_to_image:
        loss = loss + config.primitive_weight * (parts["state"] + parts["object"])
    if config.uses_variants:
        loss = loss + config.variant_weight * (parts["state_variant"] + parts["object_variant"])
    return loss


def fuse(logits: Tensor, log_probs: Primitives, owners: Primitives, weight: float) -> Tensor:
    """The log of `p_c + beta (p_s + p_o)` for each candidate (eq. 20): [batch, pairs]."""
    primitives = torch.logaddexp(log_probs.states[:, owners.states], log_probs.objects[:, owners.objects])
    return torch.logaddexp(logits.log_softmax(1), math.log(weight) + primitives)


@torch.no_grad()
def fuse_grid(logits: Tensor, log_tau: Tensor, weight: float) -> Tensor:
    """Eq. 7, 8 and 20 for the whole grid [batch, states, objects]. The logits are overwritten.

    The grid needs no gathering. The sum is taken of the probabilities themselves, unless they would underflow.
    """
    if torch.compiler.is_exporting():  # a graph can neither loop over the batch nor branch on its values
        return _fuse_logs(logits, _grid_primitives(logits, log_tau, weight))
    if not logits.is_cpu:  # the branch below would wait for the GPU
        return _fuse_logs(logits, _grid_primitives(logits, log_tau, weight), out=logits)
    for part in logits.split(rows_in_cache(logits)):
        logs = _grid_primitives(part, log_tau, weight)
        if torch.maximum(logs.states.amin(1), logs.objects.amin(2)).min() > LOG_UNDERFLOW:
            pairs = part.flatten(1).softmax(1).view_as(part)
            torch.log(pairs.add_(logs.states.exp()).add_(logs.objects.exp()), out=part)
        else:
            _fuse_logs(part, logs, out=part)
    return logits


def _grid_primitives(logits: Tensor, log_tau: Tensor, weight: float) -> Primitives:
    """The logs of `beta p_s` [batch, states, 1] and of `beta p_o` [batch, 1, objects]."""
    return Primitives(
        (logits.amax(2, keepdim=True) * log_tau[0].exp()).log_softmax(1) + math.log(weight),
        (logits.amax(1, keepdim=True) * log_tau[1].exp()).log_softmax(2) + math.log(weight),
    )


def _fuse_logs(logits: Tensor, logs: Primitives, out: Tensor | None = None) -> Tensor:
    log_pairs = logits.flatten(1).log_softmax(1).view_as(logits)
    return torch.logaddexp(log_pairs, torch.logaddexp(logs.states, logs.objects), out=out)
