"""Learned prompts: a prefix, and one token for each state and each object."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from czsl_models.backbones.towers import Backbone
from czsl_models.core.dropout import SharedDropout
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, Vocabulary, prompt_text
from czsl_models.errors import InputError
from czsl_models.prompts.packed import Prompt

START, END = 0, 1  # their rows in the table


def check_prefix(backbone: Backbone, prefix: str, padding: int = 0) -> None:
    """Refuse a prefix that leaves no room for a state, an object, and the start and end tokens."""
    tokens, context = len(backbone.tokenizer.encode_opening(prefix)), len(backbone.text.positions)
    if tokens + 3 + padding + (backbone.tokenizer.start is not None) > context:
        raise InputError(
            f"the prefix has {tokens} tokens, too many for a backbone that reads {context}. Shorten --model.prefix."
        )


class SoftPrompts(nn.Module):
    """A table of token embeddings, in the order start, end, prefix, states, objects; and prompts made of its rows."""

    def __init__(
        self, backbone: Backbone, vocabulary: Vocabulary, prefix: str, dropout: float, shared_prefix: bool = True
    ) -> None:
        """Unless the prefix is shared, the prompts of pairs, of states and of objects each learn their own."""
        super().__init__()
        check_prefix(backbone, prefix)
        words, tokenizer = backbone.text.words, backbone.tokenizer

        def mean_pieces(names: Sequence[str]) -> Tensor:
            return torch.stack(
                [words[tokenizer.encode(prompt_text(name)) or [tokenizer.end]].mean(0) for name in names]
            )

        self.ends = nn.Buffer(words[[tokenizer.start or 0, tokenizer.end]], persistent=False)
        start = () if tokenizer.start is None else (START,)
        pieces = tokenizer.encode_opening(prefix)
        self.prefix = nn.Parameter(words[pieces * (1 if shared_prefix else 3)])
        firsts = [2 + (0 if shared_prefix else kind * len(pieces)) for kind in range(3)]
        self._of_pair, self._of_state, self._of_object = ((*start, *range(n, n + len(pieces))) for n in firsts)
        self.states = nn.Parameter(mean_pieces(vocabulary.states))
        self.objects = nn.Parameter(mean_pieces(vocabulary.objects))
        self.dropout = SharedDropout(dropout)
        self._first_state = 2 + len(self.prefix)
        self._first_object = self._first_state + len(self.states)
        self.rows = self._first_object + len(self.objects)

    def table(self) -> Tensor:
        return torch.cat([self.ends, self.prefix, self.dropout(torch.cat([self.states, self.objects]))])

    def of_pairs(self, pairs: Sequence[Pair]) -> list[Prompt]:
        return [(*self._of_pair, self._first_state + state, self._first_object + obj, END) for state, obj in pairs]

    def of_states(self) -> list[Prompt]:
        return [(*self._of_state, self._first_state + state, END) for state in range(len(self.states))]

    def of_objects(self) -> list[Prompt]:
        return [(*self._of_object, self._first_object + obj, END) for obj in range(len(self.objects))]

    def kinds(self, tokens: Tensor) -> Primitives:
        """Which of some rows of the table are states, and which are objects."""
        objects = tokens >= self._first_object
        return Primitives((tokens >= self._first_state) & ~objects, objects)
