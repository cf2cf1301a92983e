"""The size at which a fit reads pictures, unless the user gives one."""

import heapq
import logging
import math
import timeit
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

import torch

from czsl_models.core.devices import CPU, best_device
from czsl_models.core.encoding import FEATURES
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pictures, Vocabulary
from czsl_models.data.images import PictureError, open_picture, read_bytes
from czsl_models.errors import InputError

SMALL_SIZE = 144  # which costs a transformer about two fifths of the time of 224 px
MANY_PICTURES = 10_000  # with more, a CPU reads them at the small size
MEASURED_PICTURES = 50

logger = logging.getLogger(__name__)


def build_at_default_size(settings: Settings, pictures: Pictures, vocabulary: Vocabulary, has_gpu: bool) -> Model[Any]:
    """A model on the CPU, at the size that the settings give, or else at the one at which a fit reads these pictures.

    That is the backbone's own size, which is the most accurate. Without a GPU, small or very many pictures get less.
    """
    model = build_model(settings, vocabulary, CPU)
    if settings.pictures.size or has_gpu or model.resize.size <= SMALL_SIZE:
        return model
    are_many = len(pictures) > MANY_PICTURES
    if not (are_many or _usual_side(pictures) <= SMALL_SIZE):
        return model
    try:
        smaller = build_model(settings.replace({"pictures.size": SMALL_SIZE}), vocabulary, CPU)
    except InputError:  # as when the backbone's patches do not divide that size
        return model
    reason = _reason_of_time(smaller, model, len(pictures)) if are_many else "they are no larger than that"
    logger.info(f"Pictures: {SMALL_SIZE} px, since {reason}. --pictures.size gives another size.")
    return smaller


def _reason_of_time(smaller: Model[Any], full: Model[Any], count: int) -> str:
    reason = f"there are {count:,} and no GPU"
    minutes = _minutes_to_encode(smaller, count)
    full_minutes = _minutes_to_encode(full, count)
    if minutes and full_minutes:
        reason += f". That takes about {minutes:,} minutes, and {full_minutes:,} at the more accurate "
        reason += f"{full.resize.size} px"
    return reason


def build_as_in_a_fit(settings: Settings, pictures: Pictures, vocabulary: Vocabulary) -> Model[Any]:
    """A model on this machine's best device, with a fit's defaults and size, so that the two share their features."""
    settings = settings.replace(settings.model.defaults_in_fit(len(pictures)))
    device = best_device()
    sized = build_at_default_size(settings, pictures, vocabulary, has_gpu=device.type != "cpu")
    return build_model(sized.settings, vocabulary, device)


def _usual_side(pictures: Pictures) -> float:
    """The median of the longer side, in a sample that does not depend on the pictures' order."""
    sample = heapq.nsmallest(MEASURED_PICTURES, zip(pictures.digests, pictures.paths, strict=True))
    sides = []
    for _, path in sample:
        with suppress(PictureError, OSError, ValueError):  # a search has not checked its pictures yet
            sides.append(max(open_picture(read_bytes(path)).size))
    return median(sides) if sides else math.inf


def _minutes_to_encode(model: Model[Any], count: int) -> int | None:
    """From the time of a few blank pictures. None if the model has no frozen network."""
    if not model.network_for_store():
        return None
    blanks = torch.zeros(4, 3, model.resize.size, model.resize.size, dtype=torch.uint8)
    encode = partial(encoder_of(model).encode, blanks, [FEATURES])
    seconds_each = min(timeit.repeat(encode, number=1, repeat=2)) / len(blanks)
    return math.ceil(seconds_each * count / 60)
