"""Labelling new pictures with a saved model."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache, partial
from itertools import groupby, islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeGuard, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from czsl_models.core.encoding import FEATURES, FrozenPass
from czsl_models.core.inputs import ROWS_AT_ONCE, as_tensor, chunks, pictures_in_a_pass
from czsl_models.core.model import Model, embed_inputs, encoder_of
from czsl_models.core.precision import has_dtype, without_tf32
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pictures, World
from czsl_models.data.images import (
    PictureError,
    convert_picture,
    decode_picture,
    picture_from_array,
    read_bytes,
    read_picture,
)
from czsl_models.data.label_table import SET_SEPARATOR, ColumnInfo
from czsl_models.data.listing import NamedPair
from czsl_models.data.store import leasing
from czsl_models.data.tables.columns import HeaderError, PictureColumns, find_columns
from czsl_models.errors import InputError
from czsl_models.inference.answers import (
    Answer,
    AnswerTable,
    Label,
    Prediction,
    SetLabel,
    warn_of_unfamiliar_batch,
)
from czsl_models.inference.candidates import Choices, Chooser, Thresholds, as_pairs, checked_scores
from czsl_models.io.checksums import digest
from czsl_models.saved.model import SavedModel
from czsl_models.saved.tagger import embed_pictures, frozen_outputs
from czsl_models.saved.tagging_results import Roles

if TYPE_CHECKING:  # `czsl predict` has no use for pandas, which is slow to import
    import pandas as pd

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor


class Predictor:
    """A saved model, ready to label pictures with `predict` or `tag`. `czsl_models.load` makes one.

    Args:
        saved: The model, with its bias, temperature and any thresholds.
        may_use_mps: Whether a Mac's GPU may run the frozen network.
    """

    def __init__(self, saved: SavedModel, may_use_mps: bool = False) -> None:
        self._saved = saved
        self._may_use_mps = may_use_mps
        self._dtype: torch.dtype | None = None  # the precision in which a tagger was fitted
        if saved.precision and saved.precision != "auto":
            fitted = getattr(torch, saved.precision)
            self._dtype = fitted
            saved.model.picture_dtype = fitted if has_dtype(saved.model.device, fitted) else torch.float32
        self._chooser = lru_cache(maxsize=1)(partial(Chooser, saved))

    @property
    def states(self) -> tuple[str, ...]:
        """The states that it was trained on. A model with no attribute has none."""
        if self._saved.tagger and not Roles.of(self.columns).attributes:
            return ()
        return self._saved.model.vocabulary.states

    @property
    def objects(self) -> tuple[str, ...]:
        """The objects that it was trained on. A model of sets alone has none."""
        if self._saved.tagger and Roles.of(self.columns).object is None:
            return ()
        return self._saved.model.vocabulary.objects

    @property
    def columns(self) -> tuple[ColumnInfo, ...]:
        """The columns that it was fitted on, with their kinds and names."""
        return tuple(self._saved.tagger.rules.columns) if self._saved.tagger else ()

    @property
    def headers(self) -> tuple[str, ...]:
        """The headers of the columns that it was fitted on. Only a model from a fit or a refit has any."""
        return tuple(column.header for column in self.columns)

    @property
    def settings(self) -> Settings:
        return self._saved.model.settings

    def predict(
        self,
        images: Iterable[Picture] | pd.DataFrame,
        top: int = 3,
        candidates: Literal["feasible", "closed", "open"] | Iterable[NamedPair] | None = None,
    ) -> list[list[Prediction]]:
        """For each picture, its `top` likeliest pairs, the best first. A set is in no pair: `tag` gives its names.

        Args:
            images: Each is a path, a file's bytes, a Pillow image, or an array or tensor: [H, W], [H, W, C] or
                [C, H, W], of uint8 or of floats from 0 to 1. It may also be one array or tensor with a batch of them,
                [N, H, W, C], or a DataFrame with a column of paths.
            top: How many pairs to give.
            candidates: A world, or a list of (state, object). None is the model's own world. Models with a text tower
                take names that they never saw.

        Returns:
            A list for each picture. Each item has a `state`, an `object`, a `probability` and whether it was `seen`.

        Raises:
            InputError: A picture cannot be read, or the model cannot take these candidates.
        """
        answers = self.answer_pixels(map(self.pixels, _pictures(images)), top, candidates)
        self.warn_of_batch(answers)
        return [answer.predictions for answer in answers]

    def tag(
        self,
        pictures: Iterable[Picture] | pd.DataFrame,
        *,
        precision: float | None = None,
        candidates: Literal["feasible", "closed", "open"] | Iterable[NamedPair] | None = None,
        path_column: str | None = None,
    ) -> pd.DataFrame:
        """A row for each picture: its likeliest pair and labels, or the `error` if it cannot be read.

        Args:
            pictures: As for `predict`. The rows keep the order, the index and any column `id` of a DataFrame.
            precision: With one such as 0.95, the rows say which answers can be accepted.
            candidates: As for `predict`.
            path_column: A DataFrame's column of paths, if its header is not a usual one.

        Returns:
            A DataFrame with the columns of `czsl predict --csv`.

        Raises:
            InputError: The model cannot take these candidates, or has no thresholds for a precision.
        """
        import pandas as pd

        errors: list[str | None] = []  # for each picture. They are found as the model asks for the pictures

        def readable(images: Iterable[Picture]) -> Iterator[np.ndarray]:
            for image in images:
                try:
                    pixels = self.pixels(image)
                except InputError as error:
                    errors.append(error.reason if isinstance(error, PictureError) else str(error))
                else:
                    errors.append(None)
                    yield pixels

        answers = self.answer_pixels(readable(_pictures(pictures, path_column)), 1, candidates, precision)
        self.warn_of_unreached(precision)
        self.warn_of_batch(answers)

        table = AnswerTable(self.columns)
        answered = (table.rows(asdict(answer))[0] for answer in answers)
        rows = [{"error": error} if error else next(answered) for error in errors]
        index = pictures.index if isinstance(pictures, pd.DataFrame | pd.Series) else None
        tags = pd.DataFrame(rows, index, list(table.dtypes)).astype(table.dtypes)
        if isinstance(pictures, pd.DataFrame):
            id_column = _columns(pictures, path_column).get("id")
            if id_column is not None:
                tags.insert(0, pictures.columns[id_column], pictures.iloc[:, id_column].array)
        return tags

    def embed(self, pictures: Iterable[Picture] | pd.DataFrame) -> np.ndarray:
        """The model's feature of each picture, as float32 unit rows [pictures, width].

        Args:
            pictures: As for `predict`. For a path, a model on a frozen backbone reads the store of features, and adds
                what that lacks.

        Raises:
            InputError: A picture cannot be read.
        """
        model = self._saved.model
        rows = []
        with torch.no_grad():
            for are_paths, alike in groupby(_pictures(pictures), _is_path):
                if are_paths and model.extractor:
                    batches = _stored_features(self._model_for_store, cast(Iterable[str], alike))
                else:
                    batches = (features for _, features in self._features(model, map(self.pixels, alike)))
                rows += [F.normalize(model.pooled(features).float()).cpu().numpy() for features in batches]
        if not rows:  # a blank picture gives the width
            return self.embed([Image.new("RGB", (1, 1))])[:0]
        return np.concatenate(rows)

    def pixels(self, picture: Picture) -> np.ndarray:
        """A picture as the model reads it: uint8 [size, size, 3]."""
        return np.asarray(self._saved.model.resize.apply(_open(picture)))

    def answer_pixels(
        self,
        pixels: Iterable[np.ndarray],
        top: int,
        candidates: World | Iterable[NamedPair] | None,
        precision: float | None = None,
    ) -> list[Answer]:
        """Answer pictures as `pixels` gives them. The other arguments are those of `predict` and `tag`."""
        if not isinstance(top, Integral) or isinstance(top, bool) or top < 1:
            raise InputError(f"top must be a whole number of at least 1, not {top!r}")
        chooser = self._choose_among(candidates)
        thresholds = None if precision is None else chooser.thresholds(precision)
        answers = []
        for inputs, features in self._features(chooser.first.model, iter(pixels)):
            answers += answers_of(chooser, inputs, features, int(top), thresholds)
        return answers

    def warn_of_unreached(self, precision: float | None) -> None:
        """Say for which labels a precision accepts nothing."""
        if precision is not None:
            self._choose_among(None).warn_of_unreached(precision)

    def warn_of_batch(self, answers: Sequence[Answer]) -> str | None:
        """Say if these answers' pictures are unlike the training set. Returns the warning, if any."""
        return warn_of_unfamiliar_batch(sum(bool(answer.unfamiliar) for answer in answers), len(answers))

    def _choose_among(self, candidates: World | Iterable[NamedPair] | None) -> Chooser:
        candidates = self._saved.default_world if candidates is None else candidates
        return self._chooser(candidates if isinstance(candidates, str) else as_pairs(candidates))

    @cached_property
    def _frozen_pass(self) -> FrozenPass | None:
        """None if the model has no frozen inputs, or if a GPU is to choose their precision by its own check."""
        model = self._saved.model
        if not frozen_outputs(model) or (model.device.type == "cuda" and not self._dtype):
            return None
        network = model.network_for_store()
        assert network
        return FrozenPass.nearest(network, self._dtype or torch.float32, self._may_use_mps)

    @cached_property
    def _model_for_store(self) -> Model[Any]:
        """The model whose rows of the store `embed` reads. If it predicts in float32, those must be float32 too."""
        model = self._saved.model
        frozen = self._frozen_pass
        if frozen and frozen.dtype == torch.float32 and encoder_of(model).frozen_pass.dtype != torch.float32:
            return model.with_settings(model.settings.replace({"pictures.precision": "float32"}))
        return model

    def _features(self, model: Model[Any], pixels: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of the model's inputs and features."""
        while batch := list(islice(pixels, min(ROWS_AT_ONCE, model.pictures_at_once))):
            pictures = as_tensor(np.stack(batch)).to(model.device)
            frozen = self._frozen_pass
            at_once = pictures_in_a_pass(pictures, frozen.extractor.device if frozen else model.device)
            with torch.no_grad(), without_tf32():
                parts = [embed_pictures(model, part, frozen) for part in pictures.split(at_once)]
            inputs, features = map(torch.cat, zip(*parts, strict=True))
            yield inputs, features


@torch.no_grad()
@without_tf32()
def answers_of(
    chooser: Chooser, inputs: Tensor, features: Tensor, top: int, thresholds: Thresholds | None
) -> list[Answer]:
    """The answers for a batch of a model's inputs, and its features of them."""
    choices = chooser.of_inputs(inputs, features)
    predictions = _predictions(chooser, choices, top)
    unknown = [None] * len(inputs)
    unfamiliar = unknown if choices.unfamiliar is None else choices.unfamiliar.tolist()
    if thresholds:
        *accepted, is_overall_accepted = choices.accepted(thresholds.answers).T.tolist()
    else:
        accepted = [unknown] * len(chooser.columns)
        is_overall_accepted = unknown
    labels = {
        column.header: _labels(column, number, choices, accepted[number], thresholds)
        for number, column in enumerate(chooser.columns)
    }
    return [
        Answer(
            predictions=predictions[row],
            labels={header: of_column[row] for header, of_column in labels.items()},
            unfamiliar=unfamiliar[row],
            accepted=is_overall_accepted[row],
        )
        for row in range(len(inputs))
    ]


def _predictions(chooser: Chooser, choices: Choices, top: int) -> list[list[Prediction]]:
    """Each picture's likeliest pairs, the best first."""

    def prediction(probability: float, position: int) -> Prediction:
        state, obj, seen = chooser.candidate(position)
        return Prediction(state, obj, probability, seen)

    best = checked_scores(choices.probabilities.log_of_pairs).topk(min(top, len(chooser.candidates)))
    rows = zip(best.values.exp().tolist(), best.indices.tolist(), strict=True)
    return [list(map(prediction, probabilities, positions)) for probabilities, positions in rows]


def _labels(
    column: ColumnInfo, number: int, choices: Choices, accepted: Sequence[bool | None], thresholds: Thresholds | None
) -> list[Label]:
    """Each picture's answer in one column."""

    def named(has_name: Tensor) -> list[list[str]]:
        return [[column.names[name] for name in np.flatnonzero(row)] for row in has_name.cpu().numpy()]

    probabilities, chosen, confidences = choices.probabilities.columns[number]
    names = named(chosen)
    labels = []
    for row, confidence in enumerate(confidences.clamp(max=1).tolist()):
        labels.append(Label(SET_SEPARATOR.join(names[row]) if confidence else None, confidence, accepted[row]))
    if column.kind != "set":
        return labels
    accepted_names = named(choices.accepted_names(number, thresholds.names[number])) if thresholds else None
    return [
        SetLabel(
            **vars(label),
            names=None if label.name is None else names[row],
            probabilities=dict(zip(column.names, shares, strict=True)),
            accepted_names=accepted_names[row] if accepted_names else None,
        )
        for row, (label, shares) in enumerate(zip(labels, probabilities.clamp(max=1).tolist(), strict=True))
    ]


def _pictures(given: Iterable[Picture] | pd.DataFrame, path_column: str | None = None) -> Iterable[Picture]:
    if _is_data_frame(given):
        given = given.iloc[:, _columns(given, path_column)["path"]]
    _check_is_batch(given)
    return given


def _is_data_frame(given: object) -> TypeGuard[pd.DataFrame]:
    pandas = sys.modules.get("pandas")
    return bool(pandas and isinstance(given, pandas.DataFrame))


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


def _is_path(picture: Picture) -> bool:
    return isinstance(picture, str | os.PathLike)


def _stored_features(model: Model[Any], paths: Iterable[str]) -> Iterator[Tensor]:
    """Batches of what the model's `embed` gives."""
    files = tuple(Path(path).absolute() for path in paths)
    digests = tuple(digest(read_bytes(path)) for path in files)
    with leasing(), without_tf32():
        for _, inputs in chunks(model.read(Pictures(files, digests), FEATURES)):
            yield embed_inputs(model, inputs.to(model.device))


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
