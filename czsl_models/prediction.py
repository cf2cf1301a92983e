"""Labelling new pictures with a saved model."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from czsl_models.core.encoding import FEATURES, compute_joined
from czsl_models.core.inputs import ROWS_AT_ONCE, as_tensor, pictures_in_a_pass
from czsl_models.core.model import Model
from czsl_models.core.precision import without_tf32
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.arrays import picture_from_array
from czsl_models.data.dataset import WORLDS, Pair, World, candidates
from czsl_models.data.images import PictureError, convert_picture, decode_picture, read_picture
from czsl_models.data.listing import NamedPair
from czsl_models.data.readers.columns import HeaderError, PictureColumns, find_columns
from czsl_models.data.readers.names import tidy
from czsl_models.data.readers.spellings import KnownSpellings
from czsl_models.errors import InputError, suggest
from czsl_models.prompts.model import PromptedModel

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor

MANY_PAIRS = 10_000
TAG_COLUMNS = {"state": "string", "object": "string", "probability": "float64", "seen": "boolean", "error": "string"}


@dataclass(frozen=True)
class Prediction:
    state: str
    object: str
    probability: float  # among the candidates, at the saved bias and temperature
    seen: bool  # whether training showed this pair


@dataclass(frozen=True)
class CandidateSet:
    """The pairs to choose among, with a model that knows all their names."""

    model: Model[Any]
    pairs: tuple[Pair, ...]
    unseen: Tensor  # [pairs]
    offsets: Tensor  # [pairs]: 0, the bias, or minus infinity for a pair that the filter drops
    temperature: float

    def log_probabilities(self, pictures: Tensor, embedded: Any) -> Tensor:
        """The log-probabilities [batch, pairs] of uint8 pictures. `embedded` comes from `embed_candidates`."""
        return self.of_features(embed_pictures(self.model, pictures), embedded)

    def of_features(self, features: Tensor, embedded: Any) -> Tensor:
        return ((self.model.score(features, embedded) + self.offsets) / self.temperature).log_softmax(1)


class Predictor:
    """What `czsl_models.load` returns."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._candidate_set = lru_cache(maxsize=1)(partial(candidate_set, saved))
        self._embedded = lru_cache(maxsize=1)(embed_candidates)

    @property
    def states(self) -> tuple[str, ...]:
        return self._saved.model.vocabulary.states

    @property
    def objects(self) -> tuple[str, ...]:
        return self._saved.model.vocabulary.objects

    @property
    def settings(self) -> Settings:
        return self._saved.model.settings

    def predict(
        self,
        images: Iterable[Picture] | pd.DataFrame,
        top: int = 3,
        candidates: Literal["feasible", "closed", "open"] | Iterable[NamedPair] | None = None,
    ) -> list[list[Prediction]]:
        """For each picture, its `top` likeliest pairs, the best first.

        A picture is a path, a file's bytes, a Pillow image, or an array or tensor: [H, W], [H, W, C] or [C, H, W], of
        uint8 or of floats from 0 to 1. `images` may also be one array or tensor with a batch of them, [N, H, W, C],
        or a DataFrame with a column of paths.
        `candidates` is a world, or a list of (state, object). Models with a text tower take names that they never saw.
        """
        return self.predict_pixels(map(self.pixels, _pictures(images)), top, candidates)

    def tag(
        self,
        pictures: Iterable[Picture] | pd.DataFrame,
        *,
        candidates: Literal["feasible", "closed", "open"] | Iterable[NamedPair] | None = None,
        path_column: str | None = None,
    ) -> pd.DataFrame:
        """A row for each picture: its likeliest pair, or the `error` if it cannot be read.

        The rows keep the order, the index and any column `id` of a DataFrame.
        """
        errors: list[str | None] = []

        def readable(images: Iterable[Picture]) -> Iterator[np.ndarray]:
            for image in images:
                try:
                    pixels = self.pixels(image)
                except InputError as error:
                    errors.append(error.reason if isinstance(error, PictureError) else str(error))
                else:
                    errors.append(None)
                    yield pixels

        found = iter(self.predict_pixels(readable(_pictures(pictures, path_column)), 1, candidates))
        rows = [{"error": error} if error else vars(next(found)[0]) for error in errors]
        index = pictures.index if isinstance(pictures, pd.DataFrame | pd.Series) else None
        tags = pd.DataFrame(rows, index, list(TAG_COLUMNS)).astype(TAG_COLUMNS)
        if isinstance(pictures, pd.DataFrame) and (at := _columns(pictures, path_column).get("id")) is not None:
            tags.insert(0, pictures.columns[at], pictures.iloc[:, at].array)
        return tags

    def embed(self, pictures: Iterable[Picture] | pd.DataFrame) -> np.ndarray:
        """The model's feature of each picture, as float32 unit rows [pictures, width]."""
        model = self._saved.model
        pixels = map(self.pixels, _pictures(pictures))
        with torch.no_grad():
            rows = [F.normalize(model.pooled(each).float()).cpu().numpy() for each in _features(model, pixels)]
        return np.concatenate(rows) if rows else self.embed([Image.new("RGB", (1, 1))])[:0]

    def pixels(self, picture: Picture) -> np.ndarray:
        """Uint8 [size, size, 3], as the model reads it."""
        return np.asarray(self._saved.model.resize.apply(_open(picture)))

    def predict_pixels(
        self, pixels: Iterable[np.ndarray], top: int, candidates: World | Iterable[NamedPair] | None
    ) -> list[list[Prediction]]:
        if not isinstance(top, Integral) or isinstance(top, bool) or top < 1:
            raise InputError(f"top must be a whole number of at least 1, not {top!r}")
        candidates = self._saved.default_world if candidates is None else candidates
        chosen = self._candidate_set(candidates if isinstance(candidates, str) else as_pairs(candidates))
        predictions = []
        for features in _features(chosen.model, iter(pixels)):
            predictions += _top_predictions(chosen, self._embedded(chosen.model, chosen.pairs), features, int(top))
        return predictions


