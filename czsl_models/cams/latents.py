"""CAMS's latent tokens: how they read the image tower, and how a branch makes one feature of them."""

import math

import torch
from torch import Tensor, nn

from czsl_models.cams.config import CamsConfig
from czsl_models.layers.attention import Attention, TransformerLayer, feed_forward

BRANCH_HEADS = 8


class GatedCrossAttention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)  # shared by the latents and the picture's tokens
        self.attention = Attention(width, dropout=dropout, bias=False)
        self.query_gate = nn.Linear(width, width)
        self.value_gate = nn.Linear(width, width)
        self.feed_forward = feed_forward(width, dropout)

    def forward(self, latents: Tensor, tokens: Tensor) -> Tensor:
        """The latents [batch or 1, latents, width] after they have read the tokens [batch, tokens, width]."""
        attention = self.attention
        normed = self.norm(tokens)
        queries = attention.query(self.norm(latents))
        attended = attention.attend(queries, attention.key(normed), attention.value(normed))
        gate = torch.sigmoid(self.query_gate(queries) * self.value_gate(attended))
        latents = latents + attention.out(gate * attended)
        output: Tensor = latents + self.feed_forward(latents)
        return output


class Branch(nn.Module):
    def __init__(self, width: int, feature_width: int, config: CamsConfig) -> None:
        super().__init__()
        attention = Attention(width, math.gcd(width, BRANCH_HEADS), config.layer_dropout)
        self.layer = TransformerLayer(attention, config.layer_dropout)
        self.projection = nn.Parameter(torch.randn(width, feature_width) / math.sqrt(width))
        self.dropout = nn.Dropout(config.branch_dropout)

    def forward(self, latents: Tensor, shared_norm: nn.Module) -> Tensor:
        """Pool the latents into this branch's image feature: [batch, feature width]."""
        feature: Tensor = self.dropout(shared_norm(self.layer(latents).mean(1)) @ self.projection)
        return feature
