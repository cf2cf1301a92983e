"""Learned prompts: a shared prefix, and one token for each state and each object."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from czsl_models.backbones.towers import Backbone
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, Vocabulary, prompt_text
from czsl_models.errors import InputError
from czsl_models.prompts.packed import Prompt


def check_prefix(backbone: Backbone, prefix: str) -> None:
    """It must leave room for a state, an object, and the prompt's start and end."""
    tokens, context = len(backbone.tokenizer.encode_opening(prefix)), len(backbone.text.positions)
    if tokens + 3 + (backbone.tokenizer.start is not None) > context:
        raise InputError(
            f"the prefix has {tokens} tokens, too many for a backbone that reads {context}. Shorten --model.prefix."
        )


class SoftPrompts(nn.Module):
    """A table of token embeddings, in the order start, end, prefix, states, objects; and prompts made of its rows."""

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, prefix: str, dropout: float) -> None:
        super().__init__()
        check_prefix(backbone, prefix)
        words, tokenizer = backbone.text.words, backbone.tokenizer

        def mean_pieces(names: Sequence[str]) -> Tensor:
            return torch.stack(
                [words[tokenizer.encode(prompt_text(name)) or [tokenizer.end]].mean(0) for name in names]
            )

        self.ends = nn.Buffer(words[[tokenizer.start or 0, tokenizer.end]], persistent=False)
        self._start = () if tokenizer.start is None else (0,)
        self.prefix = nn.Parameter(words[tokenizer.encode_opening(prefix)])
        self.states = nn.Parameter(mean_pieces(vocabulary.states))
        self.objects = nn.Parameter(mean_pieces(vocabulary.objects))
        self.dropout = nn.Dropout(dropout)
        self._first_state = 2 + len(self.prefix)
        self._first_object = self._first_state + len(self.states)

    def table(self) -> Tensor:
        return torch.cat([self.ends, self.prefix, self.dropout(self.states), self.dropout(self.objects)])

    def of_pairs(self, pairs: Sequence[Pair]) -> list[Prompt]:
        return [self._prompt(self._first_state + state, self._first_object + obj) for state, obj in pairs]

    def of_states(self) -> list[Prompt]:
        return [self._prompt(self._first_state + state) for state in range(len(self.states))]

    def of_objects(self) -> list[Prompt]:
        return [self._prompt(self._first_object + obj) for obj in range(len(self.objects))]

    def kinds(self, tokens: Tensor) -> Primitives:
        """Which of some rows of the table are states, and which are objects."""
        objects = tokens >= self._first_object
        return Primitives((tokens >= self._first_state) & ~objects, objects)

    def _prompt(self, *names: int) -> Prompt:
        return (*self._start, *range(2, self._first_state), *names, 1)
