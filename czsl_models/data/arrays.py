"""Pictures that are given as arrays. An ambiguous layout or range of values is refused."""

import numpy as np
from PIL import Image

from czsl_models.errors import InputError

CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
GREY_AND_ALPHA = 2


def picture_from_array(array: np.ndarray, from_tensor: bool = False) -> Image.Image:
    """Make a picture from [H, W], [H, W, C] or [C, H, W], holding uint8, uint16, bool or floats from 0 to 1.

    If the channels could be first or last, a NumPy array is read as channels last, and a tensor is refused.
    """
    if array.ndim not in (2, 3) or not array.size:
        advice = " Give a batch as predict(batch), and not within a list." if array.ndim == 4 else ""
        raise InputError(f"an array of shape {array.shape} is not a picture: give [H, W] or [H, W, 3 or 4].{advice}")
    pixels = _as_uint8(array if array.ndim == 2 else _channels_last(array, from_tensor))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _channels_last(array: np.ndarray, from_tensor: bool) -> np.ndarray:
    first, last = array.shape[0] in CHANNELS, array.shape[2] in CHANNELS
    if not (first or last):
        first, last = array.shape[0] == GREY_AND_ALPHA, array.shape[2] == GREY_AND_ALPHA
    if not (first or last):
        raise InputError(f"an array of shape {array.shape} is not a picture: it must have 1 to 4 channels")
    if first and last and from_tensor:
        raise InputError(
            f"a tensor of shape {array.shape} could have its channels first or last. Give a NumPy array [H, W, C]."
        )
    return array if last else array.transpose(1, 2, 0)


def _as_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:  # in either byte order
        return np.asarray(array >> 8, np.uint8)
    if array.dtype.kind not in "fb":
        raise InputError(f"a picture of {array.dtype} has no known range of values. Give uint8, or floats from 0 to 1.")
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= 1:  # also true of NaN
        raise InputError(
            f"a picture of floats must lie from 0 to 1, and this one lies from {low:g} to {high:g}. "
            "Give it as uint8, or divided by 255, and not normalised."
        )
    pixels: np.ndarray = np.rint(array.astype(np.float32) * 255).astype(np.uint8)
    return pixels
