"""Labelling listed pictures a shard at a time. One that cannot be read gets an error, and does not stop the rest."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from czsl_models.data.dataset import Origin, World
from czsl_models.data.images import MISSING, PictureError, decode_picture, is_dim, read_bytes
from czsl_models.data.listing import NamedPair
from czsl_models.data.readers.picture_list import Listed
from czsl_models.errors import RunError
from czsl_models.inference.answers import Answer
from czsl_models.inference.prediction import Predictor
from czsl_models.io.remote import ERRORS, Remote

REMOTE_READS_AT_ONCE = 16


@dataclass
class Labelled:
    path: str
    id: str | None = None
    answer: Answer | None = None
    error: str | None = None
    is_dim: bool = False


class Question(NamedTuple):
    """What is asked of each picture."""

    top: int
    candidates: World | Sequence[NamedPair] | None
    precision: float | None


class ListedShard(NamedTuple):
    number: int
    pictures: Sequence[Listed]


class LabelledShard(NamedTuple):
    number: int
    entries: list[Labelled]


@dataclass(frozen=True)
class Labeller:
    """`load` and `run` are separate steps, so that one shard can be decoded while another is labelled."""

    predictor: Predictor
    question: Question
    origin: Origin | None = None

    def load(self, shard: ListedShard) -> tuple[LabelledShard, list[np.ndarray]]:
        """Entries with no answer yet, and the pixels of those that have no error."""
        entries, pixels = read_listed(shard.pictures, self.predictor.pixels, self.origin)
        return LabelledShard(shard.number, entries), pixels

    def run(self, loaded: tuple[LabelledShard, list[np.ndarray]]) -> LabelledShard:
        shard, pixels = loaded
        answers = self.predictor.answer_pixels(pixels, *self.question)
        for entry, answer in zip((entry for entry in shard.entries if not entry.error), answers, strict=True):
            entry.answer = answer
        return shard


def read_listed(
    pictures: Sequence[Listed], resize: Callable[[Image.Image], Image.Image | np.ndarray], origin: Origin | None = None
) -> tuple[list[Labelled], list[np.ndarray]]:
    """An entry with no answer for each picture, and the resized pixels of those that have no error."""

    def read(entry: Labelled, source: Path | Remote | None) -> np.ndarray | None:
        try:
            if isinstance(source, Remote):
                content = _read_remote(source)
            else:
                content = origin(_read_local, source) if origin else _read_local(source)
            picture = decode_picture(Path(entry.path), content)
        except PictureError as error:
            entry.error = error.reason
            return None
        entry.is_dim = is_dim(content, picture)
        return np.asarray(resize(picture))

    entries = [Labelled(picture.name, picture.id) for picture in pictures]
    sources = [picture.source for picture in pictures]
    is_remote = any(isinstance(source, Remote) for source in sources)
    with ThreadPoolExecutor(REMOTE_READS_AT_ONCE if is_remote else torch.get_num_threads()) as threads:
        return entries, [pixels for pixels in threads.map(read, entries, sources) if pixels is not None]


def _read_local(path: Path | None) -> bytes:
    if not path or path.is_dir():
        raise PictureError(Path(), "no picture was found in this folder" if path else "the path is empty")
    return read_bytes(path)


def _read_remote(file: Remote) -> bytes:
    try:
        content = file.read()
    except ERRORS as error:
        if isinstance(error, ValueError) or "ACCESS_DENIED" in str(error):  # a wrong name, or one object's rights
            raise PictureError(Path(), str(error)) from None
        raise RunError(f"cannot reach {file.uri}: {error}") from None  # which is no fault of this picture
    if content is None:
        raise PictureError(Path(), MISSING)
    return content
