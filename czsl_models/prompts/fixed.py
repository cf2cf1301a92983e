"""Prompts of real words, which training does not change."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.blocks import Adapters
from czsl_models.backbones.towers import Backbone, WholeModel
from czsl_models.core.distributed import SharedDropout
from czsl_models.core.encoding import network_identity
from czsl_models.core.inputs import ROWS_AT_ONCE, Inputs, as_tensor
from czsl_models.core.model import Primitives
from czsl_models.core.settings import TrainConfig
from czsl_models.data.dataset import Pair, Vocabulary, prompt_text
from czsl_models.data.store import StoreTable
from czsl_models.prompts.encoder import PaddedPrompts, Prompt, PromptEncoder

PREFIX = "a photo of"


def pair_texts(vocabulary: Vocabulary, pairs: Sequence[Pair]) -> list[str]:
    return [f"{prompt_text(vocabulary.states[state])} {prompt_text(vocabulary.objects[obj])}" for state, obj in pairs]


def encode_texts(backbone: Backbone, texts: Sequence[str], gigabytes: float | None, prefix: str = PREFIX) -> Tensor:
    """The frozen features of "PREFIX TEXT". They are cached on disk, unless a prefix tree makes them cheap."""
    prompts = _as_prompts(backbone, prefix, texts)
    if isinstance(backbone.network, WholeModel) or backbone.text.padding is not None:
        return as_tensor(_stored_features(backbone, prompts)).to(backbone.extractor.device)
    return PromptEncoder(prompts, backbone.text, gigabytes)(backbone.text.words)


def unit_text_features(backbone: Backbone, texts: Sequence[str], train: TrainConfig) -> Tensor:
    """The frozen features of "a photo of TEXT", as float32 unit vectors: [texts, width]."""
    return F.normalize(encode_texts(backbone, texts, train.prompt_memory).float())


class FixedTexts:
    """Texts that are encoded in every step, by a tower whose top blocks may have adapters."""

    def __init__(
        self, backbone: Backbone, texts: Sequence[str], prefix: str, adapters: Adapters, train: TrainConfig
    ) -> None:
        self._tower = backbone.text
        self._adapters = adapters
        self._frozen: Tensor | None = None  # the features, if there is no adapter to change them
        if not adapters:
            with torch.no_grad(), torch.autocast(self._tower.words.device.type, enabled=False):
                self._frozen = encode_texts(backbone, texts, train.prompt_memory, prefix)
            return
        self._encoder = PromptEncoder(_as_prompts(backbone, prefix, texts), self._tower, train.prompt_memory)
        self._lower = self._encoder.packed.beneath_adapters(backbone, adapters, train.token_cache)

    def __call__(self) -> Tensor:
        """The texts' features: [texts, width]."""
        if self._frozen is not None:
            return self._frozen
        return self._encoder(self._tower.words, self._adapters, self._lower)


class NameVectors(nn.Module):
    """A learned vector for each state and each object, which is added to the unit feature of a text that names it."""

    def __init__(self, vocabulary: Vocabulary, width: int, dropout: float) -> None:
        super().__init__()
        self.states = nn.Parameter(torch.zeros(len(vocabulary.states), width))
        self.objects = nn.Parameter(torch.zeros(len(vocabulary.objects), width))
        self.dropout = SharedDropout(dropout)

    def forward(self, texts: Tensor, owners: Primitives) -> Tensor:
        """Add the vectors to `texts`: the features of the pairs in `owners`, then optionally of all names."""
        names = self.dropout(torch.cat([self.states, self.objects]))
        vectors = torch.cat([names[owners.states] + names[len(self.states) + owners.objects], names])
        return F.normalize(texts + vectors[: len(texts)])


def _as_prompts(backbone: Backbone, prefix: str, texts: Sequence[str]) -> list[Prompt]:
    """Tokenize "PREFIX TEXT" for each text, cut to the tower's context length."""
    sentences = [f"{prefix} {text}".strip() for text in texts]
    if isinstance(backbone.network, WholeModel):
        return list(map(tuple, backbone.network.tokenize(sentences).tolist()))
    tokenizer = backbone.tokenizer
    start = [] if tokenizer.start is None else [tokenizer.start]
    room = len(backbone.text.positions) - len(start) - 1
    return [(*start, *tokenizer.encode_opening(sentence)[:room], tokenizer.end) for sentence in sentences]


def _stored_features(backbone: Backbone, prompts: Sequence[Prompt]) -> Inputs:
    table = StoreTable.of(backbone.name, "prompts", network_identity(backbone.info))
    by_key = {str(prompt): prompt for prompt in prompts}

    def compute(keys: Sequence[str]) -> np.ndarray:
        return _encode(backbone, [by_key[key] for key in keys])

    try:
        return table.computed(list(map(str, prompts)), compute, "Encoding prompts")
    except OSError as error:  # a served model may have no disk to write to
        logging.getLogger(__name__).warning(f"the prompts are encoded each time, since they cannot be cached: {error}")
        return _encode(backbone, prompts)


@torch.no_grad()
def _encode(backbone: Backbone, prompts: Sequence[Prompt]) -> np.ndarray:
    """Encode in float32, and without the other workers, which may have found these prompts in the cache."""
    device = backbone.extractor.device
    with torch.autocast(device.type, enabled=False):
        if isinstance(backbone.network, WholeModel):
            tokens = torch.tensor(prompts, device=device)
            features = torch.cat(list(map(backbone.network.encode_tokens, tokens.split(ROWS_AT_ONCE))))
        else:
            features = PaddedPrompts.pack(prompts, backbone.text).encode(backbone.text, backbone.text.words)
    return features.float().cpu().numpy()
