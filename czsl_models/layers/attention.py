"""Attention and feed-forward layers that are trained from the start. Tokens are [batch, tokens, width]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.products import QuickGELU

HEAD_WIDTH = 64
ALL_TOKENS = slice(None)


class Attention(nn.Module):
    """Multi-head attention. Tokens that all pictures share may have a batch of one, and are projected once."""

    def __init__(self, width: int, heads: int | None = None, dropout: float = 0, bias: bool = True) -> None:
        """Heads are 64 wide by default. `dropout` acts on the attention weights. `out` always has a bias.

        The initial weights follow the authors' code: `nn.MultiheadAttention`'s with `bias`, and `nn.Linear`'s without.
        """
        super().__init__()
        self.heads = heads or (1 if width % HEAD_WIDTH else width // HEAD_WIDTH)
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias)
        self.value = nn.Linear(width, width, bias)
        self.out = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        if bias:
            self._initialise_as_torch_does()

    def _initialise_as_torch_does(self) -> None:
        """As `nn.MultiheadAttention`: one Xavier matrix for the three projections, and biases of zero."""
        width = self.out.in_features
        weights = nn.init.xavier_uniform_(torch.empty(3 * width, width)).chunk(3)
        for projection, weight in zip((self.query, self.key, self.value), weights, strict=True):
            projection.load_state_dict({"weight": weight, "bias": torch.zeros(width)})
        nn.init.zeros_(self.out.bias)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        output: Tensor = self.out(self.attend(self.query(tokens), self.key(context), self.value(context)))
        return output

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attend between tokens that are already projected. The heads are joined, but `out` is not applied."""
        (batch,) = torch.broadcast_shapes(queries.shape[:1], keys.shape[:1])
        queries, keys, values = (
            torch.unflatten(tokens.expand(batch, -1, -1), 2, (self.heads, -1)).transpose(1, 2)
            for tokens in (queries, keys, values)
        )  # [batch, heads, tokens, head width]
        dropout = self.dropout.p if self.training else 0.0
        attended = F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout)
        return attended.transpose(1, 2).flatten(2)


def feed_forward(width: int, dropout: float = 0) -> nn.Sequential:
    """A pre-norm feed-forward network whose hidden layer is four times as wide."""
    widen = nn.Linear(width, 4 * width)
    narrow = nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), widen, QuickGELU(), nn.Dropout(dropout), narrow)


class TransformerLayer(nn.Module):
    """Pre-norm self-attention with no mask, and a feed-forward network."""

    def __init__(self, attention: Attention, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(attention.out.in_features)
        self.attention = attention
        self.feed_forward = feed_forward(attention.out.in_features, dropout)

    def forward(self, tokens: Tensor, read: slice = ALL_TOKENS) -> Tensor:
        """Only the tokens that are `read` are computed."""
        normed = self.norm(tokens)
        attended = tokens[:, read] + self.attention(normed[:, read], normed)
        output: Tensor = attended + self.feed_forward(attended)
        return output
