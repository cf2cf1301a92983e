"""Prompts of real words, which training does not change."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.blocks import Adapters
from czsl_models.backbones.towers import Backbone, WholeModel
from czsl_models.core.model import Primitives
from czsl_models.core.settings import TrainConfig
from czsl_models.data.cache import cache_folder
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.io.progress import progress
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.learned import prompt_text
from czsl_models.prompts.packed import PaddedPrompts, Prompt

PREFIX = "a photo of"
TEXTS_AT_ONCE = 32


def pair_texts(vocabulary: Vocabulary, pairs: Sequence[Pair]) -> list[str]:
    return [f"{prompt_text(vocabulary.states[state])} {prompt_text(vocabulary.objects[obj])}" for state, obj in pairs]


def encode_texts(backbone: Backbone, texts: Sequence[str], gigabytes: float | None, prefix: str = PREFIX) -> Tensor:
    """The frozen features of "PREFIX TEXT". Where no prefix tree makes them cheap, they are kept in the cache."""
    sentences = _sentences(prefix, texts)
    if isinstance(backbone.network, WholeModel) or backbone.text.padding is not None:
        return _from_cache(backbone, sentences)
    return PromptEncoder(_as_prompts(backbone, sentences), backbone.text, gigabytes)(backbone.text.words)


class FixedTexts:
    """Some texts, to be encoded again and again by a tower whose top blocks may have adapters."""

    def __init__(
        self, backbone: Backbone, texts: Sequence[str], prefix: str, adapters: Adapters, train: TrainConfig
    ) -> None:
        self._tower, self._adapters, self._frozen = backbone.text, adapters, None
        if not adapters:
            with torch.no_grad(), torch.autocast(self._tower.words.device.type, enabled=False):
                self._frozen = encode_texts(backbone, texts, train.prompt_memory, prefix)
            return
        self._encoder = PromptEncoder(
            _as_prompts(backbone, _sentences(prefix, texts)), self._tower, train.prompt_memory
        )
        self._lower = self._encoder.packed.beneath_adapters(self._tower, adapters, backbone.info, train.token_cache)

    def __call__(self) -> Tensor:
        return self._encoder(self._tower.words, self._adapters, self._lower) if self._frozen is None else self._frozen


class NameVectors(nn.Module):
    """A learned vector for each state and each object, which is added to the unit feature of a text that names it."""

    def __init__(self, vocabulary: Vocabulary, width: int, dropout: float) -> None:
        super().__init__()
        self.states = nn.Parameter(torch.zeros(len(vocabulary.states), width))
        self.objects = nn.Parameter(torch.zeros(len(vocabulary.objects), width))
        self.dropout = nn.Dropout(dropout)

    def forward(self, texts: Tensor, owners: Primitives) -> Tensor:
        """`texts` are those of the pairs in `owners`, and then perhaps those of all states and all objects."""
        states, objects = self.dropout(self.states), self.dropout(self.objects)
        vectors = torch.cat([states[owners.states] + objects[owners.objects], states, objects])
        return F.normalize(texts + vectors[: len(texts)])


def _sentences(prefix: str, texts: Sequence[str]) -> list[str]:
    return [f"{prefix} {text}".strip() for text in texts]


def _as_prompts(backbone: Backbone, sentences: Sequence[str]) -> list[Prompt]:
    """Cut to the tower's context."""
    tokenizer = backbone.tokenizer
    start = [] if tokenizer.start is None else [tokenizer.start]
    room = len(backbone.text.positions) - len(start) - 1
    return [(*start, *tokenizer.encode_opening(each)[:room], tokenizer.end) for each in sentences]


def _from_cache(backbone: Backbone, sentences: Sequence[str]) -> Tensor:
    """One table for each backbone, with a row for each sentence, so that worlds and data sets share what they can."""
    device, info = backbone.extractor.device, backbone.info
    with (
        cache_folder("prompts", f"{info.fingerprint}-{info.architecture}-{device.type}") as folder,
        closing(sqlite3.connect(folder / "features.db")) as table,
    ):
        table.execute("create table if not exists features (sentence text primary key, feature blob)")
        query = "select feature from features where sentence = ?"
        found = {each: row[0] for each in sentences if (row := table.execute(query, [each]).fetchone())}
        missing = [each for each in dict.fromkeys(sentences) if each not in found]
        with progress("Encoding prompts", len(missing)) as advance:
            for start in range(0, len(missing), TEXTS_AT_ONCE):
                part = missing[start : start + TEXTS_AT_ONCE]
                new = dict(zip(part, map(np.ndarray.tobytes, _encode(backbone, part)), strict=True))
                with table:
                    table.executemany("insert into features values (?, ?)", new.items())
                found |= new
                advance(len(part))
    return torch.tensor(np.stack([np.frombuffer(found[each], np.float32) for each in sentences]), device=device)


@torch.no_grad()
def _encode(backbone: Backbone, sentences: Sequence[str]) -> np.ndarray:
    """In float32 even within a training step, and by this worker alone, since it holds the cache's lock."""
    with torch.autocast(backbone.extractor.device.type, enabled=False):
        if isinstance(backbone.network, WholeModel):
            features = backbone.network.encode_texts(sentences)
        else:
            features = PaddedPrompts.pack(_as_prompts(backbone, sentences), backbone.text).encode(
                backbone.text, backbone.text.words
            )
    return features.float().cpu().numpy()
