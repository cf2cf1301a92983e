"""Prompts of real words, for the frozen text tower."""

from collections.abc import Sequence

from torch import Tensor

from czsl_models.backbones.towers import Backbone
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.learned import prompt_text


def pair_texts(vocabulary: Vocabulary, pairs: Sequence[Pair]) -> list[str]:
    return [f"{prompt_text(vocabulary.states[state])} {prompt_text(vocabulary.objects[obj])}" for state, obj in pairs]


def encode_texts(backbone: Backbone, texts: Sequence[str], gigabytes: float | None) -> Tensor:
    """The features of "a photo of TEXT", cut to the tower's context."""
    tower, tokenizer = backbone.text, backbone.tokenizer
    pieces = (tokenizer.encode(f"a photo of {text}")[: len(tower.positions) - 2] for text in texts)
    prompts = [(tokenizer.start, *words, tokenizer.end) for words in pieces]
    return PromptEncoder(prompts, tower, gigabytes)(tower.words)
