"""Cross-modal traction: each prompt attends to a picture's tokens, and moves a little towards what it finds."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.layers.attention import Attention, feed_forward

FIRST_STRENGTH = 0.1


class Context(NamedTuple):
    """The keys and values of a batch's tokens, for one layer. Each is [batch, tokens, width]."""

    keys: Tensor
    values: Tensor


class TractionLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, bias=False)
        self.feed_forward = feed_forward(width, dropout)
        self.dropout = nn.Dropout(dropout)

    def forward(self, prompts: Tensor, context: Context) -> Tensor:
        attention = self.attention
        attended = attention.attend(attention.query(prompts), context.keys, context.values)
        prompts = prompts + self.dropout(attention.out(attended))
        output: Tensor = prompts + self.dropout(self.feed_forward(prompts))
        return output


class Traction(nn.Module):
    """Prompts never attend to one another, so they can go in chunks that share the pictures' contexts."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(TractionLayer(width, dropout) for _ in range(layers))
        self.strength = nn.Parameter(torch.full((width,), FIRST_STRENGTH))  # lambda

    def contexts(self, tokens: Tensor) -> list[Context]:
        normed = self.norm(tokens)
        attentions = (layer.attention for layer in self.layers if isinstance(layer, TractionLayer))
        return [Context(attention.key(normed), attention.value(normed)) for attention in attentions]

    def forward(self, texts: Tensor, contexts: list[Context]) -> Tensor:
        """Each picture's own unit vector for each of the texts [prompts, width]: [batch, prompts, width]."""
        attended = texts.view(-1, *texts.shape[-2:])  # a batch of one, which the first attention broadcasts
        for layer, context in zip(self.layers, contexts, strict=True):
            attended = layer(attended, context)
        return F.normalize(texts + self.strength * attended, dim=2)
