"""Learned prompts: a prefix, and one token for each state and each object."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from czsl_models.backbones.towers import Backbone
from czsl_models.core.distributed import SharedDropout
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, Vocabulary, prompt_text
from czsl_models.errors import InputError
from czsl_models.prompts.encoder import Prompt

START, END, FIRST_PREFIX = range(3)  # rows of the table


def check_prefix(backbone: Backbone, prefix: str, padding: int = 0) -> None:
    """Refuse a prefix that leaves no room for a state, an object, and the start and end tokens."""
    tokens = len(backbone.tokenizer.encode_opening(prefix))
    context = len(backbone.text.positions)
    other_tokens = 3 if backbone.tokenizer.start is None else 4
    if tokens + other_tokens + padding > context:
        raise InputError(
            f"the prefix has {tokens} tokens, too many for a backbone that reads {context}. Shorten --model.prefix."
        )


class SoftPrompts(nn.Module):
    """A table of token embeddings, in the order start, end, prefix, states, objects; and prompts made of its rows.

    Args:
        backbone: Its tokenizer and word embeddings give the tokens' starting values.
        vocabulary: Each of its states and objects gets one learned token.
        prefix: The words that the learned prefix starts from, such as "a photo of".
        dropout: The dropout on the tokens of the states and objects.
        shared_prefix: If false, the prompts of pairs, of states and of objects each learn a prefix of their own.

    Raises:
        InputError: The prefix is too long for the text tower.
    """

    def __init__(
        self, backbone: Backbone, vocabulary: Vocabulary, prefix: str, dropout: float, shared_prefix: bool = True
    ) -> None:
        super().__init__()
        check_prefix(backbone, prefix)
        words = backbone.text.words
        tokenizer = backbone.tokenizer

        def mean_pieces(names: Sequence[str]) -> Tensor:
            spellings = [tokenizer.encode(prompt_text(name)) or [tokenizer.end] for name in names]
            return torch.stack([words[spelling].mean(0) for spelling in spellings])

        self.ends = nn.Buffer(words[[tokenizer.start or 0, tokenizer.end]], persistent=False)
        start = () if tokenizer.start is None else (START,)
        pieces = tokenizer.encode_opening(prefix)
        copies = 1 if shared_prefix else 3
        self.prefix = nn.Parameter(words[pieces * copies])

        def opening(copy: int) -> Prompt:
            first = FIRST_PREFIX + copy * len(pieces)
            return (*start, *range(first, first + len(pieces)))

        self._of_pair = opening(0)
        self._of_state = opening(0 if shared_prefix else 1)
        self._of_object = opening(0 if shared_prefix else 2)
        self.states = nn.Parameter(mean_pieces(vocabulary.states))
        self.objects = nn.Parameter(mean_pieces(vocabulary.objects))
        self.dropout = SharedDropout(dropout)
        self._first_state = FIRST_PREFIX + len(self.prefix)
        self._first_object = self._first_state + len(self.states)
        self.rows = self._first_object + len(self.objects)

    def table(self) -> Tensor:
        """The token embeddings [rows, block width], with dropout in training. Pass them to a `PromptEncoder`."""
        return torch.cat([self.ends, self.prefix, self.dropout(torch.cat([self.states, self.objects]))])

    def of_pairs(self, pairs: Sequence[Pair]) -> list[Prompt]:
        """The prompt "PREFIX STATE OBJECT" for each pair.

        Args:
            pairs: Each is the position of a state and that of an object in the vocabulary.
        """
        return [(*self._of_pair, self._first_state + state, self._first_object + obj, END) for state, obj in pairs]

    def of_states(self) -> list[Prompt]:
        """The prompt "PREFIX STATE" for each state, in the vocabulary's order."""
        return [(*self._of_state, self._first_state + state, END) for state in range(len(self.states))]

    def of_objects(self) -> list[Prompt]:
        """The prompt "PREFIX OBJECT" for each object, in the vocabulary's order."""
        return [(*self._of_object, self._first_object + obj, END) for obj in range(len(self.objects))]

    def kinds(self, tokens: Tensor) -> Primitives:
        """Two masks of `tokens`, which are rows of the table: where they are states, and where they are objects."""
        objects = tokens >= self._first_object
        return Primitives((tokens >= self._first_state) & ~objects, objects)
