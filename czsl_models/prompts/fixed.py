"""Prompts of real words, for the frozen text tower."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from czsl_models.backbones.towers import Backbone, WholeModel
from czsl_models.data.cache import cache_folder
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.io.progress import progress
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.learned import prompt_text
from czsl_models.prompts.padded import PaddedPrompts
from czsl_models.prompts.prefix_tree import Prompt

TEXTS_AT_ONCE = 32


def pair_texts(vocabulary: Vocabulary, pairs: Sequence[Pair]) -> list[str]:
    return [f"{prompt_text(vocabulary.states[state])} {prompt_text(vocabulary.objects[obj])}" for state, obj in pairs]


def encode_texts(backbone: Backbone, texts: Sequence[str], gigabytes: float | None) -> Tensor:
    """The features of "a photo of TEXT". Where no prefix tree makes them cheap, they are kept in the cache."""
    sentences = [f"a photo of {text}" for text in texts]
    if isinstance(backbone.network, WholeModel) or backbone.text.padding is not None:
        return _from_cache(backbone, sentences)
    return PromptEncoder(_as_prompts(backbone, sentences), backbone.text, gigabytes)(backbone.text.words)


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
