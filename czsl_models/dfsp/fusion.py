"""DFSP's decomposition of the pairs' prompts, and their fusion into a picture's tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.core.distributed import SharedDropout
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Vocabulary
from czsl_models.layers.attention import Attention, TransformerLayer, feed_forward

CLASS_TOKEN = slice(0, 1)


def sums_by_name(values: Tensor, owners: Primitives, vocabulary: Vocabulary) -> Tensor:
    """Sum the pairs' values for each state, and then for each object: [states + objects, ...]."""
    states, objects = len(vocabulary.states), len(vocabulary.objects)
    sums = values.new_zeros(states + objects, *values.shape[1:])
    return sums.index_add(0, owners.states, values).index_add(0, states + owners.objects, values)


def primitive_loss(logits: Tensor, owners: Tensor, count: int, labels: Tensor) -> Tensor:
    """A state's or an object's logit is the mean over its pairs. One that is in no pair cannot be chosen."""
    impossible = logits.new_full((len(logits), count), -math.inf)
    means = impossible.scatter_reduce(1, owners.expand_as(logits), logits, "mean", include_self=False)
    return F.cross_entropy(means, labels)


class Memory(nn.Module):
    """Maps the decomposed prompts [names, positions, text width] to as many tokens as a picture has."""

    def __init__(self, prompt_tokens: int, text_width: int, image_tokens: int, image_width: int, dropout: float):
        super().__init__()
        self.channels = nn.Linear(text_width, image_width)
        self.tokens = nn.Linear(prompt_tokens, image_tokens)
        self.dropout = SharedDropout(dropout)

    def forward(self, decomposed: Tensor) -> Tensor:
        """Returns [image tokens, image width], which is the same for every picture."""
        by_position = self.channels(decomposed).transpose(0, 1).flatten(0, 1)
        memory: Tensor = self.dropout(self.tokens(by_position.T).T)
        return memory


class ImageFusion(nn.Module):
    """A picture's tokens attend to the memory, and then to each other."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(width)
        self.memory_norm = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.feed_forward = feed_forward(width)
        self.self_attention = TransformerLayer(Attention(width), dropout)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        """Returns the fused class token: [batch, width]."""
        tokens = tokens + self.attention(self.token_norm(tokens), self.memory_norm(memory)[None])
        tokens = tokens + self.feed_forward(tokens)
        return torch.squeeze(self.self_attention(tokens, CLASS_TOKEN), 1)