def embed_pictures(model: Model[Any], pictures: Tensor) -> Tensor:
    """Always in float32, so that a saved model gives the same labels on every machine."""
    if model.extractor and model.moments:
        return model.embed(compute_joined(model.extractor, [FEATURES, *model.moments], pictures))
    return model.embed(model.extractor.encode(pictures) if model.extractor else pictures)


def _features(model: Model[Any], pixels: Iterator[np.ndarray]) -> Iterator[Tensor]:
    while batch := list(islice(pixels, min(ROWS_AT_ONCE, model.pictures_at_once))):
        pictures = as_tensor(np.stack(batch)).to(model.device)
        with torch.no_grad(), without_tf32():
            parts = [embed_pictures(model, each) for each in pictures.split(pictures_in_a_pass(pictures, model.device))]
        yield torch.cat(parts)


def candidate_set(saved: SavedModel, among: World | tuple[NamedPair, ...]) -> CandidateSet:
    model, pairs = (saved.model, _world(saved, among)) if isinstance(among, str) else _listed(saved, among)
    seen = set(model.vocabulary.seen)
    unseen = torch.tensor([pair not in seen for pair in pairs])
    offsets = unseen.double() * saved.bias_in(among if isinstance(among, str) else "closed")
    if among == "feasible" and saved.filter:
        offsets[saved.filter.feasibility.flatten().cpu() < saved.filter.threshold] = -torch.inf
    return CandidateSet(model, tuple(pairs), unseen, offsets.to(model.device), saved.temperature)


def _world(saved: SavedModel, world: World) -> list[Pair]:
    if world not in WORLDS:
        raise InputError(f"there is no world {world!r}. {suggest(world, WORLDS)}")
    if world == "closed" and saved.closed_pairs is None:
        raise InputError("this model does not record its closed world. List the pairs, as with --pairs FILE.")
    if world != "closed" and "open" not in saved.bias:
        logging.getLogger(__name__).warning(
            "this model was not among its run's --top trials, so every pair competes, at the closed world's bias"
        )
    return candidates(saved.model.vocabulary, saved.closed_pairs or (), world)


def _listed(saved: SavedModel, named: tuple[NamedPair, ...]) -> tuple[Model[Any], list[Pair]]:
    known = saved.model.vocabulary
    state_for, object_for = KnownSpellings(known.states), KnownSpellings(known.objects)
    named = tuple(dict.fromkeys((state_for[state], object_for[obj]) for state, obj in named))
    states, objects = zip(*named, strict=True)
    new = sorted(set(states) - set(known.states)), sorted(set(objects) - set(known.objects))
    model = saved.model.with_names(*new) if any(new) else saved.model
    if any(new):
        listed = ", ".join(map(repr, [*new[0], *new[1]][:10]))
        logging.getLogger(__name__).warning(f"the model was not trained on {listed}, and reads them as words")
    state_at, object_at = (
        {name: place for place, name in enumerate(names)}
        for names in (model.vocabulary.states, model.vocabulary.objects)
    )
    return model, [(state_at[state], object_at[obj]) for state, obj in named]


@torch.no_grad()
def embed_candidates(model: Model[Any], pairs: tuple[Pair, ...]) -> Any:
    if len(pairs) > MANY_PAIRS and isinstance(model, PromptedModel):
        logging.getLogger(__name__).warning(
            f"encoding {len(pairs):,} prompts can take minutes; fewer candidates are faster"
        )
    return model.embed_pairs(pairs)


def checked_scores(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise InputError("the model's scores are not numbers, so its weights are damaged. Copy it again.")
    return scores


@torch.no_grad()
@without_tf32()
def _top_predictions(chosen: CandidateSet, embedded: Any, features: Tensor, top: int) -> list[list[Prediction]]:
    vocabulary = chosen.model.vocabulary
    scores = checked_scores(chosen.of_features(features, embedded))
    best, columns = scores.topk(min(top, int(chosen.offsets.isfinite().sum())))

    def prediction(probability: float, column: int) -> Prediction:
        state, obj = chosen.pairs[column]
        return Prediction(vocabulary.states[state], vocabulary.objects[obj], probability, not chosen.unseen[column])

    return [list(map(prediction, *row)) for row in zip(best.exp().tolist(), columns.tolist(), strict=True)]


def as_pairs(listed: Iterable[NamedPair]) -> tuple[NamedPair, ...]:
    if not _is_list(listed):
        raise InputError(f"the candidates must be a world or a list of (state, object) pairs, not {listed!r}")
    pairs: list[Any] = [tuple(pair) if _is_list(pair) else pair for pair in listed]
    for pair in pairs or [()]:
        if not (_is_list(pair) and len(pair) == 2 and all(isinstance(name, str) and tidy(name) for name in pair)):
            raise InputError(f"the candidates must be one or more (state, object) pairs of names, not {pair!r}")
    return tuple(dict.fromkeys(pairs))


def _is_list(value: object) -> bool:
    """Text is not one, and nor is a mapping, which would give only its keys."""
    return np.iterable(value) and not isinstance(value, str | bytes | Mapping)


def _pictures(given: Iterable[Picture] | pd.DataFrame, path_column: str | None = None) -> Iterable[Picture]:
    if isinstance(given, pd.DataFrame):
        given = given.iloc[:, _columns(given, path_column)["path"]]
    _check_is_batch(given)
    return given


def _columns(table: pd.DataFrame, path_column: str | None) -> dict[str, int]:
    try:
        return find_columns(list(map(str, table.columns)), PictureColumns(path_column=path_column))
    except HeaderError:
        raise InputError(
            f"the DataFrame must have one column of pictures, such as 'path', and has {list(table.columns)[:30]}. "
            "Give that column in its place."
        ) from None


def _check_is_batch(images: object) -> None:
    advice = "predict takes a list of pictures. For one, write predict([picture])."
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError(advice)
    # An array of one dimension may hold paths. One of three could be a picture, or a batch of grey ones.
    if isinstance(images, np.ndarray | Tensor) and images.ndim not in (1, 4):
        raise InputError(f"{advice} A batch has the shape [N, H, W, C], and not {tuple(images.shape)}.")
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise InputError(f"predict takes a list of pictures, not {images!r}")


def _open(picture: Picture) -> Image.Image:
    if isinstance(picture, Image.Image):
        return convert_picture("given as a Pillow image", picture)
    if isinstance(picture, Tensor):
        tensor = picture.float() if picture.is_floating_point() else picture  # NumPy has no bfloat16
        return convert_picture("given as a tensor", picture_from_array(tensor.numpy(force=True), from_tensor=True))
    if isinstance(picture, np.ndarray):
        return convert_picture("given as an array", picture_from_array(picture))
    if isinstance(picture, bytes | bytearray | memoryview):
        return decode_picture(Path("given as bytes"), bytes(picture))
    if not isinstance(picture, str | os.PathLike):
        raise InputError(
            f"a picture is a path, a file's bytes, a Pillow image or an array, not a {type(picture).__name__}"
        )
    return read_picture(Path(picture))
